package view

import (
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientscheme "k8s.io/client-go/kubernetes/scheme"

	berth "berth.dev/berth/api/v1alpha1"
)

// Scheme knows the kinds that Berth reads and writes.
func Scheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	kinds := runtime.NewSchemeBuilder(clientscheme.AddToScheme, berth.AddToScheme, snapshotv1.AddToScheme)
	utilruntime.Must(kinds.AddToScheme(scheme))
	return scheme
}
