package runner

import (
	"context"
	"fmt"

	"github.com/tenure/tenure/runner/internal/replay"
)

// Continue starts the run again under the same id, with next as its input and no stored steps. Use it
// for a process that never ends, so that its steps do not pile up. Each such start is called a
// generation. Continue returns [ErrHalted], which the job should return:
//
//	return Out{}, runner.Continue(ctx, next)
//
// The run keeps its unread signals and updates, its queries and a request to cancel. [Run.Result]
// waits for the last generation. The count of attempts and the run timeout start again, and every
// [StepKey] and child id is new. As when a run succeeds, its compensations are dropped and its
// children go on.
//
// Calling Continue inside a step, or while the run holds a [Lock], fails the run with [CodeInvalid].
func Continue[In any](ctx context.Context, next In) error {
	p, err := replay.From(ctx)
	if err != nil {
		return fmt.Errorf("continue: %w", err)
	}
	input, err := pack(p.Env().Codec, "the next input", next, maxValue)
	if err != nil {
		return p.Misuse(fmt.Errorf("continue: %w", err))
	}
	return p.Continue(ctx, input)
}

// Patched reports whether the run is to take a job's new path. It is false for a run that had stored
// steps beyond this place before the job called Patched here, and true for all others. The answer is
// stored as a step, and is the same for every call with the name until the run continues.
//
// Keep the old path until no run that got false is left, and the call until none that got true is.
func Patched(ctx context.Context, name string) (bool, error) {
	patched, err := replay.Patched(ctx, name)
	if err != nil {
		return false, fmt.Errorf("patch %.140q: %w", name, err)
	}
	return patched, nil
}
