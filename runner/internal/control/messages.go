package control

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/tenure/tenure/runner/internal/lifecycle"
	"github.com/tenure/tenure/runner/internal/store"
)

// Request puts a request for an update into a run's inbox, unless the run has had one with the key.
// It returns the ticket by which the answer is found.
func (r *Runs) Request(ctx context.Context, id, update, value, key string) (ticket string, _ error) {
	name := store.RequestName(update)
	if ticket = uuid.NewString(); key != "" {
		ticket = store.RequestName(store.KeyOf(update + "\x00" + key))
		key = ticket
	}
	return ticket, r.send(ctx, id, store.Signal{ID: ticket, Name: name, Value: value, At: r.Clock.Now()}, key)
}

// Answer returns the answer to a request, or a memo that has not ended if there is none yet.
func (r *Runs) Answer(ctx context.Context, id, ticket string) (store.Step, error) {
	run, err := r.Store.GetTicket(ctx, id, ticket)
	if err != nil {
		return store.Step{}, err
	}
	for _, memo := range run.Steps {
		if memo.Ended() && (memo.Kind == store.KindAnswer || memo.Kind == store.KindAnswered) {
			return memo, nil
		}
	}
	switch {
	case run.Ended() && len(run.Steps) > 0:
		err = fmt.Errorf("%w: it %s before the handler had finished", lifecycle.ErrEnded, run.State)
	case run.Ended() && len(run.Inbox) > 0:
		err = fmt.Errorf("%w: it %s before it took the request", lifecycle.ErrEnded, run.State)
	case len(run.Steps)+len(run.Inbox) == 0:
		err = fmt.Errorf("%w: the run no longer has the request or its answer", store.ErrNotFound)
	}
	return store.Step{}, err
}

// ErrOtherJob means that the run with an id is not of the job that was to be started.
var ErrOtherJob = errors.New("the run is of another job")

// SignalExisting deals with a new run that has a signal, and whose id old has. The signal goes to old,
// or, if that has ended, the new run takes its place. insert tries once more to store the new run, and
// returns the one that has its id.
func (r *Runs) SignalExisting(ctx context.Context, fresh, old *store.Run, insert func() (*store.Run, error)) (err error) {
	signal, key := fresh.Inbox[0], fresh.SignalKeys[0]
	m := store.Message{Signal: &signal, Start: fresh.Job}
	if signal.Version = 0; key != signal.ID { // Its own id only tells an insert that was sent twice.
		m.SignalKey = key
	}
	for refusals := 0; old != nil; {
		var done bool
		switch {
		case old.Job != fresh.Job:
			return ErrOtherJob
		case slices.Contains(old.SignalKeys, key):
			return nil
		case old.Ended():
			done, err = r.restart(ctx, old, fresh)
		case refusals == 2:
			return errFull()
		default:
			done, err = r.post(ctx, old.ID, m)
		}
		if done || err != nil {
			return err
		}
		was := old
		if old, err = insert(); err != nil {
			return err
		}
		if refusals++; old == nil || was.Ended() || old.Generation != was.Generation || old.Retries != was.Retries {
			refusals = 0
		}
	}
	return nil
}

func (r *Runs) restart(ctx context.Context, old, fresh *store.Run) (bool, error) {
	run, err := lifecycle.Restart(old, fresh)
	if err != nil {
		return false, err
	}
	if len(run.Inbox) > store.MaxInbox {
		return false, errFull()
	}
	// The old run is not retired: inside a transaction, that write would conflict with the next.
	if old.Queue != "" {
		if err := errors.Join(r.freeLocks(ctx, old), r.startHook(ctx, old)); err != nil {
			return false, err
		}
	}
	replaced, err := r.Store.Replace(ctx, old.Hold(), run)
	if replaced {
		r.Announce(ctx, run)
	}
	return replaced, err
}
