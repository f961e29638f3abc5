//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/integration/faults/history"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/semaphore"
)

func (c *client) startExclusive(ctx context.Context) {
	c.repeat(func(r *rand.Rand) error { return c.lock(ctx, r, "exclusive", "exclusive", false, c.work(r)) })
	// With nobody else after it, this one is busy while the others wait for a lease to lapse.
	c.every(c.pace/2, func(r *rand.Rand) error { return c.lock(ctx, r, "exclusive", "own:"+c.name, false, c.work(r)) })
	c.startWaiters(ctx)
}

// startWaiters makes a long queue for the exclusive lock, and keeps enough other
// names busy for their writes to share transactions, which sometimes conflict.
func (c *client) startWaiters(ctx context.Context) {
	briefly := func() { time.Sleep(time.Millisecond) }
	for i := range c.waiters {
		c.repeat(func(r *rand.Rand) error { return c.lock(ctx, r, "exclusive", "exclusive", false, briefly) })
		if i%5 == 0 {
			c.repeat(func(r *rand.Rand) error {
				return c.lock(ctx, r, "names", fmt.Sprint("name:", r.IntN(5*c.waiters)), r.IntN(2) == 0, briefly)
			})
		}
	}
}

// A validity is what a holder can ask of a lease, a term or an attempt.
type validity interface {
	ValidUntil() time.Time
	Err() error
}

// hold records a grant, the renewals while work runs, and the end. The caller
// lets go only afterwards, so that the record never shows less than was held.
func (c *client) hold(grant history.Event, v validity, work func()) {
	grant.Kind, grant.ID, grant.At = history.Grant, c.newID(), history.Now()
	until := v.ValidUntil()
	grant.Until = history.StampOf(until)
	c.record(grant)
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	for {
		select {
		case <-done:
			at := history.Now() // If the lease is valid after this, it was so at this time.
			c.record(history.Event{Kind: history.Release, Workload: grant.Workload, ID: grant.ID, At: at, Valid: v.Err() == nil})
			return
		case <-time.After(50 * time.Millisecond):
			if now := v.ValidUntil(); now.After(until) && v.Err() == nil {
				until = now
				c.record(history.Event{Kind: history.Renew, ID: grant.ID, Until: history.StampOf(until)})
			}
		}
	}
}

// moment is how long a lease is usually held. It keeps the names taken at all times, and
// yet leaves the members enough of a small machine to catch up after a fault.
func (c *client) moment(r *rand.Rand) time.Duration { return upTo(r, min(c.pace, time.Second)/3) }

// work mostly takes a moment, and now and then long enough to need a renewal.
// It ignores the lease's context, as careless code does.
func (c *client) work(r *rand.Rand) func() {
	d := c.moment(r)
	if r.IntN(100) == 0 {
		d = c.ttl / 2
	}
	return func() { time.Sleep(d) }
}

// waiting gives one request in ten so little time that it is often cancelled on its way.
func waiting(ctx context.Context, r *rand.Rand) (context.Context, context.CancelFunc) {
	if r.IntN(10) == 0 {
		return context.WithTimeout(ctx, upTo(r, 50*time.Millisecond))
	}
	return context.WithCancel(ctx)
}

func (c *client) lock(ctx context.Context, r *rand.Rand, workload, name string, shared bool, work func()) error {
	grant := history.Event{Workload: workload, Name: name, Weight: 1, Limit: 1, Call: history.Now()}
	opts := []mongolock.Option{mongolock.WithTTL(c.ttl)}
	if shared {
		grant.Limit, opts = 0, append(opts, mongolock.Shared())
	}
	acquire := c.locks.Acquire
	if r.IntN(5) == 0 {
		acquire = c.locks.TryAcquire
	}
	wait, cancel := waiting(ctx, r)
	defer cancel()
	lease, err := acquire(wait, name, opts...)
	return c.use(ctx, grant, lease, err, work)
}

// use holds and releases the lease that a request got, if it got one.
func (c *client) use(ctx context.Context, grant history.Event, lease *mongolock.Lease, err error, work func()) error {
	if errors.Is(err, mongolock.ErrLocked) || errors.Is(err, context.DeadlineExceeded) {
		return nil
	} else if err != nil {
		return err
	}
	grant.Token = lease.Token()
	c.hold(grant, lease, work)
	return lease.Release(ctx)
}

