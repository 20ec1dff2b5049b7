package write

import (
	"context"
	"errors"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/plan"
)

var errChanged = errors.New("the object has changed")

// unpatchable fails every patch, and lists what it deletes.
type unpatchable struct {
	client.Client
	deleted []string
}

func (*unpatchable) Patch(context.Context, client.Object, client.Patch, ...client.PatchOption) error {
	return errChanged
}

func (c *unpatchable) Delete(_ context.Context, o client.Object, _ ...client.DeleteOption) error {
	c.deleted = append(c.deleted, o.GetName())
	return nil
}

func TestAVolumeThatHasChangedIsNotDiscardedAndHoldsUpNoOther(t *testing.T) {
	g, c := NewWithT(t), &unpatchable{}
	discarding := func(name string, finalizers ...string) plan.Action {
		meta := metav1.ObjectMeta{Name: name, ResourceVersion: "1", Finalizers: finalizers}
		return plan.DiscardPV{PV: &corev1.PersistentVolume{ObjectMeta: meta}}
	}
	actions := []plan.Action{discarding("changed", berth.FinalizerRelease), discarding("other")}
	g.Expect(Doer{Client: c}.DoEach(t.Context(), actions)).To(MatchError(errChanged))
	g.Expect(c.deleted).To(ConsistOf("other"))
}
