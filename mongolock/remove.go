package mongolock

import (
	"context"
	"errors"
	"time"

	"github.com/tenure/tenure/internal/driver"
)

var errUnconfirmed = errors.New("MongoDB has not confirmed it; it is retried in the background, and the claim lapses with its TTL at the latest")

// removeClaim removes a claim. It reports whether the claim was certainly
// gone before, which after a failed attempt nobody can tell.
func (c *Client) removeClaim(ctx context.Context, giveUp time.Time, ref claimRef) (missing bool, err error) {
	attempts, removed := 0, false
	err = retryWithin(ctx, giveUp, func(ctx context.Context) (err error) {
		attempts++
		removed, err = c.store.release(ctx, ref.name, ref.id)
		return err
	})
	if err == nil && removed {
		// This client's own waiters need not wait for the stream, if there is one.
		c.hub.publish(ref.name, change{removed: []string{ref.id}})
	}
	return err == nil && !removed && attempts == 1, err
}

// A removal is a claim being removed in the background.
type removal struct {
	done    chan struct{}
	missing bool
	err     error
}

// remove starts to remove a claim that would lapse within ttl. It goes on after
// its caller has stopped waiting, so that an outage does not leave the claim in
// the way of others. The context must be detached; finished, if not nil, is
// called when it is no longer used.
func (c *Client) remove(ctx context.Context, ref claimRef, ttl time.Duration, finished func()) *removal {
	r := &removal{done: make(chan struct{})}
	c.spawn(func() {
		defer close(r.done)
		if finished != nil {
			defer finished()
		}
		if r.err = ended(c.stopped); r.err != nil {
			return
		}
		ctx, cancel := until(ctx, c.stopped)
		defer cancel()
		if r.missing, r.err = c.removeClaim(ctx, time.Now().Add(ttl), ref); r.err != nil {
			c.logger.WarnContext(ctx, "claim not removed; it will lapse", "lock", ref.name, "error", r.err)
		}
	})
	return r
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

// withdraw is remove for a claim that never became a lease. Its caller has an
// error of its own to report, so withdraw gives none.
func (c *Client) withdraw(ctx context.Context, ref claimRef, ttl time.Duration, finished func()) {
	_, _ = c.remove(ctx, ref, ttl, finished).wait(commandTimeout)
}

// create sends a write that may put a claim under ref's id, and repeats it while
// the outcome is unknown. send reports whether the claim is there. If it is not,
// or create fails, no attempt that is still on its way can leave one behind.
func (c *Client) create(ctx context.Context, ref claimRef, ttl time.Duration, giveUp time.Time, send func(context.Context) (bool, error)) (repeated bool, _ error) {
	ordered, finish := c.store.sequence(detach(ctx))
	attempts, created, unsure := 0, false, false
	err := retry(ctx, giveUp, func(timeout time.Duration) (err error) {
		attempts++
		attemptCtx, cancel := driver.Outliving(ctx, ordered, timeout)
		defer cancel()
		created, err = send(attemptCtx)
		unsure = unsure || (err != nil && !neverSent(err))
		return err
	})
	// Even a refusal does not prove that nothing was written: the driver may have
	// made an attempt of its own before the one that it reports.
	if unsure && (err != nil || !created) {
		c.withdraw(ordered, ref, ttl, finish)
	} else {
		finish()
	}
	return attempts > 1, err
}
