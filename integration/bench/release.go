package main

import (
	"bytes"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/tenure/tenure/internal/release"
)

// releaseProgram has our workloads and a main function for them. These files may use only
// each other, and what the first release has.
//
//go:embed figures.go trial.go locks.go runs.go release_main.go
var releaseProgram embed.FS

func (w runnerWork) onRelease(s settings) workload {
	return releaseRequest{Work: w, Workers: s.workers, Window: s.window}.measure()
}

func (c cycles) onRelease() workload { return releaseRequest{Cycles: &c}.measure() }

// measure does so in a process that is built against the first release.
func (r releaseRequest) measure() workload {
	return func(ctx context.Context, t *trial) (figures, error) {
		dir, err := os.MkdirTemp("", "tenure-bench-")
		if err != nil {
			return nil, err
		}
		t.onClose(func() { _ = os.RemoveAll(dir) })
		program, err := buildOnRelease(ctx, dir)
		if err != nil {
			return nil, err
		}
		r.Addrs = t.addrs
		request, err := json.Marshal(r)
		if err != nil {
			return nil, err
		}
		cmd := exec.CommandContext(ctx, program, string(request))
		cmd.Stderr, cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		out, err := cmd.Output()
		if err != nil {
			return nil, fmt.Errorf("the release: %w", err)
		}
		var f figures
		err = json.Unmarshal(out, &f)
		return f, err
	}
}

func buildOnRelease(ctx context.Context, dir string) (string, error) {
	files, err := releaseProgram.ReadDir(".")
	for _, file := range files {
		text, unread := releaseProgram.ReadFile(file.Name())
		text = bytes.TrimPrefix(text, []byte("//go:build ignore\n"))
		err = errors.Join(err, unread, os.WriteFile(filepath.Join(dir, file.Name()), text, 0o600))
	}
	if err != nil {
		return "", err
	}
	program := filepath.Join(dir, "release")
	err = release.BuildAgainst(ctx, release.First, dir, program)
	syscall.Sync() // or else the program is written out during the first fsyncs
	return program, err
}
