//go:build unix

package compat

import (
	"context"
	"errors"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/semaphore"
)

// storedLocks is a client of the locks that worker/locks.go has left.
type storedLocks struct {
	*mongolock.Client
	t  *testing.T
	db *mongo.Database
}

func openLocks(t *testing.T, db *mongo.Database) storedLocks {
	locks := must(mongolock.New(t.Context(), db.Collection("locks")))(t)
	t.Cleanup(func() { check(t, locks.Close(context.Background())) })
	return storedLocks{locks, t, db}
}

type oldLease struct {
	Token  int64
	Ticket string
}

func (l storedLocks) old(name string) (lease oldLease) {
	l.t.Helper()
	check(l.t, l.db.Collection("leases").FindOne(l.t.Context(), bson.M{"_id": name}).Decode(&lease))
	return lease
}

// succeed acquires a name, with a higher token than the release had.
func (l storedLocks) succeed(name string, opts ...mongolock.Option) *mongolock.Lease {
	l.t.Helper()
	lease := must(l.Acquire(l.t.Context(), name, append(opts, mongolock.WithMaxWait(mongotest.Patience))...))(l.t)
	if old := l.old(name).Token; lease.Token() <= old {
		l.t.Errorf("%s: token %d follows %d", name, lease.Token(), old)
	}
	return lease
}

func wantError(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s: got error %v, want %v", what, got, want)
	}
}

func testLastingLocks(t *testing.T, db *mongo.Database) {
	ctx, l := t.Context(), openLocks(t, db)
	equal(t, "deadlocks", len(must(l.Deadlocks(ctx))(t)), 1)
	for _, name := range []string{"handed-over", "queued", "shared", "revoked", "left", "permits", "election"} {
		_, err := l.TryAcquire(ctx, name)
		wantError(t, "try "+name, err, mongolock.ErrLocked)
	}

	old, holder := l.old("handed-over"), must(l.Inspect(ctx, "handed-over"))(t).Holders[0]
	equal(t, "the holder", holder, mongolock.Claim{
		Owner: "old", Value: "$value", Token: old.Token, Weight: 1, Limit: 1, Since: holder.Since, ExpiresAt: holder.ExpiresAt,
	})
	must(l.ExtendTicket(ctx, old.Ticket, mongolock.DefaultTTL))(t)
	adopted := must(l.Adopt(ctx, old.Ticket))(t)
	equal(t, "the adopted token", adopted.Token(), old.Token)
	check(t, adopted.Transaction(ctx, func(context.Context) error { return nil }))
	check(t, adopted.Release(ctx))
	l.succeed("handed-over")

	l.succeed("shared", mongolock.Shared())
	equal(t, "shared holders", len(must(l.Inspect(ctx, "shared"))(t).Holders), 3)

	equal(t, "revoked", must(l.Inspect(ctx, "revoked"))(t).Holders[0].Revoked, true)
	wantError(t, "release a revoked claim", l.ReleaseTicket(ctx, l.old("revoked").Ticket), mongolock.ErrLeaseLost)
	l.succeed("revoked")

	lease, accounts, alice := l.succeed("released"), db.Collection("accounts"), bson.M{"_id": "alice"}
	check(t, lease.Transaction(ctx, func(ctx context.Context) error {
		_, err := accounts.UpdateOne(ctx, alice, bson.M{"$inc": bson.M{"cents": -20}})
		return err
	}))
	check(t, mongolock.Update(ctx, lease, accounts, alice, func(account struct{ Cents int }) (bson.M, error) {
		equal(t, "cents", account.Cents, 50)
		return nil, nil
	}))

	permits := must(semaphore.New(l.Client, "permits", 3))(t)
	must(permits.TryAcquire(ctx, 1))(t)
	_, err := permits.TryAcquire(ctx, 1)
	wantError(t, "try a fourth permit", err, mongolock.ErrLocked)

	chief := must(must(leader.New(l.Client, "election"))(t).Leader(ctx))(t)
	equal(t, "the leader", chief.Owner+" "+chief.Value, "old $value")
}

// testLapsingLocks succeeds a holder and a waiter that died with their process.
func testLapsingLocks(t *testing.T, db *mongo.Database) {
	l := openLocks(t, db)
	check(t, l.ReleaseTicket(t.Context(), l.old("queued").Ticket))
	for _, name := range []string{"abandoned", "queued"} {
		dead := must(l.Inspect(t.Context(), name))(t).Holders
		l.succeed(name)
		if len(dead) > 0 && time.Now().Before(dead[0].ExpiresAt) {
			t.Errorf("%s was granted before the claim ahead lapsed, at %v", name, dead[0].ExpiresAt)
		}
	}
}
