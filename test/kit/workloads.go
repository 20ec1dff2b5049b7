package kit

import (
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// NewStatefulSet builds one whose pods mount a claim from the template at /<its name>.
func (k *Kit) NewStatefulSet(name string, replicas int32, template *corev1.PersistentVolumeClaim) *appsv1.StatefulSet {
	labels, pod := map[string]string{"app": name}, k.NewPod("", template.Name).Spec
	pod.Volumes = nil
	return &appsv1.StatefulSet{ObjectMeta: k.Meta(name), Spec: appsv1.StatefulSetSpec{
		Replicas:            &replicas,
		Selector:            &metav1.LabelSelector{MatchLabels: labels},
		PodManagementPolicy: appsv1.ParallelPodManagement,
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels},
			Spec:       pod,
		},
		VolumeClaimTemplates: []corev1.PersistentVolumeClaim{*template},
	}}
}

// NewJob builds one that runs a script on an ephemeral claim from the template, mounted at /<its name>.
func (k *Kit) NewJob(name, script string, template *corev1.PersistentVolumeClaim) *batchv1.Job {
	pod := k.NewPod("", template.Name).Spec
	pod.RestartPolicy, pod.Containers[0].Command = corev1.RestartPolicyNever, []string{"sh", "-ec", script}
	pod.Volumes[0].VolumeSource = corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{
		VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{
			ObjectMeta: metav1.ObjectMeta{Annotations: template.Annotations},
			Spec:       template.Spec,
		},
	}}
	return &batchv1.Job{ObjectMeta: k.Meta(name), Spec: batchv1.JobSpec{Template: corev1.PodTemplateSpec{Spec: pod}}}
}
