package main

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/semaphore"
)

// takeLocks leaves a name in each state. The collection "leases" gets their tokens and tickets.
func (w *worker) takeLocks(ctx context.Context) error {
	locks, err := mongolock.New(ctx, w.db.Collection("locks"))
	if err != nil {
		return err
	}
	long, short := mongolock.WithTTL(time.Hour), mongolock.WithTTL(3*time.Second)
	take := func(name string, opts ...mongolock.Option) *mongolock.Lease {
		lease, err := locks.Acquire(ctx, name, append(opts, mongolock.WithOwner(w.Node()), mongolock.WithValue("$value"))...)
		check(err)
		return lease
	}
	note := func(lease *mongolock.Lease, ticket string) {
		_, err := w.db.Collection("leases").InsertOne(ctx, bson.M{"_id": lease.Name(), "token": lease.Token(), "ticket": ticket})
		check(err)
	}
	handOver := func(lease *mongolock.Lease) {
		ticket, err := lease.HandOver(ctx)
		check(err)
		note(lease, ticket)
	}
	awaitClaims := func(name string, n int) {
		for state := (mongolock.State{}); len(state.Holders)+len(state.Waiters) < n; time.Sleep(10 * time.Millisecond) {
			state, err = locks.Inspect(ctx, name)
			check(err)
		}
	}
	queue := func(ctx context.Context, name string, ttl mongolock.Option) {
		go locks.Acquire(ctx, name, ttl) //nolint:errcheck // It waits until the process is killed.
		awaitClaims(name, 2)
	}

	handOver(take("handed-over", long))
	note(take("abandoned", short), "")
	handOver(take("queued", long))
	queue(ctx, "queued", short)
	take("shared", long, mongolock.Shared())
	note(take("shared", long, mongolock.Shared()), "")

	revoked := take("revoked", long)
	handOver(revoked)
	check(locks.Revoke(ctx, "revoked", revoked.Token()))

	left, right := take("left", long), take("right", long)
	queue(left.Context(), "right", long)
	queue(right.Context(), "left", long)

	released, accounts := take("released", long), w.db.Collection("accounts")
	check(released.Transaction(ctx, func(ctx context.Context) error {
		_, err := accounts.InsertOne(ctx, bson.M{"_id": "alice", "cents": 100})
		return err
	}))
	check(mongolock.Update(ctx, released, accounts, bson.M{"_id": "alice"}, func(bson.Raw) (bson.M, error) {
		return bson.M{"$inc": bson.M{"cents": -30}}, nil
	}))
	check(released.Release(ctx))
	note(released, "")

	permits, err := semaphore.New(locks, "permits", 3, semaphore.WithTTL(time.Hour))
	check(err)
	two, err := permits.Acquire(ctx, 2)
	check(err)
	note(two, "")

	election, err := leader.New(locks, "election", leader.WithTTL(time.Hour), leader.WithOwner(w.Node()), leader.WithValue("$value"))
	check(err)
	go election.Run(ctx, func(ctx context.Context, _ leader.Term) error { //nolint:errcheck // It leads until the process is killed.
		<-ctx.Done()
		return ctx.Err()
	})
	awaitClaims("election", 1)
	return nil
}
