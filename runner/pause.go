package runner

import (
	"context"
	"fmt"
	"slices"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/node"
	"github.com/tenure/tenure/runner/internal/store"
)

// PauseJob stops all nodes from executing the job's runs until [Runner.ResumeJob], also across
// restarts. The note tells people why. Attempts that have begun go on, and new runs are still stored.
// A job can be paused before any node has defined it.
//
// The call takes a second, after which every node obeys. Nodes of the first release do not know
// pauses. If such a node has the job, PauseJob stores the pause and returns an error that names the
// node.
func (r *Runner) PauseJob(ctx context.Context, job, note string) error {
	if err := r.pauseJob(ctx, job, note); err != nil {
		return fmt.Errorf("pause job %.140q: %w", job, err)
	}
	return nil
}

func (r *Runner) pauseJob(ctx context.Context, job, note string) error {
	if err := failure.CheckName("job name", job, maxName); err != nil {
		return err
	}
	if err := r.backend.Clock.Refresh(ctx); err != nil {
		return err
	}
	pause := store.Pause{Job: job, Note: failure.Clip(note, failure.MaxMessage), Since: r.backend.Clock.Now()}
	if err := r.backend.Store.PauseJob(ctx, pause); err != nil || r.db == nil {
		return err
	}
	if !driver.Sleep(ctx, node.PauseDelay) {
		return context.Cause(ctx)
	}
	nodes, err := r.liveNodes(ctx)
	for _, n := range nodes {
		if n.Reads < store.Format2 && slices.Contains(n.Jobs, job) {
			return fmt.Errorf("the pause is stored, but node %s is too old to obey it; upgrade or stop that node", n.Name)
		}
	}
	return err
}

// ResumeJob ends a job's pause, if it has one. Nodes go on within a second.
func (r *Runner) ResumeJob(ctx context.Context, job string) error {
	err := failure.CheckName("job name", job, maxName)
	if err == nil {
		err = r.backend.Store.ResumeJob(ctx, job)
	}
	if err != nil {
		return fmt.Errorf("resume job %.140q: %w", job, err)
	}
	return nil
}
