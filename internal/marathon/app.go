package marathon

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

func (w *workload) fromApp(a *app) {
	docker := a.Container.Docker
	c := w.container("app", docker.Image, docker.ForcePull, a.resources)
	switch {
	case a.Cmd != "" && len(a.Args) > 0:
		w.invalid("it has both cmd and args")
	case a.Cmd != "":
		c.Command = shell(a.Cmd)
	case docker.Image != "":
		c.Args = literals(a.Args)
	case len(a.Args) > 0:
		c.Command = literals(a.Args)
	default:
		w.invalid("it has no cmd, args or image")
	}
	if w.user(c, a.User); docker.Privileged {
		c.SecurityContext = cmp.Or(c.SecurityContext, &corev1.SecurityContext{})
		c.SecurityContext.Privileged = ptr.To(true)
	}
	if docker.Network == "NONE" {
		w.note("container.docker.network %s is not carried over: each pod has an address of its own", docker.Network)
	}
	ports := w.appPorts(c, a)
	w.env(c, a.Env)
	w.appVolumes(c, a.Container.Volumes)
	for i, check := range a.HealthChecks {
		if i > 0 {
			w.note("healthChecks[%d] is not carried over: a container has one", i)
		} else {
			w.appCheck(c, check, ports)
		}
	}
	w.pod().Containers = []corev1.Container{*c}
	if a.KillGrace != nil {
		w.pod().TerminationGracePeriodSeconds = new(int64(*a.KillGrace))
	}
	w.labels(a.Labels)
	w.scheduling(a.Instances, a.UpgradeStrategy, a.Roles, a.Unreachable)
	w.residency(a.Residency)
	for _, constraint := range a.Constraints {
		w.constraint(constraint)
	}
}

// appPorts declares the ports and their variables, and returns their numbers by index.
func (w *workload) appPorts(c *corev1.Container, a *app) (numbers []whole) {
	mappings := a.Container.PortMappings
	if len(mappings) == 0 {
		mappings = a.Container.Docker.PortMappings
	}
	definitions := a.PortDefinitions
	if definitions == nil {
		for _, port := range a.Ports {
			definitions = append(definitions, portDefinition{Port: port})
		}
	}
	switch {
	case len(mappings) > 0 && len(definitions) > 0:
		w.note("portDefinitions and ports are not carried over: portMappings are")
	case len(mappings) == 0 && a.PortDefinitions == nil && a.Ports == nil && a.Container.Docker.Image == "":
		// Marathon gives such an app one port.
		mappings = []portMapping{{}}
	case len(mappings) == 0:
		for _, d := range definitions {
			mappings = append(mappings, portMapping{ContainerPort: d.Port, Protocol: d.Protocol, Name: d.Name})
		}
	}
	var all []string
	for i, m := range mappings {
		number := w.port(c, m.Name, m.ContainerPort, m.HostPort, strings.Split(m.Protocol, ","))
		numbers, all = append(numbers, number), append(all, strconv.Itoa(int(number)))
		if setPort(c, "PORT", strconv.Itoa(i), number); m.Name != "" {
			setPort(c, "PORT_", m.Name, number)
		}
		if m.ContainerPort != 0 {
			setPort(c, "PORT_", all[i], number)
		}
	}
	if len(numbers) > 0 {
		setPort(c, "PORT", "", numbers[0])
		setEnv(c, corev1.EnvVar{Name: "PORTS", Value: strings.Join(all, ",")})
	}
	return numbers
}

func (w *workload) appVolumes(c *corev1.Container, volumes []appVolume) {
	names := map[string]string{}
	for _, v := range volumes {
		if v.Persistent == nil {
			continue
		}
		if v.Mode != "RW" && v.Mode != "" {
			w.invalid("persistent volume %q has mode %s, and must be RW", v.ContainerPath, v.Mode)
		}
		if v.ContainerPath == "" || slices.Contains(strings.Split(v.ContainerPath, "/"), "..") {
			w.invalid("persistent volume %q needs a containerPath inside the sandbox", v.ContainerPath)
		}
		if v.HostPath != "" {
			w.note("the hostPath of persistent volume %q is not carried over", v.ContainerPath)
		}
		name := w.persistent(v.ContainerPath, v.Persistent)
		names[path.Clean(v.ContainerPath)] = name
		w.mount(c, name, v.ContainerPath, false)
	}
	for i, v := range volumes {
		switch name := names[path.Clean(v.HostPath)]; {
		case v.Persistent != nil:
		case v.HostPath == "":
			w.note("container.volumes[%d] (%s) is not carried over: it is neither persistent nor a host path",
				i, v.ContainerPath)
		case name != "":
			// Marathon's way to give a persistent volume an absolute path.
			w.mount(c, name, v.ContainerPath, v.Mode == "RO")
		case path.IsAbs(v.HostPath):
			w.mount(c, w.podVolume(v.HostPath, path.Clean(v.HostPath)), v.ContainerPath, v.Mode == "RO")
		default:
			w.note("container.volumes[%d].hostPath %q names no persistent volume, so %s does not persist",
				i, v.HostPath, v.ContainerPath)
			w.mount(c, w.podVolume(v.HostPath, ""), v.ContainerPath, v.Mode == "RO")
		}
	}
}

func (w *workload) appCheck(c *corev1.Container, check healthCheck, ports []whole) {
	protocol, port := strings.TrimPrefix(cmp.Or(check.Protocol, "HTTP"), "MESOS_"), check.Port
	if check.Delay == nil && protocol != "COMMAND" && !strings.HasPrefix(check.Protocol, "MESOS_") {
		// The default is that of the checks that Mesos ran. Marathon began its own at once.
		check.Delay = new(whole)
	}
	if port == 0 && check.PortIndex >= 0 && int(check.PortIndex) < len(ports) {
		port = ports[check.PortIndex]
	}
	switch {
	case protocol == "COMMAND" && check.Command.Value != "":
		w.probes(c, corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: shell(check.Command.Value)}}, check.timing)
	case protocol != "HTTP" && protocol != "HTTPS" && protocol != "TCP":
		w.invalid("its health check must be HTTP, HTTPS, TCP, or COMMAND with a command")
	case port < 1 || port > 65535:
		w.invalid("its health check names no port that the app has")
	case protocol == "TCP":
		w.probes(c, tcpCheck(port), check.timing)
	default:
		w.probes(c, httpCheck(port, check.Path, protocol == "HTTPS"), check.timing)
	}
}
