package runner

import (
	"context"
	"slices"

	"github.com/tenure/tenure/runner/internal/rate"
	"github.com/tenure/tenure/runner/internal/store"
)

// Blocked says why a run that is due has not begun.
type Blocked struct {
	Reason BlockReason `json:"reason"`
	// Limit is the one that is reached, with [BlockedByLimit].
	Limit Limit `json:"limit,omitzero"`
}

// A BlockReason is a kind of [Blocked].
type BlockReason string

// The reasons.
const (
	BlockedByPause  BlockReason = "paused"  // see Runner.PauseJob
	BlockedByNoNode BlockReason = "no_node" // no node that takes work has the job
	BlockedByLimit  BlockReason = "limit"
)

// String returns words such as "its job is paused".
func (b Blocked) String() string {
	switch b.Reason {
	case BlockedByPause:
		return "its job is paused"
	case BlockedByNoNode:
		return "no node has its job"
	default:
		return "its job is at the limit of " + b.Limit.String()
	}
}

// blocked returns nil for a run that is not due, or waits only for its turn.
func (r *Runner) blocked(ctx context.Context, run *store.Run) (*Blocked, error) {
	if run.Queue == "" || run.Queue == store.Held {
		return nil, nil
	}
	now, err := r.backend.Clock.Latest(ctx)
	postponed := run.Queue == store.Later && run.Turn != nil && run.Turn.Postponed
	if err != nil || run.Due.After(now) && !postponed {
		return nil, err
	}
	jobs, err := r.surveyJobs(ctx)
	job := jobs[run.Job]
	switch {
	case err != nil:
		return nil, err
	case job == nil:
		return &Blocked{Reason: BlockedByNoNode}, nil
	case job.Paused:
		return &Blocked{Reason: BlockedByPause}, nil
	}
	for _, limit := range job.Limits {
		if reached, err := r.reached(ctx, limit, run, jobs); err != nil {
			return nil, err
		} else if reached {
			return &Blocked{Reason: BlockedByLimit, Limit: limit}, nil
		}
	}
	return nil, nil
}

func (r *Runner) reached(ctx context.Context, limit Limit, run *store.Run, jobs map[string]*JobInfo) (bool, error) {
	db, stored := r.backend.Store, store.Limit(limit)
	switch {
	case limit.PerKey && run.Key == "":
		return false, nil
	case limit.Per > 0:
		windows, err := db.Windows(ctx, []string{stored.Window(run.Job, run.Key)})
		return err == nil && rate.Free(windows[0], stored, r.backend.Clock.Now()) == 0, err
	case limit.PerKey:
		holders, err := db.Holders(ctx, []string{run.Job}, []string{run.Key})
		return len(holders) >= limit.Max, err
	}
	search := store.Search{Queues: []store.Queue{store.Held}, By: store.Never(), Limit: limit.Max}
	for name, job := range jobs {
		if name == run.Job || limit.Shared != "" && slices.ContainsFunc(job.Limits, func(l Limit) bool { return l.Shared == limit.Shared && l.Per == 0 }) {
			search.Jobs = append(search.Jobs, name)
		}
	}
	held, err := db.Candidates(ctx, search)
	return len(held) == limit.Max, err
}
