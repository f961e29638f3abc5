package mongolock

import (
	"context"
	"errors"
	"time"
)

var errUnconfirmed = errors.New("MongoDB has not confirmed it; it is retried in the background, and the claim lapses with its TTL at the latest")

// A removal is a claim being removed. It goes on after its caller has stopped
// waiting, so that an outage does not leave the claim in the way of others.
type removal struct {
	id     string
	values context.Context
	since  time.Time
	ttl    time.Duration // within which the claim would lapse
	done   chan struct{}

	// These are guarded by the dispatcher's mutex until done is closed.
	handsOver bool // this client's waiters count the claim as gone already
	repeated  bool // an attempt that failed may have removed it
	missing   bool // it was certainly gone before
	err       error
}

// remove starts to remove a claim that would lapse within ttl.
func (c *Client) remove(ctx context.Context, ref claimRef, ttl time.Duration) (r *removal) {
	c.dispatcher.update(ref.name, func(q *localQueue) { r = q.remove(detach(ctx), ref.id, ttl) })
	return r
}

// release is remove for a claim under which nothing can happen any more, so that
// this client's next waiter need not wait for the write. Other clients count
// both claims until then, which is safe.
func (c *Client) release(ctx context.Context, ref claimRef, ttl time.Duration) (r *removal) {
	c.dispatcher.update(ref.name, func(q *localQueue) {
		r = q.remove(detach(ctx), ref.id, ttl)
		r.handsOver = len(q.waiting) > 0
		q.view.remove(ref.id)
	})
	return r
}

// withdraw is remove for a claim that never became a lease. Its caller has an
// error of its own to report, so withdraw gives none.
func (c *Client) withdraw(ctx context.Context, ref claimRef, ttl time.Duration) {
	_, _ = c.remove(ctx, ref, ttl).wait(commandTimeout)
}

// handedOver lists the claims on name that are still stored, though their
// successors in this client may hold.
func (c *Client) handedOver(name string) (ids []string) {
	c.dispatcher.mu.Lock()
	defer c.dispatcher.mu.Unlock()
	if q := c.dispatcher.queues[name]; q != nil {
		for _, r := range q.removals {
			if r.handsOver {
				ids = append(ids, r.id)
			}
		}
	}
	return ids
}

func (q *localQueue) remove(values context.Context, id string, ttl time.Duration) *removal {
	r := &removal{id: id, values: values, since: time.Now(), ttl: ttl, done: make(chan struct{})}
	q.dispatcher.client.tasks.add()
	q.removals = append(q.removals, r)
	if q.command != nil && !q.command.retrying {
		q.command.hurry(attemptTimeout(q.retry.pauses))
	}
	return r
}

func (q *localQueue) finishRemoval(r *removal, missing bool, err error) {
	c, before := q.dispatcher.client, len(q.removals)
	if q.removals = without(q.removals, r); len(q.removals) == before {
		return
	}
	r.missing, r.err = missing, err
	close(r.done)
	if err != nil && !errors.Is(err, ErrClosed) {
		c.spawn(func() {
			c.logger.WarnContext(r.values, "claim not removed; it will lapse", "lock", q.name, "error", err)
		})
	}
	c.tasks.done()
}

// wait returns the outcome, or errUnconfirmed if there is none within limit.
func (r *removal) wait(limit time.Duration) (missing bool, err error) {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-r.done:
		return r.missing, r.err
	case <-timer.C:
		return false, errUnconfirmed
	}
}
