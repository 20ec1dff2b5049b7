package sim

import (
	"io"
	"net/http"
	"strings"
)

// Request is what a request asks, in RBAC's terms.
type Request struct{ Verb, Resource, Namespace, Name string }

// Parse reads a request to the API server. Discovery has no Resource.
func Parse(req *http.Request) (r Request) {
	parts := strings.Split(strings.Trim(req.URL.Path, "/"), "/")
	prefix := map[string]int{"api": 2, "apis": 3}[parts[0]]
	parts = parts[min(len(parts), prefix):]
	if len(parts) > 2 && parts[0] == "namespaces" {
		r.Namespace, parts = parts[1], parts[2:]
	}
	parts = append(parts, "", "", "")
	r.Resource, r.Name = strings.TrimSuffix(parts[0]+"/"+parts[2], "/"), parts[1]
	r.Verb = map[string]string{
		http.MethodPost: "create", http.MethodPut: "update", http.MethodPatch: "patch",
		http.MethodDelete: "delete", http.MethodGet: "get",
	}[req.Method]
	if req.URL.Query().Get("watch") == "true" {
		r.Verb = "watch"
	} else if r.Verb == "get" && r.Name == "" {
		r.Verb = "list"
	}
	return r
}

// IsWrite reports whether a request could change something. Events and leases do not count.
func IsWrite(req *http.Request) bool {
	resource := Parse(req).Resource
	return req.Method != http.MethodGet && resource != "events" && resource != "leases" && !req.URL.Query().Has("dryRun")
}

// Lag calls wait before each part of a response is passed on, which makes a watch stale.
func Lag(resp *http.Response, wait func()) { resp.Body = &laggingBody{resp.Body, wait} }

type laggingBody struct {
	io.ReadCloser
	lag func()
}

func (b *laggingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.lag()
	return n, err
}
