package runner

import (
	"context"
	"fmt"

	"github.com/tenure/tenure/runner/internal/failure"
)

// Cancel asks a run to stop, and does not wait for it. The context of a running attempt ends, no
// further step executes, the run's children are cancelled, and its compensations run. A run that
// completes its work all the same ends as succeeded. Cancel returns [ErrEnded] for a run that has
// ended in any other way than by cancellation.
//
// A run that has not begun ends without its job being called, and so has no compensations.
func (r *Runner) Cancel(ctx context.Context, id string, _ ...CancelOption) error {
	err := r.backend.Clock.Refresh(ctx)
	if err == nil {
		err = r.env.Runs.Cancel(ctx, id)
	}
	if err != nil {
		return fmt.Errorf("cancel run %.300q: %w", id, err)
	}
	return nil
}

type retryConfig struct{ from *string }

// firstStep returns the name that [FromStep] was given, or "" without that option.
func firstStep(opts []RetryOption) (string, error) {
	var c retryConfig
	if apply(&c, opts); c.from == nil {
		return "", nil
	}
	return *c.from, failure.CheckName("step name", *c.from, maxName)
}

// A RetryOption configures [Runner.Retry] and [Runner.RetryMany].
type RetryOption func(*retryConfig)

// FromStep makes a retry also forget the named step and all that began after it, so that they execute
// again, with the same [StepKey]. Sleeps start again, and waits need new signals.
//
// A child or a [Map] item among them is treated as in any retry if the job starts it with the same input
// as last time, so one that has succeeded keeps its result. With another input or job, a new child runs
// in its place, under a new id and so with new step keys. The earlier child is cancelled if it is
// unfinished, and is not undone if it has succeeded. Items are compared by their index, so an input
// that has moved to another index executes again.
func FromStep(name string) RetryOption { return func(c *retryConfig) { c.from = &name } }

// Retry gives a failed or cancelled run a new set of attempts. Finished steps keep their results.
// Every step, wait and child that failed is tried again, but not one whose failure the job had handled
// by going on to other steps. It returns [ErrInvalid] for a run in any other state, and for one whose
// compensations have begun, since its steps are undone.
//
// Each [StepKey] stays the same, so a service that remembers a refusal by its key refuses again.
func (r *Runner) Retry(ctx context.Context, id string, opts ...RetryOption) error {
	step, err := firstStep(opts)
	if err == nil {
		err = r.backend.Clock.Refresh(ctx)
	}
	if err == nil {
		err = r.env.Runs.RetryFrom(ctx, id, step)
	}
	if err != nil {
		return fmt.Errorf("retry run %.300q: %w", id, err)
	}
	return nil
}
