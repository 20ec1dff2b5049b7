package marathon

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
)

const (
	sandbox = "/mnt/mesos/sandbox"
	// firstDynamicPort stands in for Marathon's port 0. Any will do, since a pod has its own address.
	firstDynamicPort = 10000
)

// container starts a container with Mesos's sandbox and variables.
func (w *workload) container(name, image string, forcePull bool, r resources) *corev1.Container {
	c := &corev1.Container{Name: name, Image: cmp.Or(image, w.options.Image), Resources: w.resources(r)}
	if c.Image == "" {
		w.invalid("it has no image; pass --image")
	}
	if image == "" {
		c.WorkingDir = sandbox
	}
	if forcePull {
		c.ImagePullPolicy = corev1.PullAlways
	}
	from := func(field string) *corev1.EnvVarSource {
		return &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: field}}
	}
	c.Env = []corev1.EnvVar{
		{Name: "MARATHON_APP_ID", Value: literal(w.id)}, {Name: "MESOS_SANDBOX", Value: sandbox},
		{Name: "MESOS_TASK_ID", ValueFrom: from("metadata.name")}, {Name: "HOST", ValueFrom: from("status.podIP")},
	}
	w.mount(c, w.podVolume("sandbox", ""), sandbox, false)
	return c
}

// literal keeps Kubernetes from expanding $(NAME) and $$ in what is meant for a shell.
func literal(text string) string {
	if strings.Contains(text, "$(") || strings.Contains(text, "$$") {
		return strings.ReplaceAll(text, "$", "$$")
	}
	return text
}

func literals(texts []string) (out []string) {
	for _, text := range texts {
		out = append(out, literal(text))
	}
	return out
}

func shell(command string) []string { return []string{"/bin/sh", "-c", literal(command)} }

func mebibytes(n number) resource.Quantity {
	return *resource.NewQuantity(int64(math.Ceil(float64(n)))<<20, resource.BinarySI)
}

// maxMebibytes is 16Pi.
const maxMebibytes = 1 << 34

func (w *workload) resources(r resources) corev1.ResourceRequirements {
	cpus, mem := ptr.Deref(r.CPUs, 1), ptr.Deref(r.Mem, 128)
	if min(cpus, mem, r.Disk, r.GPUs) < 0 || max(cpus, mem, r.Disk, r.GPUs) > maxMebibytes {
		w.invalid("cpus, mem, disk and gpus must be from 0 to %d", int64(maxMebibytes))
	}
	out := corev1.ResourceRequirements{
		Requests: corev1.ResourceList{
			corev1.ResourceCPU: *resource.NewMilliQuantity(int64(math.Round(float64(cpus)*1000)), resource.DecimalSI),
		},
		Limits: corev1.ResourceList{},
	}
	if mem > 0 {
		out.Requests[corev1.ResourceMemory], out.Limits[corev1.ResourceMemory] = mebibytes(mem), mebibytes(mem)
	}
	if r.Disk > 0 {
		out.Requests[corev1.ResourceEphemeralStorage] = mebibytes(r.Disk)
	}
	if r.GPUs > 0 {
		out.Limits["nvidia.com/gpu"] = *resource.NewQuantity(int64(math.Ceil(float64(r.GPUs))), resource.DecimalSI)
	}
	return out
}

func setEnv(c *corev1.Container, v corev1.EnvVar) {
	c.Env = append(slices.DeleteFunc(c.Env, func(old corev1.EnvVar) bool { return old.Name == v.Name }), v)
}

func (w *workload) env(c *corev1.Container, env map[string]envValue) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		v := corev1.EnvVar{Name: name, Value: literal(string(env[name].text))}
		if secret := env[name].secret; secret != "" {
			v.ValueFrom = &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{
				LocalObjectReference: corev1.LocalObjectReference{Name: w.name}, Key: dnsLabel(secret),
			}}
			w.note("the secret in %s is not carried over: put it in Secret %s under the key %s", name, w.name, dnsLabel(secret))
		}
		if len(validation.IsRelaxedEnvVarName(name)) > 0 {
			w.note("variable %q is not carried over: Kubernetes cannot take that name", name)
		} else {
			setEnv(c, v)
		}
	}
}

// port declares a port and returns its number.
func (w *workload) port(c *corev1.Container, name string, number, hostPort whole, protocols []string) whole {
	if min(number, hostPort) < 0 || max(number, hostPort) > math.MaxUint16 {
		w.invalid("a port must be from 0 to 65535")
	}
	if number = cmp.Or(number, hostPort); number == 0 {
		number = w.nextPort
		w.nextPort++
	}
	taken := slices.ContainsFunc(c.Ports, func(p corev1.ContainerPort) bool { return p.Name == name })
	if name != "" && (taken || len(validation.IsValidPortName(name)) > 0) {
		w.note("the name of port %q is carried over only in its variable", name)
		name = ""
	}
	var declared []corev1.Protocol
	for _, protocol := range protocols {
		p := corev1.ContainerPort{Name: name, ContainerPort: int32(number), HostPort: int32(hostPort)}
		switch strings.ToLower(strings.TrimSpace(protocol)) {
		case "", "tcp", "http", "https":
			p.Protocol = corev1.ProtocolTCP
		case "udp":
			p.Protocol = corev1.ProtocolUDP
		default:
			w.invalid("protocol %q is none of tcp, udp, http and https", protocol)
		}
		if !slices.Contains(declared, p.Protocol) {
			c.Ports, declared, name = append(c.Ports, p), append(declared, p.Protocol), ""
		}
	}
	return number
}

func setPort(c *corev1.Container, prefix, name string, number whole) {
	suffix := strings.ToUpper(strings.ReplaceAll(dnsLabel(name), "-", "_"))
	setEnv(c, corev1.EnvVar{Name: prefix + suffix, Value: strconv.Itoa(int(number))})
}

func httpCheck(port whole, path string, secure bool) corev1.ProbeHandler {
	get := &corev1.HTTPGetAction{Port: intstr.FromInt32(int32(port)), Path: cmp.Or(path, "/")}
	if secure {
		get.Scheme = corev1.URISchemeHTTPS
	}
	return corev1.ProbeHandler{HTTPGet: get}
}

func tcpCheck(port whole) corev1.ProbeHandler {
	return corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(int32(port))}}
}

// probes turns one health check into three. Marathon forgives failures during the grace period and
// until the first success, which is what a startup probe does.
func (w *workload) probes(c *corev1.Container, check corev1.ProbeHandler, t timing) {
	or := func(given *whole, otherwise whole) int32 { return int32(ptr.Deref(given, otherwise)) }
	grace, interval, failures, delay := or(t.Grace, 300), or(t.Interval, 60), or(t.MaxFailures, 3), or(t.Delay, 15)
	probe := corev1.Probe{
		ProbeHandler: check, PeriodSeconds: interval, TimeoutSeconds: or(t.Timeout, 20),
		FailureThreshold: max(failures, 1), InitialDelaySeconds: delay,
	}
	if min(grace, failures, delay) < 0 || min(interval, probe.TimeoutSeconds) < 1 || max(grace, failures) > 1e8 {
		w.invalid("a health check's times and counts are out of range")
		return
	}
	if c.ReadinessProbe = &probe; failures > 0 {
		c.LivenessProbe, c.StartupProbe = probe.DeepCopy(), probe.DeepCopy()
		c.StartupProbe.FailureThreshold += (grace + interval - 1) / interval
	}
}
