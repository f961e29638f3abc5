package runner

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/tenure/tenure/runner/internal/store"
)

// A RunCount is how many runs a job has in a state.
type RunCount struct {
	Job   string `json:"job"`
	State State  `json:"state"`
	Runs  int    `json:"runs"`
}

// CountRuns counts the runs that the filter selects, in order of job and state. It reads every one
// of them. The filter has no Limit and no Cursor.
func (r *Runner) CountRuns(ctx context.Context, filter RunFilter) ([]RunCount, error) {
	var found []store.RunCount
	q, err := filter.wholeQuery()
	if err == nil {
		found, err = r.backend.Store.CountRuns(ctx, q)
	}
	if err != nil {
		return nil, fmt.Errorf("count runs: %w", err)
	}
	counts := make([]RunCount, len(found))
	for i, c := range found {
		counts[i] = RunCount{Job: c.Job, State: State(c.State), Runs: c.Runs}
	}
	return counts, nil
}

// A Backlog is the runs of a job that are due, and that no node has taken up.
type Backlog struct {
	Job  string `json:"job"`
	Runs int    `json:"runs"`
	// Age is how long the first of them has been due, by the database's clock.
	Age time.Duration `json:"ageNanos"`
}

// Backlogs returns one for each job that has any, in order of job. Runs that are not due, and those
// that have ended, cost it nothing.
func (r *Runner) Backlogs(ctx context.Context) ([]Backlog, error) {
	var found []store.Backlog
	err := r.backend.Clock.Refresh(ctx)
	now := r.backend.Clock.Now()
	if err == nil {
		found, err = r.backend.Store.Backlogs(ctx, now)
	}
	if err != nil {
		return nil, fmt.Errorf("read the backlogs: %w", err)
	}
	backlogs := make([]Backlog, len(found))
	for i, b := range found {
		backlogs[i] = Backlog{Job: b.Job, Runs: b.Runs, Age: now.Sub(b.Since)}
	}
	return backlogs, nil
}

// CancelMany cancels every unfinished run that the filter selects, as [Runner.Cancel] does, and
// returns how many. After an error the count is of those done so far, and it is safe to call again.
//
// It works in batches, oldest run first, and leaves out runs that are started after the call began. It
// returns [ErrInvalid] for a filter that is empty, or has a Limit or a Cursor.
func (r *Runner) CancelMany(ctx context.Context, filter RunFilter, _ ...CancelOption) (int, error) {
	return r.changeMany(ctx, "cancel", filter, r.env.Runs.CancelMany)
}

// RetryMany retries every failed or cancelled run that the filter selects, and returns how many. It
// leaves out the runs for which [Runner.Retry] would return [ErrInvalid] or [ErrOverlap]. In all else
// it is like [Runner.CancelMany].
func (r *Runner) RetryMany(ctx context.Context, filter RunFilter, opts ...RetryOption) (int, error) {
	step, err := firstStep(opts)
	if err != nil {
		return 0, fmt.Errorf("retry runs: %w", err)
	}
	return r.changeMany(ctx, "retry", filter, func(ctx context.Context, listing store.Listing, q store.RunQuery) (int, error) {
		return r.env.Runs.RetryMany(ctx, listing, q, step)
	})
}

func (r *Runner) changeMany(ctx context.Context, verb string, filter RunFilter, change func(context.Context, store.Listing, store.RunQuery) (int, error)) (changed int, _ error) {
	q, err := filter.wholeQuery()
	if err == nil && reflect.ValueOf(q).IsZero() {
		err = store.Invalid("the filter is empty, and would select every run; name a job or a state at least")
	}
	if err == nil {
		err = r.backend.Clock.Refresh(ctx)
	}
	if err == nil {
		changed, err = change(ctx, r.backend.Store, q)
	}
	if err != nil {
		return changed, fmt.Errorf("%s runs: %w", verb, err)
	}
	return changed, nil
}
