package runner

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/lifecycle"
	"github.com/tenure/tenure/runner/internal/replay"
	"github.com/tenure/tenure/runner/internal/store"
)

type stepConfig struct {
	retry   RetryPolicy
	timeout time.Duration
}

// A StepOption configures a [Step].
type StepOption func(*stepConfig)

// WithStepRetry sets how a step is retried. The default is the zero [RetryPolicy].
func WithStepRetry(policy RetryPolicy) StepOption { return func(c *stepConfig) { c.retry = policy } }

// WithStepTimeout ends the context of each try of a step after d. An error that the try then returns
// has [CodeTimeout], and is retried like any other. A try that ignores its context is waited for.
func WithStepTimeout(d time.Duration) StepOption { return func(c *stepConfig) { c.timeout = d } }

// Step executes fn and stores its result under name. In later attempts of the run it returns the
// stored result without executing. fn executes at least once: again if the node dies before the
// result is stored. The value returned is always the one decoded from the stored JSON.
//
// If fn fails or panics it is retried, with the run parked during long delays. A failure that is
// [Permanent], or the last that the policy allows, is stored too, and Step returns an error that
// wraps a [*Failure], now and in later attempts.
//
// Steps may run in several goroutines, but not inside each other. A name may be used once in an
// attempt. Breaking either rule fails the run. A step that fails because the job has cancelled ctx is
// given up, as a wait is.
func Step[T any](ctx context.Context, name string, fn func(ctx context.Context) (T, error), opts ...StepOption) (T, error) {
	var none T
	c, err := replay.Enter(ctx, name, store.KindStep)
	if err != nil {
		return none, err
	}
	defer c.Leave()
	var config stepConfig
	apply(&config, opts)
	if err := config.check(); err != nil {
		return none, c.Fail(failure.Invalid("%v", err))
	}
	if err := c.Execute(ctx, newStep(c.Pass(), config, fn)); err != nil {
		return none, err
	}
	return resultOf[T](c, "step")
}

func (c stepConfig) check() error {
	if c.timeout < 0 {
		return store.Invalid("a timeout must not be negative")
	}
	return lifecycle.Backoff(c.retry).Check()
}

func newStep[T any](p *replay.Pass, config stepConfig, fn func(context.Context) (T, error)) replay.Step {
	var v T
	return replay.Step{
		Backoff: lifecycle.Backoff(config.retry),
		Do: func(ctx context.Context) (err error) {
			v, err = within(ctx, config.timeout, fn)
			return classify(err)
		},
		Output: func() (string, error) { return pack(p.Env().Codec, "its result", v, maxValue) },
	}
}

// within gives fn a context that ends after d, unless that is 0.
func within[T any](ctx context.Context, d time.Duration, fn func(context.Context) (T, error)) (T, error) {
	if d == 0 {
		return fn(ctx)
	}
	timedOut := failure.New(failure.Retryable, CodeTimeout, "timed out after %v", d)
	ctx, cancel := context.WithTimeoutCause(ctx, d, timedOut)
	defer cancel()
	v, err := fn(ctx)
	if err != nil && errors.Is(context.Cause(ctx), timedOut) && !errors.Is(err, timedOut) {
		err = fmt.Errorf("%w: %w", timedOut, err)
	}
	return v, err
}

// resultOf gives what a finished memo stands for.
func resultOf[T any](c *replay.Call, noun string) (T, error) {
	if c.Memo.Failure != nil {
		var none T
		return none, fmt.Errorf("%s %q: %w", noun, c.Memo.Name, fromFailure(c.Memo.Failure))
	}
	v, err := load[T](c.Pass(), "its stored result", c.Memo.Output)
	if err != nil {
		err = c.Fail(err)
	}
	return v, err
}

// StepKey returns an idempotency key for the step of that name: a UUID that is the same in every
// attempt of the run, and differs between steps, generations, runs and namespaces. Send it to the
// service that the step calls, so that a step that executes twice has its effect once. It panics outside a run,
// where any key would be wrong.
func StepKey(ctx context.Context, name string) string {
	p, err := replay.From(ctx)
	if err != nil {
		panic("runner.StepKey: " + err.Error())
	}
	const custom = 8 // the version of UUIDs that are made in an application's own way
	identity := p.Env().Namespace + "\x00" + p.Lease().Hold.ID + "\x00" + name
	p.View(func(run *store.Run) {
		if run.Generation > 0 {
			identity += fmt.Sprint("\x00", run.Generation)
		}
	})
	return uuid.NewHash(sha256.New(), uuid.Nil, []byte(identity), custom).String()
}

// Sleep returns nil once d has passed since the run first came here. For more than a second it
// parks the run, which then takes no goroutine and no slot: Sleep returns [ErrHalted], and the job
// is called again when the time is up.
//
// Like every wait, it returns early if ctx ends, and then does so in every later attempt too. A
// deadline of ctx counts from when the run first came here, and wakes the parked run.
func Sleep(ctx context.Context, name string, d time.Duration) error {
	c, err := replay.Enter(ctx, name, store.KindSleep)
	if err != nil {
		return err
	}
	defer c.Leave()
	return c.Await(ctx, replay.Wait{Timer: &d})
}
