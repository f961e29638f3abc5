package runner

import (
	"context"
	"errors"
	"fmt"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/replay"
	"github.com/tenure/tenure/runner/internal/store"
)

// ErrRefused means that the handler of an [Update] has answered with an error, which is wrapped too,
// as a [*Failure]. The job and the sender both get it.
var ErrRefused = errors.New("refused")

// An Update is the name of requests of type In that are sent to runs, and answered with an Out.
// Declare it once for both sides:
//
//	const add = runner.Update[Item, Cart]("add")
type Update[In, Out any] string

// Send stores a request in the run's inbox, and waits for the answer. It returns [ErrRefused] for the
// handler's error, and [ErrEnded] if the run has ended without answering.
//
// When ctx ends the request stays, and may yet be handled. With [WithSignalKey] it is safe to send
// again: the run takes one request for the key, and every send gets that one's answer.
func (u Update[In, Out]) Send(ctx context.Context, r *Runner, runID string, in In, opts ...SignalOption) (Out, error) {
	out, err := u.send(ctx, r, runID, in, opts)
	if err != nil {
		err = fmt.Errorf("send update %.140q to run %.300q: %w", string(u), runID, err)
	}
	return out, err
}

func (u Update[In, Out]) send(ctx context.Context, r *Runner, id string, in In, opts []SignalOption) (none Out, _ error) {
	key, err := signalKey("update name", string(u), opts)
	if err != nil {
		return none, err
	}
	value, err := pack(r.env.Codec, "the request", in, maxValue)
	if err == nil {
		err = r.backend.Clock.Refresh(ctx)
	}
	if err != nil {
		return none, err
	}
	ticket, err := r.env.Runs.Request(ctx, id, string(u), value, key)
	if err != nil {
		return none, err
	}
	var answer store.Step
	err = r.backend.Poll(ctx, id, func(ctx context.Context) (_ bool, err error) {
		answer, err = r.env.Runs.Answer(ctx, id, ticket)
		return answer.Ended(), err
	})
	switch {
	case err != nil:
		return none, err
	case answer.Failure != nil:
		return none, fmt.Errorf("%w: %w", ErrRefused, fromFailure(answer.Failure))
	}
	return unpack[Out](r.env.Codec, "the answer", answer.Output)
}

// Handle takes the oldest such request from the run's inbox, and parks the run until there is one. It
// then executes fn as a [Step] of that name, and the result is both its own and the sender's. Like any
// step, fn is not executed again in later attempts, so take the run's new state from the result.
//
// An error of fn refuses the request, and Handle returns [ErrRefused], after which a job usually goes
// on. fn is retried only with [WithStepRetry]. A request that does not decode as In is refused with
// [CodeInvalid]. Handle counts as two steps.
func (u Update[In, Out]) Handle(ctx context.Context, name string, fn func(ctx context.Context, in In) (Out, error), opts ...StepOption) (none Out, _ error) {
	c, err := replay.Enter(ctx, name, store.KindUpdate)
	if err != nil {
		return none, err
	}
	if err = u.checkHandler(fn, opts); err != nil {
		err = c.Fail(failure.Invalid("%v", err))
	} else {
		err = c.Await(ctx, replay.Wait{Sources: []replay.Source{replay.Request(string(u))}, Awaits: store.Awaited(store.KindUpdate, string(u))})
	}
	if c.Leave(); err != nil {
		return none, err
	}
	return u.answer(ctx, c, fn, opts)
}

// Case is a case that wins when the run has such a request. [Select] then does what [Update.Handle]
// does, and stores the result in *into unless into is nil. After a refusal it returns the update's
// name and [ErrRefused].
func (u Update[In, Out]) Case(into *Out, fn func(ctx context.Context, in In) (Out, error), opts ...StepOption) Case {
	return Case{
		kind: store.KindUpdate, name: string(u), source: replay.Request(string(u)),
		check: func(*replay.Call) error { return u.checkHandler(fn, opts) },
		take:  func(ctx context.Context, c *replay.Call) error { return assign(into)(u.answer(ctx, c, fn, opts)) },
	}
}

func handlerConfig(opts []StepOption) stepConfig {
	config := stepConfig{retry: RetryPolicy{MaxAttempts: 1}}
	apply(&config, opts)
	return config
}

func (u Update[In, Out]) checkHandler(fn func(context.Context, In) (Out, error), opts []StepOption) error {
	if fn == nil {
		return store.Invalid("the handler of update %q is nil", string(u))
	}
	return errors.Join(failure.CheckName("update name", string(u), maxName), handlerConfig(opts).check())
}

// answer executes the handler for the request that the wait has taken.
func (u Update[In, Out]) answer(ctx context.Context, wait *replay.Call, fn func(context.Context, In) (Out, error), opts []StepOption) (none Out, _ error) {
	p := wait.Pass()
	c, err := replay.Answer(ctx, wait.Memo, newStep(p, handlerConfig(opts), func(ctx context.Context) (Out, error) {
		in, err := load[In](p, "the request", wait.Memo.Output)
		if err != nil {
			return none, err
		}
		return fn(ctx, in)
	}))
	if err != nil {
		return none, err
	}
	defer c.Leave()
	if f := c.Memo.Failure; f != nil {
		return none, fmt.Errorf("update %q: %w: %w", string(u), ErrRefused, fromFailure(f))
	}
	return resultOf[Out](c, "update")
}
