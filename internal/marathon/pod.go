package marathon

import (
	"cmp"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

func (w *workload) fromPod(p *pod) {
	volumes := map[string]string{}
	for _, v := range p.Volumes {
		if v.Persistent != nil {
			volumes[v.Name] = w.persistent(v.Name, v.Persistent)
		} else {
			volumes[v.Name] = w.podVolume(v.Name, v.Host)
		}
	}
	if len(p.Containers) == 0 {
		w.invalid("it has no containers")
	}
	endpoints := map[string]whole{}
	for i := range p.Containers {
		w.podContainer(p, &p.Containers[i], volumes, endpoints)
	}
	for i := range p.Containers {
		c := &w.pod().Containers[i]
		// Every container is told of every endpoint, and its own variables come last.
		for _, other := range p.Containers {
			for _, e := range other.Endpoints {
				setPort(c, "ENDPOINT_", e.Name, endpoints[e.Name])
				setPort(c, "EP_HOST_", e.Name, endpoints[e.Name])
				setPort(c, "EP_CONTAINER_", e.Name, endpoints[e.Name])
			}
		}
		w.env(c, p.Environment)
		w.env(c, p.Containers[i].Environment)
		w.podCheck(c, p.Containers[i].HealthCheck, endpoints)
	}
	placement := p.Scheduling.Placement
	w.labels(p.Labels)
	w.scheduling(p.Scaling.Instances, p.Scheduling.Upgrade, placement.Roles, p.Scheduling.Unreachable)
	for _, c := range placement.Constraints {
		w.constraint([]word{c.Field, c.Operator, c.Value})
	}
}

func (command podCommand) argv() []string {
	if command.Command.Shell != "" {
		return shell(command.Command.Shell)
	}
	return literals(command.Command.Argv)
}

func (w *workload) podContainer(p *pod, from *podContainer, volumes map[string]string, endpoints map[string]whole) {
	c := w.container(dnsLabel(from.Name), from.Image.ID, from.Image.ForcePull, from.Resources)
	taken := slices.ContainsFunc(w.pod().Containers, func(other corev1.Container) bool { return other.Name == c.Name })
	if c.Name == "" || len(c.Name) > 63 || taken {
		w.invalid("container %q needs a name of its own, of at most 63 characters", from.Name)
	}
	if kind := from.Image.Kind; kind != "" && kind != "DOCKER" {
		w.note("image.kind %s of container %s is not carried over", kind, from.Name)
	}
	c.Command = from.Exec.argv()
	w.user(c, cmp.Or(from.User, p.User))
	for _, e := range from.Endpoints {
		if len(e.Protocol) == 0 {
			e.Protocol = []string{"tcp"}
		}
		endpoints[e.Name] = w.port(c, e.Name, e.ContainerPort, e.HostPort, e.Protocol)
	}
	for _, m := range from.VolumeMounts {
		if volumes[m.Name] == "" {
			w.invalid("container %s mounts %q, and the pod has no such volume", from.Name, m.Name)
		}
		w.mount(c, volumes[m.Name], m.MountPath, m.ReadOnly)
	}
	if grace := from.Lifecycle.KillGrace; grace != nil {
		longest := max(ptr.Deref(w.pod().TerminationGracePeriodSeconds, 0), int64(math.Ceil(float64(*grace))))
		w.pod().TerminationGracePeriodSeconds = &longest
	}
	w.pod().Containers = append(w.pod().Containers, *c)
}

func (w *workload) podCheck(c *corev1.Container, check *podHealthCheck, endpoints map[string]whole) {
	switch {
	case check == nil:
	case check.Exec != nil && len(check.Exec.argv()) > 0:
		w.probes(c, corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: check.Exec.argv()}}, check.timing)
	case check.TCP != nil && endpoints[check.TCP.Endpoint] != 0:
		w.probes(c, tcpCheck(endpoints[check.TCP.Endpoint]), check.timing)
	case check.HTTP != nil && endpoints[check.HTTP.Endpoint] != 0:
		w.probes(c, httpCheck(endpoints[check.HTTP.Endpoint], check.HTTP.Path, check.HTTP.Scheme == "HTTPS"), check.timing)
	default:
		w.invalid("the health check of container %s names no command or endpoint that the pod has", c.Name)
	}
}
