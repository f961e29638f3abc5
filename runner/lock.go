package runner

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/replay"
	"github.com/tenure/tenure/runner/internal/store"
)

// Lock is a step that waits until the run holds key, which only one run of the namespace can do at a
// time. Runs get a key in the order in which they asked, and are parked while they wait. Lock returns
// a fence token that is higher than that of every earlier holder. The key is 1 to 256 bytes, and is
// compared exactly.
//
// The lock belongs to the run and not to a node. It has no TTL, and is held through sleeps, retries
// and the death of nodes. It is freed by [Unlock], or when the run ends, after its compensations. If a
// later attempt or a [Runner.Retry] has work left under a lock that was freed, Lock waits for the key
// again and returns a new token.
//
// A run that locks a key that it already holds fails with [CodeInvalid]. Deadlocks between runs are
// not detected, so always take several keys in the same order, or give ctx a deadline.
func Lock(ctx context.Context, name, key string) (token int64, _ error) {
	c, err := replay.Enter(ctx, name, store.KindLock)
	if err != nil {
		return 0, err
	}
	defer c.Leave()
	if err := failure.CheckName("key", key, maxID); err != nil {
		return 0, c.Fail(failure.Invalid("%v", err))
	}
	if c.Memo.Lock != "" && c.Memo.Lock != key {
		return 0, c.Fail(failure.Invalid("it is stored for the key %q, but is now for %q; give it a new name", c.Memo.Lock, key))
	}
	if err := c.Lock(ctx, key); err != nil {
		return 0, err
	}
	return resultOf[int64](c, "lock")
}

// Unlock is a step that frees the lock that [Lock] took under the same step name. If there is no such
// lock, it fails the run with [CodeInvalid]. It may be deferred, but compensations then run without
// the lock.
func Unlock(ctx context.Context, name string) error { return replay.Unlock(ctx, name) }

// LockInfo says which run holds a key of [Lock], and which runs wait for it.
type LockInfo struct {
	// Holder is the id of the run that holds the key, or "" if it is free. Token is that run's, and 0
	// while the key is being handed over.
	Holder string `json:"holder,omitempty"`
	Token  int64  `json:"token,omitempty"`
	// Waiters are the ids of the runs that wait for it, in order.
	Waiters []string `json:"waiters,omitempty"`
}

// DescribeLock returns who holds a key of [Lock], and who waits for it.
func (r *Runner) DescribeLock(ctx context.Context, key string) (LockInfo, error) {
	info, err := r.describeLock(ctx, key)
	if err != nil {
		return LockInfo{}, fmt.Errorf("describe lock %.300q: %w", key, err)
	}
	return info, nil
}

func (r *Runner) describeLock(ctx context.Context, key string) (info LockInfo, _ error) {
	if err := failure.CheckName("key", key, maxID); err != nil {
		return info, err
	}
	queue, err := r.backend.Store.LockQueue(ctx, key, store.MaxLockQueue)
	if err != nil {
		return info, err
	}
	for i, ticket := range queue {
		var grant store.Step
		if run, err := r.backend.Store.GetTicket(ctx, ticket.Run, ticket.ID); err == nil {
			grant = run.Steps[store.ResultKey(ticket.ID)]
		} else if !errors.Is(err, ErrNotFound) {
			return info, err
		}
		if grant.Aborted { // It was queued by a join that landed after its run had stopped waiting.
			continue
		}
		info.Holder = ticket.Run
		for _, waiter := range queue[i+1:] {
			info.Waiters = append(info.Waiters, waiter.Run)
		}
		if grant.Ended() {
			info.Token, err = strconv.ParseInt(grant.Output, 10, 64)
		}
		break
	}
	return info, err
}
