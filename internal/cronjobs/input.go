package cronjobs

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/tenure/tenure/runner"
)

// stdinOf gives a run's input as a command reads it. That of a tick is {}, and stands for none.
func stdinOf(input json.RawMessage) string {
	if text := string(input); text != "" && text != "{}" && text != "null" {
		return text + "\n"
	}
	return ""
}

// sharedInput reads the input that the replicas' runs of a node=all entry share.
func sharedInput(ctx context.Context, r *runner.Runner, t tick) (string, error) {
	if t.InputOf == "" {
		return "", nil
	}
	run, err := r.DescribeRun(ctx, t.InputOf)
	if err != nil {
		return "", fmt.Errorf("read the command's input: %w", err)
	}
	return stdinOf(run.Input), nil
}

// stdin prefers the entry's own, which may be a script that the command executes.
func (x *Executor) stdin(j Job, input string) string {
	if j.Stdin == "" {
		return input
	}
	if input != "" {
		x.Log.Warn("the run's input is not passed on, since the entry has its own after a %", "job", j.Name)
	}
	return j.Stdin
}
