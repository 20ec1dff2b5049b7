package integration

import (
	"fmt"
	"os"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/test/kit"
	"berth.dev/berth/test/sim"
)

const instanceLabel = "app.kubernetes.io/instance"

var _ = Describe("Data that is kept", func() {
	var n *sim.Node
	BeforeEach(func() { n = w.Open(sim.Disks{"/mnt/p": 100}).Nodes[0] })

	It("includes a failed instance's, by default", func() {
		t := w.Task("job").Volume("data", "10Mi").Once(sim.StopsCleanly).Run()
		Expect(t.Spec.Retention.WhenFailed).To(Equal(berth.Trash))
		id, pod := w.VolumeID("job-0.data"), w.Pod("job-0")
		pod.Status.Phase, pod.Status.ContainerStatuses[0].State = corev1.PodFailed, corev1.ContainerState{
			Terminated: &corev1.ContainerStateTerminated{ExitCode: 1},
		}
		w.Must(w.Client.Status().Update(w.Ctx, pod))
		w.AwaitVolume(id, berth.VolumeTrashed)
	})

	It("loses the tracking label that an earlier manager gave it, and keeps its owner's", func() {
		w.Task("db").Volume("data", "10Mi").Run()
		used("theirs", "10Mi")
		take("nightly", "db-0.data", classWith())
		content := "volumesnapshotcontent/snapcontent-" + string(w.Snapshot("nightly").UID)
		ours := []string{"pvc/db-0.data", "pv/" + w.PV("db-0.data").Name, "diskledger/" + n.Name, content}
		for _, object := range append(ours, "pvc/theirs") {
			kubectl("label", object, instanceLabel+"=berth", "team=storage")
		}
		manager.Stop()
		options := sim.Quick
		options.Labels = map[string]string{instanceLabel: "berth", "team": "storage"}
		upgraded := cluster.Manager(options, nil)
		upgraded.Start()
		DeferCleanup(upgraded.Stop)
		for _, object := range ours {
			w.Soon(func(g Gomega) {
				g.Expect(cluster.Kubectl("", "get", object, "-n", w.Namespace, "-o", "jsonpath={.metadata.labels}")).
					To(And(ContainSubstring("storage"), Not(ContainSubstring(instanceLabel))))
			}, object)
		}
		Expect(w.Claim("theirs").Labels).To(HaveKey(instanceLabel))
	})

	DescribeTable("comes back as the claim that it was", func(policy corev1.PersistentVolumeReclaimPolicy) {
		class := &storagev1.StorageClass{
			ObjectMeta: metav1.ObjectMeta{Name: w.Namespace + "-own"}, Provisioner: berth.Provisioner,
			Parameters: map[string]string{berth.ParameterPool: w.Pool}, ReclaimPolicy: &policy,
		}
		c := w.NewClaim("data", "10Mi", berth.AnnotationPathMatch, "/mnt/p")
		c.Spec.StorageClassName, c.Spec.AccessModes[0] = &class.Name, corev1.ReadWriteOncePod
		c.Labels = map[string]string{"app": "shop", instanceLabel: "pruned"}
		w.Make(class, c, w.NewPod("user", "data"))
		DeferCleanup(func() { w.Delete(class) })
		w.Remove(w.Pod("user"))
		id, pv := w.VolumeID("data"), w.PV("data")
		kubectl("annotate", "pvc/data", "backup=daily")
		settle(n, 2)
		w.Remove(c)
		if policy == corev1.PersistentVolumeReclaimRetain {
			w.Remove(pv)
			w.AwaitVolume(id, berth.VolumeOrphan)
		} else {
			w.AwaitVolume(id, berth.VolumeTrashed)
		}
		w.Berth("restore", id)
		back := w.Claim("data")
		Expect(back.Labels).To(And(HaveKeyWithValue("app", "shop"), Not(HaveKey(instanceLabel))))
		Expect(back.Annotations).To(And(HaveKeyWithValue("backup", "daily"), HaveKey(berth.AnnotationPathMatch)))
		Expect(back.Spec).To(And(HaveField("StorageClassName", &class.Name), HaveField("AccessModes", c.Spec.AccessModes)))
	}, Entry("from the trash", corev1.PersistentVolumeReclaimDelete),
		Entry("from an orphan", corev1.PersistentVolumeReclaimRetain))

	It("on an imported disk holds the disk's old PersistentVolume", func() {
		plantDir(n, "/mnt/m2", 1)
		w.Must(n.SetDisk("/mnt/m2", 40))
		w.AwaitDisk(n.Name, "/mnt/m2", HaveField("State", berth.DiskForeign))
		pv, old := w.NewLocalVolume("disk", "40Mi", w.Host(0), "/mnt/m2")
		w.Make(pv, old)
		w.Claim("disk")
		w.Berth("import", "--from-claim", "disk", "--yes")
		Expect(kit.Await[corev1.PersistentVolume](w.Kit, "/"+pv.Name).Finalizers).
			To(ContainElement(berth.FinalizerImportedDisk))

		By("also one that an earlier release imported")
		kit.Edit(w.Kit, pv, func(pv *corev1.PersistentVolume) { pv.Finalizers = nil })
		kit.Await(w.Kit, "/"+pv.Name, func(g Gomega, pv *corev1.PersistentVolume) {
			g.Expect(pv.Finalizers).To(ContainElement(berth.FinalizerImportedDisk))
		})
		id := w.VolumeID("disk")
		w.Delete(w.Claim("disk"))
		w.AwaitVolume(id, berth.VolumeTrashed)
		w.Delete(pv)
		w.AwaitEvent("default", berth.ReasonDiskInUse, id)
		w.Berth("purge", id, "--yes")
		w.AwaitGone(pv)
	})

	It("in the trash is all purged, although an entry goes while the command runs", func() {
		gone, left := trashed("gone", "10Mi"), trashed("left", "10Mi")
		manager.Stop()
		ended := make(chan string)
		go func() {
			out, code := w.Plugin("", "purge", "--trash", "--yes", "-n", w.Namespace)
			ended <- fmt.Sprint(code, " ", out)
		}()
		w.Soon(func(g Gomega) {
			g.Expect(cluster.Kubectl("", "get", "volumeoperations", "-o", "yaml")).To(ContainSubstring(gone))
		})
		w.Must(os.RemoveAll(n.Dir + "/mnt/p/.berth/trash/" + gone))
		w.EditLedger(n, func(l *berth.DiskLedger) {
			l.Spec.Reservations = slices.DeleteFunc(l.Spec.Reservations, func(r berth.Reservation) bool {
				return string(r.ID) == gone
			})
		})
		w.AwaitVolume(gone, "")
		manager.Start()
		Expect(<-ended).To(And(HavePrefix("0 "), ContainSubstring(left+" is being erased")))
	})
})