func (c *client) startSemaphore(ctx context.Context) error {
	const size = 3
	sem, err := semaphore.New(c.locks, "semaphore", size, semaphore.WithTTL(c.ttl))
	if err != nil {
		return err
	}
	for range 2 {
		c.repeat(func(r *rand.Rand) error {
			grant := history.Event{Workload: "semaphore", Name: "semaphore", Weight: 1 + r.IntN(size), Limit: size, Call: history.Now()}
			wait, cancel := waiting(ctx, r)
			defer cancel()
			lease, err := sem.Acquire(wait, grant.Weight)
			return c.use(ctx, grant, lease, err, c.work(r))
		})
	}
	return nil
}

func (c *client) startElection(ctx context.Context) error {
	election, err := leader.New(c.locks, "election", leader.WithTTL(c.ttl))
	if err != nil {
		return err
	}
	c.repeat(func(r *rand.Rand) error {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		call := history.Now()
		return election.Run(ctx, func(_ context.Context, term leader.Term) error {
			grant := history.Event{Workload: "election", Name: "election", Weight: 1, Limit: 1, Token: term.Token(), Call: call}
			c.hold(grant, term, func() { time.Sleep(upTo(r, 400*time.Millisecond)) })
			if call = history.Now(); c.active.Err() != nil {
				stop()
			}
			return nil
		})
	})
	return nil
}

type counter struct {
	Count  int64  `bson:"count"`
	Writer string `bson:"writer"`
}

// An adder reads the counter with the lease's name, and applies the update that change makes of it.
type adder func(ctx context.Context, lease *mongolock.Lease, change func(counter) (bson.M, error)) error

func (c *client) increment(ctx context.Context, r *rand.Rand, name string, add adder) error {
	grant := history.Event{Workload: "counter", Name: name, Weight: 1, Limit: 1, Call: history.Now()}
	lease, err := c.locks.Acquire(ctx, name, mongolock.WithTTL(c.ttl))
	var failure error
	err = c.use(ctx, grant, lease, err, func() {
		// The context outlasts the lease, so that a late write has to be stopped by the fence.
		ctx, cancel := context.WithTimeout(ctx, 3*c.ttl)
		defer cancel()
		id, call := c.newID(), history.Now()
		failure = add(ctx, lease, func(seen counter) (bson.M, error) {
			c.record(history.Event{Kind: history.Read, Name: name, ID: id, Call: call, Count: seen.Count, Value: seen.Writer})
			time.Sleep(c.moment(r))
			return bson.M{"$set": counter{seen.Count + 1, id}, "$inc": bson.M{"writes": 1}}, nil
		})
		answer := history.Event{Kind: history.Wrote, Workload: "counter", Name: name, ID: id, Call: grant.Call}
		if errors.Is(failure, mongolock.ErrFenced) {
			answer.Kind = history.Refused
		} else if failure != nil {
			return
		}
		c.record(answer)
	})
	return errors.Join(failure, err)
}

func (c *client) addByUpdate(ctx context.Context, lease *mongolock.Lease, change func(counter) (bson.M, error)) error {
	return mongolock.Update(ctx, lease, c.db.Collection("counters"), bson.M{"_id": lease.Name()}, change)
}

func (c *client) addByTransaction(ctx context.Context, lease *mongolock.Lease, change func(counter) (bson.M, error)) error {
	counters := c.db.Collection("counters")
	return lease.Transaction(ctx, func(ctx context.Context) error {
		var seen counter
		if err := counters.FindOne(ctx, bson.M{"_id": lease.Name()}).Decode(&seen); err != nil {
			return err
		}
		update, err := change(seen)
		if err == nil {
			_, err = counters.UpdateByID(ctx, lease.Name(), update)
		}
		return err
	})
}

// holdUntilReleased takes one lock for a test that scripts each move.
func (c *client) holdUntilReleased(ctx context.Context) {
	const name = "scripted"
	grant := history.Event{Name: name, Weight: 1, Limit: 1, Call: history.Now()}
	lease := insist(c, func() (releasable, error) {
		if c.flaw != "" {
			return acquireUnsafe(ctx, c.db, name, c.ttl, c.flaw)
		}
		return c.locks.Acquire(ctx, name, mongolock.WithTTL(c.ttl))
	})
	grant.Token = lease.Token()
	c.hold(grant, lease, func() { <-c.release })
	c.network.Heal()
	if err := lease.Release(ctx); err != nil {
		c.log.Info("release failed", "error", err)
	}
}

type releasable interface {
	validity
	Token() int64
	Release(context.Context) error
}
