package runner

import (
	"cmp"
	"context"
	"errors"

	"github.com/google/uuid"

	"github.com/tenure/tenure/runner/internal/control"
	"github.com/tenure/tenure/runner/internal/payload"
	"github.com/tenure/tenure/runner/internal/store"
)

// WithSignal makes [Job.Start] send a signal, and start the run only if it must. It needs [WithID].
//
//   - If the run with the id is unfinished it gets the signal, whatever its input.
//   - If there is none, one starts with the signal waiting.
//   - If it has succeeded or was cancelled, a new generation with the new input takes its place. That
//     also gets the signals which a run that succeeded had left unread.
//   - If it has failed, Start returns [ErrEnded], so that the run can still be retried.
//
// Concurrent callers lose no signal. Each call sends one, so only with [WithSignalKey] is it safe to
// repeat. In a transaction, the signal is sent if and when that commits.
func WithSignal[T any](sig Signal[T], v T, opts ...SignalOption) StartOption {
	return func(c *startConfig) {
		c.signals = append(c.signals, func(codec Codec, run *store.Run) error {
			key, err := signalKey("signal name", string(sig), opts)
			if err != nil {
				return err
			}
			s := store.Signal{ID: uuid.NewString(), Name: string(sig), At: run.CreatedAt, Version: 1}
			s.Value, err = pack(codec, "the signal", v, maxValue)
			run.Inbox, run.SignalKeys, run.Version = []store.Signal{s}, []string{cmp.Or(key, s.ID)}, s.Version
			return err
		})
	}
}

// addSignal puts the signal of WithSignal, if any, into a new run.
func (c *startConfig) addSignal(codec Codec, run *store.Run) error {
	switch {
	case len(c.signals) == 0:
		return nil
	case len(c.signals) > 1:
		return store.Invalid("WithSignal is given %d times, and a start takes one signal", len(c.signals))
	case c.id == nil:
		return store.Invalid("WithSignal needs WithID")
	}
	return c.signals[0](codec, run)
}

// standIn lets old, which has a new run's id, stand for it, or says why it cannot. old may be nil.
func (r *Runner) standIn(ctx context.Context, old, fresh *store.Run) error {
	if old == nil {
		return nil
	}
	if len(fresh.Inbox) > 0 {
		err := r.env.Runs.SignalExisting(ctx, fresh, old, func() (*store.Run, error) {
			results, _, err := r.insert(ctx, []*store.Run{fresh})
			if err != nil {
				return nil, err
			}
			return results[0].Existing, nil
		})
		if errors.Is(err, control.ErrOtherJob) {
			return ErrIDConflict
		}
		return err
	}
	if old.Job != fresh.Job {
		return ErrIDConflict
	}
	if same, err := payload.Same(r.env.Codec, cmp.Or(old.FirstInput, old.Input), fresh.Input); same || err != nil {
		return err
	}
	return ErrIDConflict
}
