package integration

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/kube/write"
	"berth.dev/berth/test/kit"
)

var _ = It("A patch for an object that has given its name to another changes nothing, and is no error", func() {
	present := &corev1.ConfigMap{ObjectMeta: w.Meta("namesake")}
	present.Finalizers = []string{"example.com/held"}
	w.Make(present)
	replaced := present.DeepCopy()
	replaced.UID = "earlier"
	Expect(write.DropFinalizers(w.Ctx, w.Client, replaced)).To(Succeed())
	Expect(kit.Await[corev1.ConfigMap](w.Kit, "namesake").Finalizers).To(HaveLen(1))
	Expect(write.DropFinalizers(w.Ctx, w.Client, present)).To(Succeed())
})
