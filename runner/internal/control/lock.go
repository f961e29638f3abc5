package control

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/tenure/tenure/runner/internal/store"
)

// A run stores its ticket in a memo before it joins a queue, and stores that it is done with the
// ticket before it leaves. So the run has the truth, and whoever changes a queue then sees to its
// head. All of this is safe to repeat, and to do late.

// JoinLock queues a ticket, and reports false if the queue is full.
func (r *Runs) JoinLock(ctx context.Context, key string, t store.LockTicket) (bool, error) {
	joined, err := r.Store.JoinLock(ctx, key, t)
	if err != nil {
		return false, err
	}
	return joined, r.grant(ctx, key)
}

// LeaveLock takes a lock's ticket out of its queue.
func (r *Runs) LeaveLock(ctx context.Context, lock store.Step) error {
	if err := r.Store.LeaveLock(ctx, lock.Lock, lock.Ticket); err != nil {
		return err
	}
	return r.grant(ctx, lock.Lock)
}

func (r *Runs) freeLocks(ctx context.Context, run *store.Run) error {
	for _, lock := range run.OpenLocks() {
		if err := r.LeaveLock(ctx, lock); err != nil {
			return err
		}
	}
	return nil
}

// grant gives the lock to the first in its queue, unless that has it. It drops the tickets in the way
// whose runs no longer want them.
func (r *Runs) grant(ctx context.Context, key string) error {
	for {
		queue, err := r.Store.LockQueue(ctx, key, 1)
		if err != nil || len(queue) == 0 {
			return err
		}
		first := queue[0]
		run, err := r.Store.GetTicket(ctx, first.Run, first.ID)
		switch {
		case err != nil && !errors.Is(err, store.ErrNotFound):
			return err
		case void(first, run, r.Clock.Now()):
			if err := r.Store.LeaveLock(ctx, key, first.ID); err != nil {
				return err
			}
			continue
		case run != nil && run.Steps[store.ResultKey(first.ID)].Ended():
			return nil
		}
		// The token is taken after the ticket was seen to be first, and so after any that was used before.
		token, err := r.Store.Tokens(ctx, 1)
		if err != nil {
			return err
		}
		result := store.Step{Name: first.Step, Kind: store.KindResult, Ticket: first.ID, EndedAt: r.Clock.Now(), Output: strconv.FormatInt(token, 10)}
		// A run that refuses it has the grant already, or is done with the ticket and will leave.
		_, err = r.post(ctx, first.Run, store.Message{Grant: &store.Grant{Key: store.KeyOf(first.Step), Result: result}})
		return err
	}
}

// void reports whether a ticket's run, which is nil if it was not found, is done with it. A read from
// before the ticket, as after a failover, shows nothing.
func void(t store.LockTicket, run *store.Run, now time.Time) bool {
	const shortestRetention = time.Minute
	switch {
	case run == nil:
		return now.Sub(t.Born) >= shortestRetention
	case !run.CreatedAt.Equal(t.Born):
		return run.CreatedAt.After(t.Born)
	case run.Claims < t.Claims:
		return false
	case run.Steps[store.ResultKey(t.ID)].Aborted:
		return true
	}
	if memo, stored := run.Steps[store.KeyOf(t.Step)]; stored {
		return !run.WantsLock(memo)
	}
	return run.Claims > t.Claims || run.State != store.Running
}
