package view

import (
	"context"
	"errors"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/cluster"
	"berth.dev/berth/internal/core/workloads"
)

// listWorkloads lists those of a namespace, or of all, that may yet make a pod. It asks the API server, since a
// cache of them would hardly ever be used.
func listWorkloads(ctx context.Context, live client.Reader, namespace string) (all []workloads.Workload, err error) {
	var (
		sets        appsv1.StatefulSetList
		deployments appsv1.DeploymentList
		cronJobs    batchv1.CronJobList
		jobs        batchv1.JobList
	)
	for _, list := range []client.ObjectList{&sets, &deployments, &cronJobs, &jobs} {
		if err := live.List(ctx, list, client.InNamespace(namespace)); err != nil {
			return nil, err
		}
	}
	for _, set := range cluster.Pointers(sets.Items) {
		all = append(all, workloads.OfSet(set))
	}
	for _, d := range cluster.Pointers(deployments.Items) {
		all = append(all, workloads.Of("Deployment", d, &d.Spec.Template))
	}
	for _, c := range cluster.Pointers(cronJobs.Items) {
		all = append(all, workloads.Of("CronJob", c, &c.Spec.JobTemplate.Spec.Template))
	}
	for _, job := range cluster.Pointers(jobs.Items) {
		if workloads.Resting(job) {
			all = append(all, workloads.Of("Job", job, &job.Spec.Template))
		}
	}
	return all, nil
}

// PodsOfClaim reads a claim's pods from the API server, since the cache does not have their containers. For a claim
// that has none, it gives its namespace's pods that have ended, and those that the claim will have.
func (v *View) PodsOfClaim(ctx context.Context, live client.Reader, claim berth.ClaimRef) ([]*corev1.Pod, error) {
	users, err := v.Users(ctx, claim.Namespace, claim.Name)
	var pods []*corev1.Pod
	for _, user := range users {
		pod, failed := Find[corev1.Pod](ctx, live, user.Namespace, user.Name)
		if err = errors.Join(err, failed); pod != nil {
			pods = append(pods, pod)
		}
	}
	if len(pods) > 0 || err != nil {
		return pods, err
	}
	if pods, err = PodsForMove(ctx, live, claim.Namespace); err != nil {
		return nil, err
	}
	all, err := listWorkloads(ctx, live, claim.Namespace)
	tasks, tasksErr := List[berth.StatefulTask](ctx, v, client.InNamespace(claim.Namespace))
	ended := slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !claims.Ended(pod) })
	return append(ended, workloads.PodsFor(claim, all, tasks)...), errors.Join(err, tasksErr)
}
