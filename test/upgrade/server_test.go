package upgrade

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/meta/testrestmapper"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/test/kit"
)

// serve answers reads from the objects as they are, and returns a kubeconfig. A real API server
// would give each a new UID, and Berth would rightly take them for a backup.
func serve(t *testing.T, objects []*unstructured.Unstructured) string {
	mux := http.NewServeMux()
	groups := &metav1.APIGroupList{}
	for version, resources := range servedResources() {
		prefix := "/api/v1"
		if version.Group != "" {
			prefix = "/apis/" + version.String()
			only := []metav1.GroupVersionForDiscovery{{GroupVersion: version.String(), Version: version.Version}}
			groups.Groups = append(groups.Groups, metav1.APIGroup{Name: version.Group, Versions: only})
		}
		mux.Handle("GET "+prefix, answer(&metav1.APIResourceList{GroupVersion: version.String(), APIResources: resources}))
		for _, resource := range resources {
			handler := read(objects, version.WithKind(resource.Kind))
			for _, scope := range []string{"/", "/namespaces/{namespace}/"} {
				mux.Handle("GET "+prefix+scope+resource.Name, handler)
				mux.Handle("GET "+prefix+scope+resource.Name+"/{name}", handler)
			}
		}
	}
	mux.Handle("GET /api", answer(&metav1.APIVersions{Versions: []string{"v1"}}))
	mux.Handle("GET /apis", answer(groups))
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)

	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	text := "current-context: c\ncontexts: [{name: c, context: {cluster: c}}]\n" +
		"clusters: [{name: c, cluster: {server: '" + server.URL + "'}}]\n"
	NewWithT(t).Expect(os.WriteFile(kubeconfig, []byte(text), 0o600)).To(Succeed())
	return kubeconfig
}

func servedResources() map[schema.GroupVersion][]metav1.APIResource {
	scheme := kit.Scheme()
	mapper := testrestmapper.TestOnlyStaticRESTMapper(scheme)
	served := map[schema.GroupVersion][]metav1.APIResource{}
	for kind := range scheme.AllKnownTypes() {
		ours := kind.Group == berth.GroupVersion.Group
		if !scheme.Recognizes(kind.GroupVersion().WithKind(kind.Kind+"List")) || (kind.Version != "v1" && !ours) {
			continue
		}
		mapping, err := mapper.RESTMapping(kind.GroupKind(), kind.Version)
		if err != nil {
			continue
		}
		namespaced := mapping.Scope.Name() == meta.RESTScopeNameNamespace && (!ours || kind.Kind == "StatefulTask")
		resource := metav1.APIResource{Name: mapping.Resource.Resource, Kind: kind.Kind, Namespaced: namespaced}
		served[kind.GroupVersion()] = append(served[kind.GroupVersion()], resource)
	}
	return served
}

func answer(body any) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if status, failed := body.(metav1.Status); failed {
			w.WriteHeader(int(status.Code))
		}
		_ = json.NewEncoder(w).Encode(body) // The client reports what it does not get.
	}
}

func read(objects []*unstructured.Unstructured, kind schema.GroupVersionKind) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		selector, err := labels.Parse(r.FormValue("labelSelector"))
		if err != nil {
			answer(apierrors.NewBadRequest(err.Error()).Status())(w, r)
			return
		}
		space, name := r.PathValue("namespace"), r.PathValue("name")
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
		for _, o := range objects {
			inScope := slices.Contains([]string{"", o.GetNamespace()}, space) && slices.Contains([]string{"", o.GetName()}, name)
			if o.GroupVersionKind() == kind && inScope && selector.Matches(labels.Set(o.GetLabels())) {
				list.Items = append(list.Items, *o)
			}
		}
		switch {
		case name == "":
			answer(list)(w, r)
		case len(list.Items) == 1:
			answer(&list.Items[0])(w, r)
		default:
			answer(apierrors.NewNotFound(schema.GroupResource{Resource: strings.ToLower(kind.Kind)}, name).Status())(w, r)
		}
	}
}
