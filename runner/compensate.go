package runner

import (
	"context"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/replay"
	"github.com/tenure/tenure/runner/internal/store"
)

// Compensate is a step that stores how to undo something: if the run fails for good or is
// cancelled, job is run with in. Compensations run one after another, the last one first, each as
// a child run with its job's retry policy. They do not depend on the run's own code, which may be
// what crashes. If one fails the rest still run, and the run ends with [CodeCompensationFailed].
//
// Call Compensate before the step that it undoes, since a step can have its effect and yet never
// be recorded. The job must therefore cope with there being nothing to undo, or nothing yet: a
// frozen node's request can arrive late. Put the step's [StepKey] into in, because the job's own
// keys are those of another run, and have the job void that key at the service.
//
// Only what was stored is undone: a run that is cancelled before its first attempt undoes nothing.
// A compensation's run can be cancelled and retried like any other, and counts as failed if it is
// cancelled.
func Compensate[In, Out any](ctx context.Context, name string, job *Job[In, Out], in In, opts ...ChildOption) error {
	c, err := replay.Enter(ctx, name, store.KindCompensation)
	if err != nil {
		return err
	}
	defer c.Leave()
	if c.Memo.Ended() {
		return nil
	}
	var config childConfig
	if apply(&config, opts); config.detached {
		return c.Fail(failure.Invalid("a compensation cannot be detached"))
	}
	if c.Memo.Input, err = encodeChild(ctx, c, job, in); err != nil {
		return err
	}
	c.Memo.Job = job.name
	return c.Finish(ctx)
}
