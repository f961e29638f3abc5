package runner

import (
	"context"
	"fmt"
	"time"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/replay"
	"github.com/tenure/tenure/runner/internal/store"
)

// A Signal is the name of messages of type T that are sent to runs. Declare it once for both sides:
//
//	const approval = runner.Signal[Decision]("approval")
type Signal[T any] string

type signalConfig struct{ key *string }

// A SignalOption configures [Signal.Send], [Update.Send] and [WithSignal].
type SignalOption func(*signalConfig)

// WithSignalKey makes a send safe to repeat: a run takes only the first signal with the key.
func WithSignalKey(key string) SignalOption { return func(c *signalConfig) { c.key = &key } }

// Send stores v in the run's inbox, where it stays until the run waits for it. It returns [ErrEnded]
// if the run has ended. An inbox holds up to 1,000 signals; those that a run never waits for end with it.
func (sig Signal[T]) Send(ctx context.Context, r *Runner, runID string, v T, opts ...SignalOption) error {
	value, err := pack(r.env.Codec, "the value", v, maxValue)
	if err == nil {
		err = r.signal(ctx, runID, string(sig), value, opts)
	}
	if err != nil {
		return fmt.Errorf("send signal %.140q to run %.300q: %w", string(sig), runID, err)
	}
	return nil
}

func (r *Runner) signal(ctx context.Context, id, name, value string, opts []SignalOption) error {
	key, err := signalKey("signal name", name, opts)
	if err == nil {
		err = r.backend.Clock.Refresh(ctx)
	}
	if err != nil {
		return err
	}
	return r.env.Runs.Signal(ctx, id, name, value, key)
}

// signalKey checks the name and the options of a message, and returns its key or "".
func signalKey(what, name string, opts []SignalOption) (string, error) {
	var c signalConfig
	apply(&c, opts)
	if err := failure.CheckName(what, name, maxName); err != nil || c.key == nil {
		return "", err
	}
	return *c.key, failure.CheckName("signal key", *c.key, maxID)
}

// Wait is a step that takes the oldest such signal from the run's inbox. If there is none it parks
// the run, as [Sleep] does. When the timeout has passed it returns an error with
// [CodeSignalTimeout]; a timeout of 0 waits for ever. A signal that was sent in time counts however
// late the run resumes. One that does not decode as T fails the run, with [CodeInvalid].
func (sig Signal[T]) Wait(ctx context.Context, name string, timeout time.Duration) (T, error) {
	var none T
	c, err := replay.Enter(ctx, name, store.KindSignal)
	if err != nil {
		return none, err
	}
	defer c.Leave()
	if err := failure.CheckName("signal name", string(sig), maxName); err != nil {
		return none, c.Fail(failure.Invalid("%v", err))
	}
	wait := replay.Wait{Sources: []replay.Source{replay.Signal(string(sig))}, Awaits: store.Awaited(store.KindSignal, string(sig))}
	if timeout != 0 {
		wait.Timer = &timeout
		wait.OnTimer.Failure = &store.Failure{Code: CodeSignalTimeout, Message: fmt.Sprintf("no signal %q came in time", string(sig)), Step: name}
	}
	if err := c.Await(ctx, wait); err != nil {
		return none, err
	}
	return resultOf[T](c, "step")
}
