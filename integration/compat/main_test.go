//go:build unix

package compat

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	// The programs are built at run time, so this is what tells go test's cache when they have changed.
	_ "github.com/tenure/tenure/internal/cli"
	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/internal/release"
)

var record = flag.String("record", "", "write testdata for the release with this full commit `hash`, in place of checking")

// checkout stands for the code under test, where a release's commit could.
const checkout = "checkout"

// programs has a function for each program that builds it once.
var programs struct {
	dir    string
	builds sync.Map
}

func TestMain(m *testing.M) {
	var err error
	if programs.dir, err = os.MkdirTemp("", "tenure-compat-"); err != nil {
		panic(err)
	}
	code := mongotest.Wrap(m).Run()
	_ = os.RemoveAll(programs.dir)
	os.Exit(code)
}

// program returns the path of "worker" or "scheduler", as built from a commit or the checkout.
func program(t *testing.T, name, commit string) string {
	t.Helper()
	out := filepath.Join(programs.dir, name+"-"+commit)
	build, _ := programs.builds.LoadOrStore(out, sync.OnceValue(func() error {
		switch {
		case commit == checkout:
			pkg := map[string]string{"worker": "./worker", "scheduler": "../../cmd/scheduler"}[name]
			if text, err := exec.Command("go", "build", "-buildvcs=false", "-o", out, pkg).CombinedOutput(); err != nil {
				return fmt.Errorf("build %s: %w\n%s", pkg, err, text)
			}
			return nil
		case name == "worker":
			return release.BuildAgainst(context.Background(), commit, "worker", out)
		}
		return release.Build(context.Background(), commit, "./cmd/scheduler", out)
	}))
	check(t, build.(func() error)())
	return out
}

// eachRelease runs a subtest for each release that has a folder in testdata.
func eachRelease(t *testing.T, test func(t *testing.T, commit string)) {
	for _, entry := range must(os.ReadDir("testdata"))(t) {
		t.Run(entry.Name()[:7], func(t *testing.T) { test(t, entry.Name()) })
	}
}

func readLines(t *testing.T, commit, file string) []string {
	t.Helper()
	return strings.Split(strings.TrimSpace(string(must(os.ReadFile(filepath.Join("testdata", commit, file)))(t))), "\n")
}

func writeLines(t *testing.T, commit, file string, lines []string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Join("testdata", commit), 0o755))
	check(t, os.WriteFile(filepath.Join("testdata", commit, file), []byte(strings.Join(lines, "\n")+"\n"), 0o644))
}

// wantFacts allows additions: it fails only for what a release had and the checkout has not.
func wantFacts(t *testing.T, released, current []string) {
	t.Helper()
	for _, fact := range released {
		if !slices.Contains(current, fact) {
			t.Errorf("no longer true: %s", fact)
		}
	}
}

// walkJSON calls visit for every value in text, with a path such as ".steps[0].name".
func walkJSON(t *testing.T, text string, visit func(path string, value json.RawMessage)) {
	t.Helper()
	var walk func(path string, value json.RawMessage)
	walk = func(path string, value json.RawMessage) {
		visit(path, value)
		var fields map[string]json.RawMessage
		var items []json.RawMessage
		if json.Unmarshal(value, &fields) != nil {
			_ = json.Unmarshal(value, &items) // or else it has no parts
		}
		for name, field := range fields {
			walk(path+"."+name, field)
		}
		for i, item := range items {
			walk(fmt.Sprintf("%s[%d]", path, i), item)
		}
	}
	var root json.RawMessage
	if err := json.Unmarshal([]byte(text), &root); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	walk("", root)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
