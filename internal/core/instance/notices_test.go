package instance

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
)

func TestARunningPodIsToldWhyItsTaskStopsIt(t *testing.T) {
	g, task := NewWithT(t), &berth.StatefulTask{ObjectMeta: metav1.ObjectMeta{Name: "db"}}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: claims.Instance{Task: "db", Index: 1}.Labels()}}
	status := berth.StatefulTaskStatus{Instances: []berth.InstanceStatus{
		{Index: 0, Reason: berth.ReasonStarting},
		{Index: 1, State: berth.InstanceStopping, Reason: berth.ReasonUpdating, Message: "its template has changed"},
	}}
	g.Expect(StopNotice(task, status, EvictPod{pod})).
		To(HaveField("Message", HaveSuffix("db is Stopping (Updating): its template has changed")))
	g.Expect(StopNotice(task, berth.StatefulTaskStatus{}, DeletePod{pod})).
		To(HaveField("Message", HaveSuffix("db no longer needs it")))
	g.Expect(StopNotice(task, status, ReleasePod{pod})).To(BeNil())
	pod.Status.Phase = corev1.PodSucceeded
	g.Expect(StopNotice(task, status, DeletePod{pod})).To(BeNil())
}
