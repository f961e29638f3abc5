package mongolock_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/faultnet"
	"github.com/tenure/tenure/internal/mongod"
	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/mongolock"
)

func TestGroupCommitGathersABurstAndLeavesALoneCallerAlone(t *testing.T) {
	t.Parallel()
	var sent mongotest.Recorder
	network := faultnet.New()
	db := mongotest.DB(t, sent.Options(), network.Options())
	c := open(t, db, mongolock.WithGroupCommit())
	sent.Reset()
	ok(t, acquire(t, c, "x").Release(t.Context()))
	if got := fmt.Sprint(sent.Names()); got != "[findAndModify update]" {
		t.Fatalf("a lone caller sent %v", got)
	}

	const n = 200
	network.DelayReplies(20 * time.Millisecond)
	leases := make([]*mongolock.Lease, n)
	together(n, func(i int) { leases[i], _ = c.TryAcquire(t.Context(), fmt.Sprint(i)) })
	network.Heal()
	if writes := sent.Count("findAndModify", "update", "insert"); sent.Count("commitTransaction") == 0 || writes > n/2 {
		t.Errorf("%d names took %d writes", n, writes)
	}
	for _, lease := range leases {
		wantServerOutlasts(t, c, lease)
	}
	_, err := db.Collection("locks").DeleteOne(t.Context(), bson.M{"_id": "150"})
	ok(t, err)
	together(n, func(i int) {
		if err := leases[i].Release(t.Context()); (err != nil) != (i == 150) {
			t.Errorf("releasing %d gave %v", i, err)
		}
	})
	if page, err := c.List(t.Context(), ""); err != nil || len(page.Locks) > 0 {
		t.Errorf("left %+v, %v", page, err)
	}
}

func TestGroupCommitsThatConflictStillExclude(t *testing.T) {
	t.Parallel()
	uri := mongotest.URI(t)
	var sent mongotest.Recorder
	clients := []*mongolock.Client{dial(t, uri)}
	for range 2 {
		clients = append(clients, open(t, mongotest.Connect(t, uri, sent.Options()), mongolock.WithGroupCommit()))
	}
	_, err := mongotest.Connect(t, uri).Collection("locks").InsertOne(t.Context(), bson.M{"_id": "0", "balance": 1})
	ok(t, err)
	var inside [20]atomic.Int32
	var tokens [20]atomic.Int64
	together(60, func(i int) {
		for round := 0; round < 10 || (sent.Count("commitTransaction") == 0 && round < 1000); round++ {
			name := (i/3 + round) % 20
			err := clients[i%3].WithLock(t.Context(), fmt.Sprint(name), func(_ context.Context, l *mongolock.Lease) error {
				defer inside[name].Add(-1)
				if inside[name].Add(1) > 1 || tokens[name].Swap(l.Token()) >= l.Token() {
					return errors.New("two holders, or a token that did not rise")
				}
				return nil
			})
			if foreign := name == 0; (err != nil) != foreign || errors.Is(err, mongolock.ErrBadDocument) != foreign {
				t.Errorf("name %d gave %v", name, err)
			}
		}
	})
	if sent.Count("commitTransaction") == 0 {
		t.Error("there was no group commit")
	}
}

// The test's time limit ends before MongoDB would abort the transaction by itself.
func TestAnotherClientAbortsTheGroupCommitOfAFrozenOne(t *testing.T) {
	t.Parallel()
	uri := loginWith(t, mongotest.URIOn(t, mongotest.Start(t, mongod.WithAuth())), "right", "find", "insert", "update", "remove")
	network, other := faultnet.New(), dial(t, uri)
	frozen := open(t, mongotest.Connect(t, uri, network.Options()), mongolock.WithGroupCommit())
	const n = 40
	held := make([]*mongolock.Lease, n)
	for i := range held {
		held[i] = acquire(t, other, fmt.Sprint(i), mongolock.Shared(), mongolock.WithTTL(6*time.Second))
	}
	trap := network.HoldRequest("commitTransaction")
	network.DelayReplies(20 * time.Millisecond)
	var callers sync.WaitGroup
	defer callers.Wait()
	for i := range n {
		callers.Go(func() {
			_, _ = frozen.TryAcquire(t.Context(), fmt.Sprint(i), mongolock.Shared(), mongolock.WithTTL(2*time.Second))
		})
	}
	mongotest.Receive(t, "the commit", trap.Caught())
	network.Drop()
	defer network.Heal()
	defer trap.Release()

	ctx, cancel := context.WithTimeout(t.Context(), 40*time.Second)
	defer cancel()
	together(n, func(i int) {
		if err := errors.Join(held[i].Extend(ctx, time.Minute), held[i].Release(ctx)); err != nil {
			t.Errorf("a holder beside the frozen client: %v", err)
		}
		if _, err := other.Acquire(ctx, fmt.Sprint(i)); err != nil {
			t.Error(err)
		}
	})
}

func TestAGroupCommitThatWasGivenUpCannotOvertakeItsWithdrawals(t *testing.T) {
	t.Parallel()
	uri, network := mongotest.URI(t), faultnet.New()
	c := open(t, mongotest.Connect(t, uri, network.Options()), mongolock.WithGroupCommit())
	trap := network.HoldRequest("commitTransaction")
	network.DelayReplies(20 * time.Millisecond)
	ctx, cancel := context.WithCancel(t.Context())
	var calls []*pending
	for i := range 40 {
		calls = append(calls, start(ctx, c, fmt.Sprint(i), lasting))
	}
	mongotest.Receive(t, "the commit", trap.Caught())
	cancel()
	network.Heal()
	for _, p := range calls {
		_, _ = p.result(t)
	}
	ok(t, c.Close(t.Context())) // It waits for the withdrawals.
	trap.Release()
	mongotest.Receive(t, "the server's answer", trap.Answered())
	if page, err := dial(t, uri).List(t.Context(), ""); err != nil || len(page.Locks) > 0 {
		t.Errorf("left %d locks: %v", len(page.Locks), err)
	}
}

func TestGroupCommitIsRefusedWhereAFrozenClientCouldNotBeStopped(t *testing.T) {
	t.Parallel()
	refused := func(t *testing.T, uri, why string, opts ...*options.ClientOptions) {
		_, err := mongolock.New(t.Context(), mongotest.Connect(t, uri, opts...).Collection("locks"), mongolock.WithGroupCommit())
		wantErr(t, err, mongolock.ErrInvalid, why, "WithGroupCommit")
	}
	t.Run("standalone", func(t *testing.T) {
		refused(t, mongotest.URIOn(t, mongotest.Start(t, mongod.Standalone())), "standalone")
	})
	t.Run("strict API", func(t *testing.T) {
		refused(t, mongotest.URI(t), "killSessions", options.Client().SetServerAPIOptions(options.ServerAPI(options.ServerAPIVersion1).SetStrict(true)))
	})
	t.Run("another user", func(t *testing.T) {
		uri := mongotest.URIOn(t, mongotest.Start(t, mongod.WithAuth()))
		first := open(t, mongotest.Connect(t, loginWith(t, uri, "right", "find", "insert", "update", "remove")), mongolock.WithGroupCommit())
		refused(t, uri, `"app@`)
		ok(t, first.Close(t.Context()))
		open(t, mongotest.Connect(t, uri), mongolock.WithGroupCommit())
	})
}
