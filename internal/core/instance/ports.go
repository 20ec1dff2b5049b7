package instance

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
)

// Ports are the template's named ports, for the task's Service. They go by number, since Kubernetes
// may leave a pod out of the DNS if it lacks a port's name, as one of an older template does.
func (rev *Revision) Ports() (ports []corev1.ServicePort) {
	ends := func(c corev1.Container) bool {
		return ptr.Deref(c.RestartPolicy, "") != corev1.ContainerRestartPolicyAlways
	}
	sidecars := slices.DeleteFunc(slices.Clone(rev.Template.Spec.InitContainers), ends)
	for _, c := range slices.Concat(rev.Template.Spec.Containers, sidecars) {
		for _, p := range c.Ports {
			port := corev1.ServicePort{
				Name: p.Name, Protocol: cmp.Or(p.Protocol, corev1.ProtocolTCP),
				Port: p.ContainerPort, TargetPort: intstr.FromInt32(p.ContainerPort),
			}
			// Containers may repeat a name or a number, and a Service may not.
			clashes := func(other corev1.ServicePort) bool {
				return other.Name == port.Name || (other.Port == port.Port && other.Protocol == port.Protocol)
			}
			if p.Name != "" && !slices.ContainsFunc(ports, clashes) {
				ports = append(ports, port)
			}
		}
	}
	return ports
}
