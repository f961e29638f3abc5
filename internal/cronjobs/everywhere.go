package cronjobs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/runner"
)

// An entry with node=all is two kinds of job. Each replica that matches has a
// job of its own, which executes the command. The entry's own job starts a run
// of each of those, and waits for them, so that a tick is still one run to
// pause, cancel, follow and tell of.

func ownJob(entry, node string) string { return entry + "/" + node }

// A tick is what a command is told of the run of its schedule.
type tick struct {
	Time  time.Time `json:"tick,omitzero"`
	Token int64     `json:"token,omitempty"`
	// InputOf names the entry's own run, if that has an input. A copy might not fit beside the other fields.
	InputOf string `json:"inputOf,omitempty"`
}

// A spread is the progress of the entry's own run. Whoever resumes the run goes on from it.
type spread struct {
	Progress
	Tick     tick     `json:"input"`
	Replicas []string `json:"replicas"`
	// Ended is set with the verdict, so that a later attempt knows itself for a retry.
	Ended bool `json:"ended,omitempty"`
}

var errNoReplica = errors.New("no live replica matches the entry")

// everywhere runs the entry on every replica that has it.
func (x *Executor) everywhere(ctx context.Context, r *runner.Runner, j Job, hasInput bool) error {
	at, _ := runner.Current(ctx)
	s, err := runner.LastProgress[spread](ctx)
	retried := s.Ended
	if err == nil && len(s.Replicas) == 0 {
		if s.Tick = (tick{Time: at.Tick, Token: at.Token}); hasInput {
			s.Tick.InputOf = at.RunID
		}
		s.Replicas, err = replicasOf(ctx, r, j.Name)
		if j.placedOn(x.Labels) && !slices.Contains(s.Replicas, at.Node) {
			s.Replicas = append(s.Replicas, at.Node) // It may have started this instant.
		}
	}
	if err != nil {
		return err
	}
	if len(s.Replicas) == 0 {
		return runner.Permanent(errNoReplica)
	}
	for i := 0; retried && i < len(s.Replicas); i++ {
		_ = r.Retry(ctx, ownJob(at.RunID, s.Replicas[i])) // Those that succeeded refuse, and the wait tells of the rest.
	}
	s.Ended, s.Progress = false, Progress{}
	if err := runner.Heartbeat(ctx, s); err != nil {
		return err
	}

	g := &gathering{runner: r, entry: j.Name, run: at.RunID, spread: s, outcomes: map[string]string{}, ends: map[string]Progress{}}
	if !g.wait(ctx) && runner.Code(context.Cause(ctx)) == runner.CodeCancelled {
		// The run must not end, and so let the next begin, while its commands go on.
		stopping, cancel := context.WithTimeout(context.WithoutCancel(ctx), x.KillAfter+lastWrite)
		defer cancel()
		g.cancelled = true
		g.wait(stopping)
	}
	if len(g.outcomes) < len(s.Replicas) {
		return context.Cause(ctx)
	}
	for _, node := range s.Replicas {
		s.Output += fmt.Sprintf("%s: %s\n", ownJob(at.RunID, node), g.outcomes[node])
	}
	end := g.end()
	s.Ended, s.Progress = true, Progress{ExitCode: end.ExitCode, Signal: end.Signal, Output: fit(s.Output)}
	switch err := runner.Heartbeat(ctx, s); {
	case err != nil:
		return err
	case len(g.failed) > 0:
		return runner.Permanent(fmt.Errorf("it failed on %s", strings.Join(g.failed, ", ")))
	case g.succeeded == 0:
		return runner.Permanent(errNoReplica)
	}
	return nil
}

// replicasOf returns the replicas that take runs of the entry.
func replicasOf(ctx context.Context, r *runner.Runner, entry string) ([]string, error) {
	nodes, err := r.Nodes(ctx)
	var names []string
	for _, node := range nodes {
		if !node.Draining && slices.Contains(node.Jobs, ownJob(entry, node.Name)) {
			names = append(names, node.Name)
		}
	}
	return slices.Compact(names), err
}

// A gathering waits for the replicas' runs of one tick.
type gathering struct {
	runner     *runner.Runner
	entry, run string
	spread     spread
	cancelled  bool

	// These are by replica.
	outcomes map[string]string
	ends     map[string]Progress

	failed    []string
	succeeded int
}

// end is how the entry's command counts as having ended: as on the first replica, by name, where it
// failed with an exit code, or else with 0 if it failed nowhere.
func (g *gathering) end() Progress {
	slices.Sort(g.failed)
	for _, name := range g.failed {
		if end := g.ends[name]; end.ExitCode != nil && *end.ExitCode != 0 {
			return end
		}
	}
	if len(g.failed) == 0 && g.succeeded > 0 {
		return Progress{ExitCode: new(0)}
	}
	return Progress{}
}

// wait reports whether every replica's run has ended before ctx did.
func (g *gathering) wait(ctx context.Context) bool {
	for pauses := 3; ; pauses++ {
		// MongoDB's errors pass, or else the attempt's lease ends.
		nodes, err := g.runner.Nodes(ctx)
		for _, name := range g.spread.Replicas {
			if g.outcomes[name] == "" && err == nil {
				err = g.check(ctx, name, nodes)
			}
		}
		if len(g.outcomes) == len(g.spread.Replicas) {
			return true
		}
		if !driver.Sleep(ctx, driver.Backoff(pauses, 2*time.Second)) {
			return false
		}
	}
}

// check starts a replica's run if need be, and notes its outcome once it has one.
func (g *gathering) check(ctx context.Context, name string, nodes []runner.NodeInfo) error {
	id, job := ownJob(g.run, name), ownJob(g.entry, name)
	run, err := g.runner.DescribeRun(ctx, id)
	switch {
	case errors.Is(err, runner.ErrNotFound) && g.cancelled:
		g.outcomes[name] = "not begun"
		return nil
	case errors.Is(err, runner.ErrNotFound):
		_, err = runner.Remote[tick, struct{}](g.runner, job).Start(ctx, g.spread.Tick, runner.WithID(id))
		if errors.Is(err, runner.ErrInvalid) { // such as an id that has become too long
			g.outcomes[name], g.failed = fmt.Sprintf("not begun: %v", err), append(g.failed, name)
			return nil
		}
		return err
	case err != nil:
		return err
	}
	// A replica that drains, or has reloaded without the entry, still finishes what it has begun.
	able := slices.ContainsFunc(nodes, func(n runner.NodeInfo) bool {
		return n.Name == name && (run.State == runner.StateRunning || !n.Draining && slices.Contains(n.Jobs, job))
	})
	// This replica may be so new that its notice is not stored yet.
	able = able || name == g.runner.Node() && !slices.ContainsFunc(nodes, func(n runner.NodeInfo) bool { return n.Name == name && len(n.Jobs) > 0 })
	if run.EndedAt.IsZero() && (g.cancelled || !able) {
		if err := g.runner.Cancel(ctx, id); err != nil {
			return err
		}
	}
	switch {
	case run.State == runner.StateSucceeded:
		g.outcomes[name], g.succeeded = "succeeded", g.succeeded+1
	case run.Failure != nil:
		g.outcomes[name], g.failed = fmt.Sprintf("%s (%s)", run.State, run.Failure.Message), append(g.failed, name)
		if n := len(run.History); n > 0 {
			g.ends[name], _ = ParseProgress(run.History[n-1].Progress)
		}
	case able:
	case run.StartedAt.IsZero():
		g.outcomes[name] = "not begun: the replica has left"
	default:
		g.outcomes[name], g.failed = "lost: the replica has left", append(g.failed, name)
	}
	return nil
}
