// Package release builds earlier releases from the repository's history, so that tests and
// benchmarks can run them beside this checkout. It needs git, and works on the repository
// that the current folder is in.
package release

import (
	"archive/zip"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// First is the commit of the first release.
const First = "32d99045b8c426067b49bf66a4eec526984f3388"

// Source returns a folder in the user's cache that has the files of a commit, which is given
// by its full hash. The folder is shared, so nothing may write to it.
func Source(ctx context.Context, commit string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	// A fixed path lets Go reuse what it has compiled there.
	dir := filepath.Join(cache, "tenure", "release-"+commit)
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	files, err := archive(ctx, commit)
	if err != nil {
		return "", fmt.Errorf("read release %.7s from the history: %w\n"+
			"this needs a git clone that has that commit; in a shallow one, run: git fetch --unshallow", commit, err)
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return "", err
	}
	partial, err := os.MkdirTemp(filepath.Dir(dir), "partial-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(partial)
	if err := os.CopyFS(partial, files); err != nil {
		return "", err
	}
	err = os.Rename(partial, dir)
	if _, missing := os.Stat(dir); missing != nil { // Another process may have been first.
		return "", err
	}
	return dir, nil
}

// archive returns the files of a commit, which it fetches if the clone is shallow and lacks it.
func archive(ctx context.Context, commit string) (*zip.Reader, error) {
	out, err := run(ctx, ".", "git", "rev-parse", "--is-shallow-repository", "--show-toplevel")
	if err != nil {
		return nil, err
	}
	shallow, top, _ := strings.Cut(strings.TrimSpace(string(out)), "\n")
	if _, missing := run(ctx, top, "git", "cat-file", "-e", commit); missing != nil && shallow == "true" {
		if _, err := run(ctx, top, "git", "fetch", "--quiet", "--depth=1", "origin", commit); err != nil {
			return nil, err
		}
	}
	if out, err = run(ctx, top, "git", "archive", "--format=zip", commit); err != nil {
		return nil, err
	}
	return zip.NewReader(bytes.NewReader(out), int64(len(out)))
}

// Build writes to the file out one of a release's own programs, such as "./cmd/scheduler".
func Build(ctx context.Context, commit, pkg, out string) error {
	source, err := Source(ctx, commit)
	if err != nil {
		return err
	}
	return build(ctx, source, out, pkg)
}

// BuildAgainst writes to the file out the main package that is in the folder dir of this
// checkout. All that the package imports is as it was in the release.
func BuildAgainst(ctx context.Context, commit, dir, out string) error {
	source, err := Source(ctx, commit)
	if err != nil {
		return err
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	const pkg = "./cmd/overlaid"
	replace := map[string]string{}
	for _, entry := range entries {
		if !entry.IsDir() {
			replace[filepath.Join(pkg, entry.Name())] = filepath.Join(dir, entry.Name())
		}
	}
	overlay, err := os.CreateTemp("", "tenure-overlay-")
	if err != nil {
		return err
	}
	defer os.Remove(overlay.Name())
	defer overlay.Close()
	if err := json.NewEncoder(overlay).Encode(struct{ Replace map[string]string }{replace}); err != nil {
		return err
	}
	return build(ctx, source, out, "-overlay", overlay.Name(), pkg)
}

func build(ctx context.Context, source, out string, args ...string) error {
	out, err := filepath.Abs(out)
	if err == nil {
		_, err = run(ctx, source, "go", append([]string{"build", "-buildvcs=false", "-o", out}, args...)...)
	}
	return err
}

func run(ctx context.Context, dir, program string, args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = append(cmd.Environ(), "GOWORK=off", "GIT_TERMINAL_PROMPT=0")
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s %s in %s: %w: %s", program, args[0], dir, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return out, nil
}
