package claims

import (
	"maps"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	berth "berth.dev/berth/api/v1alpha1"
)

func TestWhereAClaimCameFrom(t *testing.T) {
	type claim = corev1.PersistentVolumeClaim
	type origin struct{ fromBackup, restored, made, needsMark bool }
	task := &berth.StatefulTask{ObjectMeta: metav1.ObjectMeta{UID: "task", CreationTimestamp: metav1.Unix(100, 0)}}
	unlabelledAt := func(second int64) func(*claim) {
		return func(c *claim) {
			delete(c.Labels, berth.LabelTaskUID)
			c.CreationTimestamp = metav1.Unix(second, 0)
		}
	}
	for name, row := range map[string]struct {
		change func(*claim)
		want   origin
	}{
		"just bound":           {func(*claim) {}, origin{made: true, needsMark: true}},
		"marked":               {func(c *claim) { c.Labels[berth.LabelBoundAs] = "uid" }, origin{made: true}},
		"a copy":               {func(c *claim) { c.Labels[berth.LabelBoundAs] = "other" }, origin{fromBackup: true}},
		"an earlier task's":    {func(c *claim) { c.Labels[berth.LabelTaskUID] = "other" }, origin{needsMark: true}},
		"on another's volume":  {func(c *claim) { c.Spec.VolumeName = "pvc-other" }, origin{needsMark: true}},
		"unlabelled, as old":   {unlabelledAt(100), origin{made: true, needsMark: true}},
		"unlabelled and older": {unlabelledAt(99), origin{needsMark: true}},
		"no task's":            {func(c *claim) { c.Labels = nil }, origin{}},
		"restored": {func(c *claim) {
			c.Annotations[berth.AnnotationRestoredFrom] = "v-1"
		}, origin{restored: true, needsMark: true}},
		"a copy of a restored one": {func(c *claim) {
			c.Annotations[berth.AnnotationRestoredFrom], c.Labels[berth.LabelBoundAs] = "v-1", "other"
		}, origin{fromBackup: true}},
		"an unmarked copy without its volume": {func(c *claim) {
			c.Annotations["pv.kubernetes.io/bind-completed"], c.Spec.VolumeName, c.Status.Phase = "yes", "", corev1.ClaimLost
		}, origin{fromBackup: true}},
	} {
		c := New("ns", Instance{Task: "db"}, berth.TaskVolume{Name: "data"})
		c.UID, c.Labels[berth.LabelTaskUID] = "uid", "task"
		c.Spec.VolumeName, c.Status.Phase = "pvc-uid", corev1.ClaimBound
		row.change(c)
		if got := (origin{FromBackup(c), Restored(c), MadeBy(c, task), NeedsBoundMark(c)}); got != row.want {
			t.Errorf("%s: %+v, not %+v", name, got, row.want)
		}
	}
}

func TestWhatAPodSaysOfItsClaims(t *testing.T) {
	g := NewWithT(t)
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "p", UID: "pod"}}
	pod.Spec.Volumes = []corev1.Volume{{Name: "config"}, {Name: "data"}, {Name: "scratch"}}
	pod.Spec.Volumes[1].PersistentVolumeClaim = &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "c"}
	pod.Spec.Volumes[2].Ephemeral = &corev1.EphemeralVolumeSource{}
	g.Expect(maps.Collect(Of(pod))).To(Equal(map[string]string{"data": "c", "scratch": "p-scratch"}))

	scratch := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: "p-scratch"}}
	g.Expect(Ephemeral(pod, scratch)).To(BeFalse(), "the name alone proves nothing")
	scratch.OwnerReferences = []metav1.OwnerReference{{UID: "pod", Controller: ptr.To(true)}}
	g.Expect(Ephemeral(pod, scratch)).To(BeTrue())

	g.Expect(Owner(pod, "data")).To(BeNil())
	pod.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsUser: ptr.To[int64](1)}
	pod.Spec.Containers = []corev1.Container{{
		VolumeMounts:    []corev1.VolumeMount{{Name: "data"}},
		SecurityContext: &corev1.SecurityContext{RunAsUser: ptr.To[int64](2)},
	}}
	g.Expect([]int64{*Owner(pod, "scratch"), *Owner(pod, "data")}).To(Equal([]int64{1, 2}))

	g.Expect([]bool{Started(pod), Ended(pod), BeingRefilled(pod)}).To(HaveEach(BeFalse()))
	pod.Spec.InitContainers = []corev1.Container{{Name: RestoreHelper}}
	pod.Status.InitContainerStatuses = make([]corev1.ContainerStatus, 1)
	pod.Status.InitContainerStatuses[0].LastTerminationState.Terminated = &corev1.ContainerStateTerminated{}
	pod.Status.Phase = corev1.PodFailed
	g.Expect([]bool{Started(pod), Ended(pod), BeingRefilled(pod)}).To(HaveEach(BeTrue()))
}
