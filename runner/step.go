package runner

import (
	"context"
	"crypto/sha256"
	"errors"
	"time"

	"github.com/google/uuid"

	"github.com/tenure/tenure/runner/internal/store"
)

type stepConfig struct{ retry RetryPolicy }

// A StepOption configures a [Step].
type StepOption func(*stepConfig)

// WithStepRetry sets how a step is retried. The default is the zero [RetryPolicy].
func WithStepRetry(policy RetryPolicy) StepOption { return func(c *stepConfig) { c.retry = policy } }

// Step executes fn and stores its result under name. In later attempts of the run it returns the
// stored result without executing. fn executes at least once: again if the node dies before the
// result is stored. The value returned is always the one decoded from the stored JSON.
//
// If fn fails or panics it is retried, with the run parked during long delays. A failure that is
// [Permanent], or the last that the policy allows, is stored too, and Step returns an error that
// wraps a [*Failure], now and in later attempts.
//
// Steps may run in several goroutines, but not inside each other. A name may be used once in an
// attempt. Breaking either rule fails the run. Keep slow work inside steps: when one goroutine waits
// and no step has executed for a quarter of a second, the run parks, and the others wait with it.
func Step[T any](ctx context.Context, name string, fn func(ctx context.Context) (T, error), opts ...StepOption) (T, error) {
	var none T
	s, err := enter(ctx, name, kindStep)
	if err != nil {
		return none, err
	}
	defer s.leave()
	var c stepConfig
	for _, opt := range opts {
		opt(&c)
	}
	if err := c.retry.check(); err != nil {
		return none, s.fail(invalid("%v", err))
	}
	for !s.memo.Ended() {
		var unstorable error
		output, err := s.try(ctx, func(ctx context.Context) (output string, err error) {
			v, err := fn(ctx)
			if err == nil {
				output, unstorable = encode("its result", v, maxValue)
			}
			return output, err
		})
		switch {
		case unstorable != nil:
			// The step has had its effect, so the job must not be able to treat it as failed.
			err = s.fail(unstorable)
		case err == nil:
			s.memo.Attempts++
			s.memo.Output, s.memo.Failure, s.memo.Due = output, nil, time.Time{}
			err = s.finish()
		default:
			err = s.failed(ctx, err, c.retry)
		}
		if err != nil {
			return none, err
		}
	}
	return resultOf[T](s)
}

// An untriedError is why a step's function was not called.
type untriedError struct{ error }

// try waits out the delay after the last failure, and calls fn.
func (s *step) try(ctx context.Context, fn func(context.Context) (string, error)) (string, error) {
	err := s.check()
	if err == nil && !s.memo.Due.IsZero() {
		err = s.await(ctx, s.memo.Due, nil)
		if errors.Is(ctx.Err(), context.DeadlineExceeded) && s.ctx.Err() == nil && (s.tried || err != nil) {
			// The job has put a deadline around the step, and only a new pass can set another. That
			// pass makes a try in any case, or a deadline that stays past would park it for ever.
			err = s.park(s.memo.Due)
		}
	}
	if err != nil {
		return "", untriedError{err}
	}
	s.tried = true
	if sim := s.a.r.config.Simulation; sim != nil {
		if err := sim.Fault(s.memo.Name); err != nil {
			return "", err
		}
	}
	ctx, finish := s.a.r.telemetry.beginStep(context.WithValue(ctx, insideKey{}, s.memo.Name), s)
	output, err := protect(ctx, fn)
	finish(err)
	return output, err
}

// failed stores a failed try, and returns nil if it did.
func (s *step) failed(ctx context.Context, err error, policy RetryPolicy) error {
	if untried, ok := errors.AsType[untriedError](err); ok {
		return untried.error
	}
	// A step that was told to stop has not failed, and is tried afresh by the next attempt.
	if halted := s.check(); halted != nil {
		return halted
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return context.Cause(ctx)
	}
	s.memo.Attempts++
	s.memo.Failure = toFailure(err)
	s.memo.Failure.Step = s.memo.Name
	delay, retry := policy.after(s.memo.Attempts)
	if !retry || isFinal(err) {
		s.memo.Due = time.Time{}
		return s.finish()
	}
	s.memo.Due = store.Ceil(s.a.r.clock.Latest().Add(delay))
	s.a.r.log.Warn("step failed", "job", s.a.run.Job, "run", s.a.hold.ID, "step", s.memo.Name,
		"attempt", s.memo.Attempts, "error", s.memo.Failure.Message, "retry", s.memo.Due)
	return s.save()
}

// park parks the run until due, however soon that is, once no other step is executing.
func (s *step) park(due time.Time) error {
	s.a.mu.Lock()
	s.wake = store.Earliest(s.wake, due)
	s.a.mu.Unlock()
	return s.await(s.ctx, store.Never(), nil)
}

// StepKey returns an idempotency key for the step of that name: a UUID that is the same in every
// attempt of the run, and differs between steps, runs and namespaces. Send it to the service that
// the step calls, so that a step that executes twice has its effect once. It panics outside a run,
// where any key would be wrong.
func StepKey(ctx context.Context, name string) string {
	p, err := passOf(ctx)
	if err != nil {
		panic("runner.StepKey: " + err.Error())
	}
	const custom = 8 // the version of UUIDs that are made in an application's own way
	identity := p.a.r.config.Namespace + "\x00" + p.a.hold.ID + "\x00" + name
	return uuid.NewHash(sha256.New(), uuid.Nil, []byte(identity), custom).String()
}

// Sleep returns nil once d has passed since the run first came here. For more than a second it
// parks the run, which then takes no goroutine and no slot: Sleep returns [ErrHalted], and the job
// is called again when the time is up.
func Sleep(ctx context.Context, name string, d time.Duration) error {
	s, err := enter(ctx, name, kindSleep)
	if err != nil {
		return err
	}
	defer s.leave()
	if s.memo.Ended() {
		return nil
	}
	if err := s.setDue(s.a.r.clock.Latest().Add(d)); err != nil {
		return err
	}
	if err := s.await(ctx, s.memo.Due, nil); err != nil {
		return err
	}
	return s.finish()
}

// setDue stores when a wait ends, unless an earlier attempt has.
func (s *step) setDue(due time.Time) error {
	if !s.memo.Due.IsZero() {
		return nil
	}
	s.memo.Due = store.Ceil(due)
	return s.save()
}
