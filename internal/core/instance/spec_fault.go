package instance

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berth "berth.dev/berth/api/v1alpha1"
)

// specFault is a mistake in a task's controls that the API server cannot see, or nil.
func (d *decider) specFault() *berth.Cause {
	if _, err := metav1.LabelSelectorAsSelector(d.spec.UpdateStrategy.Last); err != nil {
		return berth.Because(berth.ReasonInvalidSpec, "updateStrategy.last: %v; no ready pod restarts meanwhile", err)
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
