// Package layers keeps imports pointing down the layers, the decisions in internal/core pure, and every
// reading of the cluster checked.
package layers

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"berth.dev/berth/test/tools"
)

const module = "berth.dev/berth/"

// layers are the product's folders, from the top. Each may import itself and those after it.
var layers = []string{
	"controllers", "internal/cli", "internal/marathon", "internal/kube", "internal/node", "internal/core", "api",
}

var (
	clients = []string{"k8s.io/client-go", "k8s.io/cli-runtime", "sigs.k8s.io/controller-runtime", "net/http"}
	machine = []string{"os", "io/ioutil", "path/filepath", "syscall", "golang.org/x/sys", "github.com/moby/sys"}
	waiting = []string{"k8s.io/utils/clock", "k8s.io/apimachinery/pkg/util/wait", "golang.org/x/sync", "golang.org/x/time"}
)

// forbidden lists what a layer may not import from outside the module.
var forbidden = map[string][]string{
	"internal/node": clients,
	"internal/core": slices.Concat(clients, machine, waiting),
	"api":           slices.Concat(clients, machine, waiting),
}

// clocks are the functions that read or wait on the time, by package.
var clocks = map[string][]string{
	"time": {"Now", "Since", "Until", "Sleep", "After", "AfterFunc", "Tick", "NewTimer", "NewTicker"},

	"k8s.io/apimachinery/pkg/apis/meta/v1": {"Now", "NowMicro"},
}

// within finds the first folder that holds a path, or returns -1.
func within(name string, folders []string) int {
	return slices.IndexFunc(folders, func(folder string) bool { return strings.HasPrefix(name+"/", folder+"/") })
}

// breaches lists the ways in which one source file breaks the rules.
func breaches(g Gomega, name string, source []byte) (found []string) {
	file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.SkipObjectResolution)
	g.Expect(err).NotTo(HaveOccurred())
	level := within(name, layers)
	if level < 0 {
		return []string{name + " is in no layer"}
	}
	imports := map[string]string{}
	for _, spec := range file.Imports {
		imported := strings.Trim(spec.Path.Value, `"`)
		imports[importName(spec)] = imported
		own, ours := strings.CutPrefix(imported, module)
		if (ours && within(own, layers) < level) || within(imported, forbidden[layers[level]]) >= 0 {
			found = append(found, fmt.Sprintf("%s imports %s", name, imported))
		}
	}
	for _, decl := range file.Decls {
		if f, isFunc := decl.(*ast.FuncDecl); isFunc && leavesUnchecked(f) {
			found = append(found, fmt.Sprintf("%s: %s begins a reading, and never calls its Err", name, f.Name))
		}
	}
	if layers[level] != "internal/core" {
		return found
	}
	for node := range ast.Preorder(file) {
		switch node := node.(type) {
		case *ast.GoStmt:
			found = append(found, name+" starts a goroutine")
		case *ast.SelectorExpr:
			if pkg, ok := node.X.(*ast.Ident); ok && slices.Contains(clocks[imports[pkg.Name]], node.Sel.Name) {
				found = append(found, fmt.Sprintf("%s uses the clock: %s.%s", name, pkg.Name, node.Sel.Name))
			}
		}
	}
	return found
}

// leavesUnchecked reports whether a function could take a failed read for an object that does not exist.
func leavesUnchecked(f *ast.FuncDecl) bool {
	calls := map[string]bool{}
	for node := range ast.Preorder(f) {
		if call, isCall := node.(*ast.CallExpr); isCall {
			if method, isMethod := call.Fun.(*ast.SelectorExpr); isMethod {
				calls[method.Sel.Name] = true
			}
		}
	}
	return calls["Begin"] && !calls["Err"] && f.Name.Name != "Glance"
}

func importName(spec *ast.ImportSpec) string {
	if spec.Name != nil {
		return spec.Name.Name
	}
	return path.Base(strings.Trim(spec.Path.Value, `"`))
}

func TestTheProductKeepsToItsLayers(t *testing.T) {
	g := NewWithT(t)
	root := os.DirFS(tools.Root())
	var found []string
	for _, top := range []string{"api", "controllers", "internal"} {
		g.Expect(fs.WalkDir(root, top, func(name string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
				return err
			}
			source, err := fs.ReadFile(root, name)
			found = append(found, breaches(g, name, source)...)
			return err
		})).To(Succeed())
	}
	g.Expect(found).To(BeEmpty(), "docs/architecture.md describes the layers")
}

func TestEachKindOfBreachIsCaught(t *testing.T) {
	g := NewWithT(t)
	for _, c := range []struct{ name, source, want string }{
		{"internal/cli/a.go", `import "berth.dev/berth/controllers/task"`, "imports"},
		{"internal/core/a/a.go", `import "berth.dev/berth/internal/kube/view"`, "imports"},
		{"controllers/a.go", `import "berth.dev/berth/test/kit"`, "imports"},
		{"internal/node/a/a.go", `import "sigs.k8s.io/controller-runtime/pkg/client"`, "imports"},
		{"internal/core/a/a.go", `import "os/exec"`, "imports"},
		{"internal/core/a/a.go", `func f() { go f() }`, "goroutine"},
		{"internal/core/a/a.go", `import clock "time"; var now = clock.Now`, "clock.Now"},
		{"controllers/a.go", `func f() { decide(v.Begin(ctx).Fleet()) }`, "never calls its Err"},
		{"internal/util/a.go", ``, "no layer"},
	} {
		g.Expect(breaches(g, c.name, []byte("package a;"+c.source))).To(ConsistOf(ContainSubstring(c.want)), c.source)
	}
}
