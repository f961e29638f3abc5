// Package control does to runs what needs no claim on them: it signals, cancels and retries them,
// and passes children's outcomes to their parents.
package control

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/lease"
	"github.com/tenure/tenure/runner/internal/lifecycle"
	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/wake"
)

// Runs is the runs of one namespace. Every write is published on the bus.
type Runs struct {
	Store     store.Runs
	Clock     store.Clock
	Bus       *wake.Bus
	TTL       lease.TTL
	Retention time.Duration
	// OnEnd, if not nil, is called for each run that this process ends.
	OnEnd func(context.Context, *store.Run)
	// Exclusive, if not nil, reports whether a schedule forbids overlap now. A run of its that is
	// retried then takes the slot, even if it began without.
	Exclusive func(ctx context.Context, schedule string) (bool, error)
	// Describe gives the input for the hook of a run that has ended.
	Describe func(*store.Run) (string, error)

	seq atomic.Int64
}

// NextSeq numbers this process's starts, for store.Turn.
func (r *Runs) NextSeq() int64 { return r.seq.Add(1) }

// Moment returns the moment of an event that happens now.
func (r *Runs) Moment(ctx context.Context) (lifecycle.Moment, error) {
	now := r.Clock.Now()
	latest, err := r.Clock.Latest(ctx)
	return lifecycle.Moment{Now: now, Latest: latest, TTL: r.TTL.Duration(), Retention: r.Retention, Random: rand.Float64()}, err
}

// apply makes the move that an event calls for now, in the store and in run. It reports false if the run
// has changed since it was read.
func (r *Runs) apply(ctx context.Context, run *store.Run, e lifecycle.Event) (_ bool, err error) {
	if e.Moment, err = r.Moment(ctx); err != nil {
		return false, err
	}
	move, err := lifecycle.Next(run, e)
	if err != nil {
		return false, err
	}
	moved, err := r.Store.Move(ctx, move)
	if moved {
		move.Apply(run)
	}
	return moved, err
}

// Announce tells this process of a run that has been stored, queued or ended.
func (r *Runs) Announce(ctx context.Context, run *store.Run) {
	if !run.Ended() {
		r.Bus.Publish(store.Event{ID: run.ID, Job: run.Job, Queue: run.Queue, Due: run.Due})
		return
	}
	if r.OnEnd != nil {
		r.OnEnd(ctx, run)
	}
	r.Bus.Publish(store.Event{ID: run.ID, Job: run.Job, Ended: true, SlotFreed: run.Origin != nil})
}

// Insert stores runs.
func (r *Runs) Insert(ctx context.Context, runs ...*store.Run) ([]store.Inserted, error) {
	results, err := r.Store.Insert(ctx, runs)
	for _, run := range runs { // also after an error, which may have come after the write
		r.Announce(ctx, run)
	}
	return results, err
}

func (r *Runs) post(ctx context.Context, id string, m store.Message) (bool, error) {
	m.At = r.Clock.Now()
	posted, err := r.Store.Post(ctx, id, m)
	if posted {
		r.Bus.Publish(store.Event{ID: id, Due: m.At, Posted: true})
	}
	return posted, err
}

// Signal puts a value into a run's inbox, unless the run has had one with the key.
func (r *Runs) Signal(ctx context.Context, id, name, value, key string) error {
	return r.send(ctx, id, store.Signal{ID: uuid.NewString(), Name: name, Value: value, At: r.Clock.Now()}, key)
}

func (r *Runs) send(ctx context.Context, id string, s store.Signal, key string) error {
	m := store.Message{SignalKey: key, Signal: &s}
	// The reason for a refusal may be gone by the time it is looked for: the run was only just
	// started, say. So only a second refusal without a reason means that the run is full.
	for range 2 {
		if posted, err := r.post(ctx, id, m); posted || err != nil {
			return err
		}
		switch run, err := r.Store.Get(ctx, id); {
		case err != nil:
			return err
		case slices.Contains(run.SignalKeys, key):
			return nil
		case run.Ended():
			return fmt.Errorf("%w: it %s", lifecycle.ErrEnded, run.State)
		}
	}
	return errFull()
}

func errFull() error {
	return failure.TooLarge("the run is full: it takes no signal once it holds %d unread ones or %d bytes", store.MaxInbox, store.MaxPostedBytes)
}

// Cancel ends a run, or asks it to stop if there is something to stop or to undo.
func (r *Runs) Cancel(ctx context.Context, id string) error {
	for {
		run, err := r.Store.Get(ctx, id)
		if err != nil || run.State == store.Cancelled {
			return err
		}
		if done, err := r.cancel(ctx, run); done || err != nil {
			return err
		}
	}
}

