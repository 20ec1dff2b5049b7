package instance

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	berth "berth.dev/berth/api/v1alpha1"
)

// ruleFor finds the first rule of a policy that matches a pod which has ended, and its number. The exit
// codes of a pod that was stopped from outside say nothing, and neither does a stop by a move.
func ruleFor(policy *berth.PodFailurePolicy, pod *corev1.Pod, verdict Verdict) (berth.FailureAction, int) {
	if policy == nil || verdict == Unfinished || pod.Annotations[berth.AnnotationStoppedBy] != "" {
		return "", 0
	}
	has := func(p berth.ConditionPattern) bool { return condition(pod, p.Type).Status == p.Status }
	for i, rule := range policy.Rules {
		if slices.ContainsFunc(rule.OnPodConditions, has) || (verdict == Failed && exitedWith(pod, rule.OnExitCodes)) {
			return rule.Action, i
		}
	}
	return "", 0
}

func exitedWith(pod *corev1.Pod, codes *berth.ExitCodes) bool {
	return codes != nil && slices.ContainsFunc(exitsOf(pod), func(e exit) bool {
		meant := codes.ContainerName == "" || codes.ContainerName == e.container
		listed := slices.Contains(codes.Values, e.ExitCode)
		return meant && e.current && e.ExitCode != 0 && listed == (codes.Operator == "In")
	})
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
