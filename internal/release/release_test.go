//go:build unix

package release_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tenure/tenure/internal/release"
)

const twoCommits = `
git init --quiet origin && cd origin
commit() { git add . && git -c user.name=a -c user.email=a@example.com commit --quiet -m "$1"; }
program() { mkdir -p app; echo 'package main; import "example.com/m"; func main() { print("'$1' program, ", m.Age) }' >app/main.go; }
library() { echo 'package m; const Age = "'$1' library"' >m.go; }
echo 'module example.com/m' >go.mod
program old; library old; commit old
git rev-parse HEAD
program new; library new; commit new
git clone --quiet --depth=1 "file://$PWD" ../clone
`

// enterShallowClone returns the commit that the clone lacks, in which all that is new was old.
func enterShallowClone(t *testing.T) string {
	t.Setenv("GOCACHE", output(t, "go", "env", "GOCACHE"))
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Chdir(t.TempDir())
	commit := output(t, "sh", "-ec", twoCommits)
	t.Chdir("clone/app")
	return commit
}

func output(t *testing.T, program string, args ...string) string {
	t.Helper()
	out, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", program, err, out)
	}
	return strings.TrimSpace(string(out))
}

func TestProgramsAreBuiltFromTheHistoryEvenInAShallowClone(t *testing.T) {
	commit, program := enterShallowClone(t), filepath.Join(t.TempDir(), "program")
	want := func(err error, text string) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		if got := output(t, program); got != text {
			t.Errorf("the program printed %q, want %q", got, text)
		}
	}
	want(release.Build(t.Context(), commit, "./app", program), "old program, old library")
	want(release.BuildAgainst(t.Context(), commit, ".", program), "new program, old library")
}

func TestACloneThatCannotBeDeepenedSaysWhatToDo(t *testing.T) {
	commit := enterShallowClone(t)
	if err := os.RemoveAll("../../origin"); err != nil {
		t.Fatal(err)
	}
	if _, err := release.Source(t.Context(), commit); err == nil || !strings.Contains(err.Error(), "git fetch --unshallow") {
		t.Errorf("got error %v, want one with the remedy", err)
	}
}
