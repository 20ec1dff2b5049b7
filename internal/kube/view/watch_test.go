package view

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

func TestOnlyWhatIsFoundAtTheStartIsDropped(t *testing.T) {
	for name, row := range map[string]struct {
		filter  predicate.Predicate
		atStart bool
	}{
		"any object":            {AfterStart, false},
		"one that needs a look": {AfterStartOr(func(*corev1.Pod) bool { return true }), true},
		"one that needs none":   {AfterStartOr(func(*corev1.Pod) bool { return false }), false},
	} {
		t.Run(name, func(t *testing.T) {
			g, pod := NewWithT(t), &corev1.Pod{}
			g.Expect(row.filter.Create(event.CreateEvent{Object: pod, IsInInitialList: true})).To(Equal(row.atStart))
			g.Expect(row.filter.Create(event.CreateEvent{Object: pod})).To(BeTrue())
			g.Expect(row.filter.Update(event.UpdateEvent{ObjectOld: pod, ObjectNew: pod})).To(BeTrue())
			g.Expect(row.filter.Delete(event.DeleteEvent{Object: pod})).To(BeTrue())
		})
	}
}
