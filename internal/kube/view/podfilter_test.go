package view

import (
	"context"
	"errors"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/test/sample"
)

func TestTheCacheHoldsOnlyPodsThatAreRead(t *testing.T) {
	g, events := NewWithT(t), watch.NewRaceFreeFake()
	source := &toolscache.ListWatch{
		ListWithContextFunc: func(context.Context, metav1.ListOptions) (runtime.Object, error) {
			listed := []corev1.Pod{*sample.Pod("listed-plain"), *sample.Pod("listed-with-claim", "data")}
			return &corev1.PodList{Items: listed}, nil
		},
		WatchFuncWithContext: func(_ context.Context, options metav1.ListOptions) (watch.Interface, error) {
			if options.SendInitialEvents != nil {
				return nil, errors.New("this server does not stream lists")
			}
			return events, nil
		},
	}
	pod := func(name string, change func(*corev1.Pod)) *corev1.Pod {
		p := sample.Pod(name)
		change(p)
		return p
	}
	ofTask := func(p *corev1.Pod) { p.Labels = map[string]string{berth.LabelTask: "db"} }
	repel := func(p *corev1.Pod) {
		p.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
				{NamespaceSelector: &metav1.LabelSelector{}},
			},
		}}
	}
	informer := podFilter{"berth-system"}.newInformer(source, &corev1.Pod{}, 0, toolscache.Indexers{})
	go informer.RunWithContext(t.Context())
	names := func() (names []string) {
		for _, cached := range informer.GetStore().List() {
			names = append(names, cached.(*corev1.Pod).Name)
		}
		return names
	}
	g.Eventually(names, "1m").Should(ConsistOf("listed-with-claim"))

	events.Add(sample.Pod("plain"))
	events.Add(pod("loses-label", ofTask))
	events.Add(sample.Pod("gains-label"))
	events.Modify(sample.Pod("loses-label"))
	events.Modify(pod("gains-label", ofTask))
	events.Add(sample.Pod("with-claim", "data"))
	events.Add(sample.Pod(berth.PlaceholderPrefix + "x"))
	events.Add(pod("repels", repel))
	events.Add(pod("agent", func(p *corev1.Pod) { p.Namespace = "berth-system" }))
	g.Eventually(names, "1m").Should(ConsistOf(
		"listed-with-claim", "gains-label", "with-claim", berth.PlaceholderPrefix+"x", "repels", "agent"))
}
