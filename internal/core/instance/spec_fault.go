package instance

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
)

// specFault is a mistake in a task's controls that the API server cannot see, or nil.
func (d *decider) specFault() *berth.Cause {
	if d.lastErr != nil {
		return berth.Because(berth.ReasonInvalidSpec, "updateStrategy.last: %v; no ready pod restarts meanwhile", d.lastErr)
	}
	if name := strayContainer(d.spec); name != "" {
		return berth.Because(berth.ReasonInvalidSpec,
			"podFailurePolicy names container %q, which the template does not have", name)
	}
	if name := strayMount(d.spec); name != "" {
		return berth.Because(berth.ReasonInvalidSpec,
			"hooks.beforeRetire mounts %q; it can have only the volumes of template.spec.volumes", name)
	}
	if _, err := rerunTargets(rerunRequest(d.Task)); err != nil {
		return berth.Because(berth.ReasonInvalidSpec, "%v", err)
	}
	return d.strayStop()
}

// strayContainer names one that a rule looks at and the template does not have.
func strayContainer(spec *berth.StatefulTaskSpec) string {
	if spec.PodFailurePolicy == nil {
		return ""
	}
	all := slices.Concat(spec.Template.Spec.Containers, spec.Template.Spec.InitContainers)
	for _, rule := range spec.PodFailurePolicy.Rules {
		if codes := rule.OnExitCodes; codes != nil && codes.ContainerName != "" &&
			!slices.ContainsFunc(all, func(c corev1.Container) bool { return c.Name == codes.ContainerName }) {
			return codes.ContainerName
		}
	}
	return ""
}
