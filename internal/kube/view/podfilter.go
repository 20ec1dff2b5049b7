package view

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/core/claims"
	"berth.dev/berth/internal/core/route"
)

// podFilter keeps out of the cache the pods that nothing reads, which are most of a cluster's.
// No selector can say "has a claim", so the API server still sends them.
type podFilter struct {
	// namespace is Berth's own.
	namespace string
}

func (f podFilter) keeps(pod *corev1.Pod) bool {
	for range claims.Of(pod) {
		return true
	}
	return pod.Namespace == f.namespace || pod.Labels[berth.LabelTask] != "" ||
		strings.HasPrefix(pod.Name, berth.PlaceholderPrefix) || route.RepelsOtherNamespaces(pod)
}

func (f podFilter) newInformer(
	source toolscache.ListerWatcher, kind runtime.Object, resync time.Duration, indexers toolscache.Indexers,
) toolscache.SharedIndexInformer {
	if _, isPod := kind.(*corev1.Pod); isPod {
		source = f.narrow(toolscache.ToListerWatcherWithContext(source))
	}
	return toolscache.NewSharedIndexInformer(source, kind, resync, indexers)
}

func (f podFilter) narrow(all toolscache.ListerWatcherWithContext) *toolscache.ListWatch {
	return &toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			list, err := all.ListWithContext(ctx, options)
			if pods, ok := list.(*corev1.PodList); ok && err == nil {
				pods.Items = slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return !f.keeps(&pod) })
			}
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			events, err := all.WatchWithContext(ctx, options)
			if err != nil {
				return nil, err
			}
			return watch.Filter(events, f.pass), nil
		},
	}
}

func (f podFilter) pass(event watch.Event) (watch.Event, bool) {
	pod, isPod := event.Object.(*corev1.Pod)
	if !isPod || event.Type == watch.Bookmark || f.keeps(pod) {
		return event, true
	}
	// It may have been kept until now, for a label that it has lost.
	return watch.Event{Type: watch.Deleted, Object: pod}, event.Type != watch.Added
}
