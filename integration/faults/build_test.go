//go:build unix

package faults

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/internal/release"
)

// These return the paths of this checkout's client and of the first release's, and build them on first use.
var clientProgram, releasedProgram func() (string, error)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "tenure-client-")
	if err != nil {
		panic(err)
	}
	clientProgram = sync.OnceValues(func() (string, error) { return buildClient(".", dir) })
	releasedProgram = sync.OnceValues(func() (string, error) {
		source, err := release.Source(context.Background(), release.First)
		if err != nil {
			return "", err
		}
		return buildClient(filepath.Join(source, "integration", "faults"), dir)
	})
	code := mongotest.Wrap(m).Run()
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

// readClocks is the line with which time.Now reads the clocks.
const readClocks = "\tsec, nsec, mono := runtimeNow()\n"

const skewSource = `package time

import "syscall"

func wallSkew() int64 {
	text, _ := syscall.Getenv("TENURE_CLOCK_SKEW")
	seconds, _ := atoi(text)
	return int64(seconds)
}
`

// buildClient builds the client with a package time whose wall clock is off by
// the seconds in TENURE_CLOCK_SKEW, for the driver and all else in the process.
// Go does not read the time through the C library, so libfaketime cannot do that.
func buildClient(from, dir string) (string, error) {
	dir, err := os.MkdirTemp(dir, "")
	if err != nil {
		return "", err
	}
	out, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		return "", fmt.Errorf("go env GOROOT: %w", err)
	}
	// An overlay is refused inside the module cache, where a downloaded toolchain is.
	root := filepath.Join(dir, "goroot")
	if err := os.Symlink(strings.TrimSpace(string(out)), root); err != nil {
		return "", err
	}
	pkg := filepath.Join(root, "src", "time")
	source, err := os.ReadFile(filepath.Join(pkg, "time.go"))
	if err != nil {
		return "", err
	}
	if bytes.Count(source, []byte(readClocks)) != 1 {
		return "", errors.New("this Go's time.Now reads the clocks in another way: adapt readClocks")
	}
	replace, err := todaysNetwork(from)
	if err != nil {
		return "", err
	}
	for name, text := range map[string]string{
		"time.go": strings.Replace(string(source), readClocks, readClocks+"\tsec += wallSkew()\n", 1),
		"skew.go": skewSource,
	} {
		replace[filepath.Join(pkg, name)] = filepath.Join(dir, name)
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			return "", err
		}
	}
	overlay, program := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "client")
	text, err := json.Marshal(map[string]map[string]string{"Replace": replace})
	if err := errors.Join(err, os.WriteFile(overlay, text, 0o600)); err != nil {
		return "", err
	}
	build := exec.Command(filepath.Join(root, "bin", "go"), "build", "-buildvcs=false", "-overlay", overlay, "-o", program, "./client")
	build.Dir = from
	build.Env = append(os.Environ(), "GOROOT="+root, "GOTOOLCHAIN=local", "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the client: %w\n%s", err, out)
	}
	return program, nil
}

// todaysNetwork is an overlay that makes the faults of a released client as this checkout makes them.
func todaysNetwork(from string) (map[string]string, error) {
	const faultnet = "../../internal/faultnet"
	ours, err1 := filepath.Abs(faultnet)
	theirs, err2 := filepath.Abs(filepath.Join(from, faultnet))
	files, err3 := os.ReadDir(ours)
	replace := map[string]string{}
	for _, file := range files {
		replace[filepath.Join(theirs, file.Name())] = filepath.Join(ours, file.Name())
	}
	return replace, errors.Join(err1, err2, err3)
}
