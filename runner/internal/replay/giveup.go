package replay

import (
	"context"
	"errors"
	"time"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/store"
)

// giveUp stores that the call's context was cancelled, and returns the error for the job.
func (c *Call) giveUp(ctx context.Context) error {
	cause := context.Cause(ctx)
	c.markGivenUp(store.ByCancel, c.clock().Now())
	if err := c.save(); err != nil {
		return err
	}
	return c.givenUpWith(cause)
}

func (c *Call) markGivenUp(how store.GivenUp, now time.Time) {
	c.Memo.GivenUp, c.Memo.EndedAt = how, now
	c.Memo.Failure = &store.Failure{Code: failure.CodeCancelled, Message: "given up: its context was cancelled", Step: c.Memo.Name}
	if how == store.ByDeadline {
		c.Memo.Failure.Code, c.Memo.Failure.Message = failure.CodeTimeout, "given up: its context's deadline passed"
	}
}

func (c *Call) givenUpWith(cause error) error {
	c.pass.mu.Lock()
	defer c.pass.mu.Unlock()
	c.pass.path.giveUp(c.key, cause)
	return cause
}

// replayGivenUp returns the error of a call that an earlier pass gave up. It does not hurry, or the
// error could overtake the winner of a race.
//
// If the job never cancels the context this time, the run would hang. Then the call goes on with its
// work, and this returns nil, unless the run has stored later steps that may rest on the error.
func (c *Call) replayGivenUp(ctx context.Context) error {
	b := block{ctx: ctx, until: store.Never(), mode: endsBeforeParking}
	if c.Memo.GivenUp == store.ByDeadline {
		if !c.pass.OnOwnGoroutine() {
			if err := c.blockOn(b); err != nil && !errors.Is(err, errContextEnded) {
				return err
			}
		}
		return context.DeadlineExceeded
	}
	reliedOn := c.pass.path.storedSeq > c.Memo.LastSeq
	if reliedOn {
		b.mode = endsBeforeHanging
	}
	switch err := c.blockOn(b); {
	case errors.Is(err, errContextEnded):
		return c.givenUpWith(context.Cause(ctx))
	case err != nil:
		return err
	case reliedOn:
		return context.Canceled
	}
	c.Memo.GivenUp, c.Memo.LastSeq, c.Memo.EndedAt, c.Memo.Failure = "", 0, time.Time{}, nil
	_, err := c.saveIf(store.StepWrite{Reopen: true})
	return err
}
