package runner

import (
	"context"
	"fmt"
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

// Retry gives a failed or cancelled run a new set of attempts. Finished steps keep their results.
// Every step, wait and child that failed is tried again, but not one whose failure the job had handled
// by going on to other steps. It returns [ErrInvalid] for a run in any other state, and for one whose
// compensations have begun, since its steps are undone.
//
// Each [StepKey] stays the same, so a service that remembers a refusal by its key refuses again.
func (r *Runner) Retry(ctx context.Context, id string, _ ...RetryOption) error {
	err := r.backend.Clock.Refresh(ctx)
	if err == nil {
		err = r.env.Runs.Retry(ctx, id)
	}
	if err != nil {
		return fmt.Errorf("retry run %.300q: %w", id, err)
	}
	return nil
}
