package replay

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/lifecycle"
	"github.com/tenure/tenure/runner/internal/store"
)

// A Step is a function to execute once, with retries.
type Step struct {
	Backoff lifecycle.Backoff
	Do      func(context.Context) error
	// Output is called after Do has succeeded.
	Output func() (string, error)
}

// Execute ends the memo with the step's result, or its last failure. It returns an error only if the
// pass has halted, or the step was given up.
func (c *Call) Execute(ctx context.Context, s Step) error {
	if c.Memo.GivenUp != "" {
		if err := c.replayGivenUp(ctx); err != nil {
			return err
		}
	}
	for tried := false; !c.Memo.Ended(); tried = true {
		if err := c.backOff(ctx, tried); err != nil {
			return err
		}
		var err error
		if failed := c.try(ctx, s.Do); failed != nil {
			err = c.failed(ctx, failure.Of(failed), s.Backoff)
		} else {
			err = c.succeeded(ctx, s.Output)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// backOff waits out the delay after the last failure.
func (c *Call) backOff(ctx context.Context, tried bool) error {
	if c.Memo.Due.IsZero() {
		return c.check()
	}
	err := c.blockOn(block{ctx: ctx, until: c.Memo.Due})
	switch {
	case err != nil && !errors.Is(err, errContextEnded):
		return err
	case errors.Is(ctx.Err(), context.DeadlineExceeded) && (tried || err != nil):
		// The job has put a deadline around the step, and only a new pass can set another. That pass
		// makes a try in any case, or a deadline that stays past would park it for ever.
		return c.blockOn(block{ctx: c.pass.ctx, until: c.Memo.Due, mode: parksAlways})
	case err != nil:
		return c.cancelled(ctx)
	}
	return nil
}

func (c *Call) try(ctx context.Context, do func(context.Context) error) error {
	protected := func(ctx context.Context) (err error) {
		defer func() {
			if v := recover(); v != nil {
				err = failure.Panic(v)
			}
		}()
		return do(ctx)
	}
	ctx = context.WithValue(ctx, insideKey{}, Try{Step: c.Memo.Name, Number: c.Memo.Attempts + 1})
	count := func(n int) {
		c.pass.mu.Lock()
		defer c.pass.mu.Unlock()
		c.pass.path.trying, c.pass.path.fresh = c.pass.path.trying+n, true
	}
	count(1)
	defer count(-1)
	if around := c.pass.env.Step; around != nil {
		return around(ctx, c.Memo.Name, protected)
	}
	return protected(ctx)
}

func (c *Call) succeeded(ctx context.Context, encode func() (string, error)) error {
	output, err := encode()
	if err != nil { // The step has had its effect, so the job must not be able to treat it as failed.
		return c.Fail(err)
	}
	c.Memo.Attempts++
	c.Memo.Output, c.Memo.Failure, c.Memo.Due = output, nil, time.Time{}
	return c.Finish(ctx)
}

// cancelled deals with a step that was told to stop. It has not failed. If that was the pass's doing,
// the next attempt tries it afresh.
func (c *Call) cancelled(ctx context.Context) error {
	if err := c.check(); err != nil {
		return err
	}
	return c.giveUp(ctx)
}

// failed stores a failed try, and returns nil if it did.
func (c *Call) failed(ctx context.Context, err *failure.Error, backoff lifecycle.Backoff) error {
	if c.check() != nil || errors.Is(ctx.Err(), context.Canceled) {
		return c.cancelled(ctx)
	}
	if !err.Snoozes() {
		c.Memo.Attempts++
	}
	c.Memo.Failure = err.Stored()
	c.Memo.Failure.Step = c.Memo.Name
	delay, again := backoff.After(c.Memo.Attempts, rand.Float64())
	if !again && !err.Snoozes() || err.Class == failure.Final {
		c.Memo.Due = time.Time{}
		return c.Finish(ctx)
	}
	now, lost := c.latest()
	if lost != nil {
		return lost
	}
	c.Memo.Due = store.Ceil(now.Add(cmp.Or(err.Delay.After, delay)))
	p := c.pass
	p.env.Log.Warn("step failed", "job", p.run.Job, "run", p.run.ID, "step", c.Memo.Name,
		"attempt", c.Memo.Attempts, "error", c.Memo.Failure.Message, "retry", c.Memo.Due)
	return c.save()
}