// cancel is Cancel for a run that has been read, and reports false if it has changed since.
func (r *Runs) cancel(ctx context.Context, run *store.Run) (bool, error) {
	done, err := r.apply(ctx, run, lifecycle.Event{Kind: lifecycle.Cancelled})
	switch {
	case errors.Is(err, lifecycle.ErrMustAsk):
		return r.post(ctx, run.ID, store.Message{Cancel: true})
	case done:
		r.Announce(ctx, run)
		_ = r.Report(ctx, run) // Failing that, a node does when the run's lease lapses.
	}
	return done, err
}

// Retry gives a failed or cancelled run a new set of attempts.
func (r *Runs) Retry(ctx context.Context, id string) error { return r.RetryFrom(ctx, id, "") }

// RetryFrom is Retry that also forgets the named step and all later ones, if step is not empty.
func (r *Runs) RetryFrom(ctx context.Context, id, step string) error {
	for {
		run, err := r.Store.Get(ctx, id)
		if err != nil {
			return err
		}
		if done, err := r.reopen(ctx, run, run.ParentRetries, step); done || err != nil {
			return err
		}
	}
}

// Reopen is Retry for a run that has been read, and reports false if it has changed since.
func (r *Runs) Reopen(ctx context.Context, run *store.Run, parentRetries int) (bool, error) {
	return r.reopen(ctx, run, parentRetries, "")
}

func (r *Runs) reopen(ctx context.Context, run *store.Run, parentRetries int, step string) (bool, error) {
	if o := run.Origin; o != nil && !o.Exclusive && r.Exclusive != nil {
		origin := *o
		var err error
		if origin.Exclusive, err = r.Exclusive(ctx, o.Schedule); err != nil {
			return false, err
		}
		run.Origin = &origin
	}
	done, err := r.apply(ctx, run, lifecycle.Event{Kind: lifecycle.Retried, ParentRetries: parentRetries, FromStep: step})
	if errors.Is(err, lifecycle.ErrMustReport) {
		return false, r.Report(ctx, run)
	}
	if errors.Is(err, store.ErrOverlap) && run.Unique != "" {
		err = keyTakenError(run.Unique)
	}
	if done {
		r.Announce(ctx, run)
	}
	return done, err
}

// A keyTakenError is store.ErrOverlap for a run with this unique key.
type keyTakenError string

func (keyTakenError) Unwrap() error { return store.ErrOverlap }
func (key keyTakenError) Error() string {
	return fmt.Sprintf("another run with the unique key %q is unfinished", string(key))
}

// Report does the duties of a run that has ended, and then retires it: it frees the run's locks,
// starts its hook, and writes its outcome into its parent. It is safe to repeat.
func (r *Runs) Report(ctx context.Context, run *store.Run) (err error) {
	if run.Queue != "" {
		err = errors.Join(r.freeLocks(ctx, run), r.startHook(ctx, run))
	}
	if err == nil {
		err = r.tellParent(ctx, run)
	}
	if err == nil && (run.Queue != "" || run.Relay) {
		_, err = r.apply(ctx, run, lifecycle.Event{Kind: lifecycle.Reported})
	}
	return err
}

// startHook gives each end of a run a hook with an id of its own.
func (r *Runs) startHook(ctx context.Context, run *store.Run) error {
	if run.OnEnd == "" {
		return nil
	}
	input, err := r.Describe(run)
	if err != nil {
		return err
	}
	id := fmt.Sprintf("%s/end~%s.%d.%d", run.ID, strconv.FormatInt(run.CreatedAt.UnixMilli(), 36), run.Generation, run.Retries)
	hook := store.NewRun(id, run.OnEnd, input, r.Clock.Now())
	hook.Trace, hook.Carried = run.Trace, run.Carried
	hook.SetOrder(run.Priority, run.Key, r.NextSeq())
	hook.Format = hook.OldestFormat()
	_, err = r.Insert(ctx, hook)
	return err
}

// tellParent writes a child's outcome into its parent. The first report stands.
func (r *Runs) tellParent(ctx context.Context, child *store.Run) error {
	if child.Parent == nil {
		return nil
	}
	const maxReported = 1 << 10
	result := store.Step{Name: child.Parent.Name, Kind: store.KindResult, StartedAt: child.CreatedAt, EndedAt: r.Clock.Now(), Output: child.Output}
	if f := child.Failure; f != nil {
		result.Failure = &store.Failure{Code: f.Code, Message: failure.Clip(f.Message, maxReported), Step: result.Name}
	}
	report := func() (bool, error) {
		return r.post(ctx, child.Parent.ID, store.Message{Report: &store.Report{Child: child, Result: result}})
	}
	posted, err := report()
	if !posted && err == nil && result.Output != "" {
		// The parent has ended, knows already, or is full. Only a full one takes a success without
		// its value.
		result.Output = ""
		_, err = report()
	}
	return err
}
