package runner_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

func (n *node) queueOf(key string) string {
	info := must(n.DescribeLock(n.t.Context(), key))(n.t)
	return fmt.Sprintln(info.Holder, info.Waiters)
}

// holding takes the key, and keeps it until the run gets a signal.
func holding(ctx context.Context) (int64, error) {
	token, err := runner.Lock(ctx, "lock", "key")
	return token, inOrder(func() error { return err }, func() error { return errorOf(goSignal.Wait(ctx, "go", 0)) })
}

func TestALockGoesToItsWaitersInOrder(t *testing.T) {
	onKits(t, func(t *testing.T, k kitNode) {
		runs := map[string]*runner.Run[int64]{}
		for _, id := range []string{"a", "b", "c"} {
			runs[id] = begins(k.node, id, holding)
			k.Advance(time.Second)
		}
		hasty := begins(k.node, "hasty", func(ctx context.Context) (bool, error) {
			limited, cancel := context.WithTimeout(ctx, time.Hour)
			defer cancel()
			_, err := runner.Lock(limited, "lock", "key")
			return errors.Is(err, context.DeadlineExceeded), errorOf(goSignal.Wait(ctx, "go", 0))
		})
		k.Advance(0)
		equal(t, "queue", k.queueOf("key"), "a [b c hasty]\n")
		equal(t, "a holds, and b waits", fmt.Sprint(k.describe("a").Locks, waitsOf(k.describe("b"))), "[key][lock:key]")
		token := must(k.r.DescribeLock(t.Context(), "key"))(t).Token

		k.Advance(2 * time.Hour)
		check(t, k.r.Cancel(t.Context(), "b"))
		equal(t, "queue", k.queueOf("key"), "a [c]\n")
		for _, id := range []string{"a", "c", "hasty"} {
			check(t, goSignal.Send(t.Context(), k.r, id, 0))
		}
		equal(t, "a's token", succeeds(t, runs["a"]), token)
		equal(t, "c's is higher", succeeds(t, runs["c"]) > token, true)
		equal(t, "gave up", succeeds(t, hasty), true)
		equal(t, "queue", k.queueOf("key"), " []\n")
	})
}

func TestALockIsHeldThroughCompensationsButAWaitIsNot(t *testing.T) {
	onKits(t, func(t *testing.T, k kitNode) {
		var seen list[string]
		undo := task(k.node, "undo", func(ctx context.Context) error {
			return do(ctx, "look", func(context.Context) error { seen.add(k.queueOf("key")); return nil })
		})
		for _, id := range []string{"a", "b", "c"} {
			begins(k.node, id, func(ctx context.Context) (int64, error) {
				_ = runner.Compensate(ctx, "undo", undo, none{})
				return holding(ctx)
			})
			k.Advance(time.Second)
		}
		for _, id := range []string{"b", "a"} {
			check(t, k.r.Cancel(t.Context(), id))
			k.Advance(time.Second)
		}
		equal(t, "queues", words(&seen)+k.queueOf("key"), "a [c]\n a [c]\nc []\n")
	})
}

func TestNoStepExecutesUnderALockThatWasFreed(t *testing.T) {
	for _, deferred := range []bool{false, true} {
		t.Run(fmt.Sprint("deferred ", deferred), func(t *testing.T) {
			onKits(t, func(t *testing.T, k kitNode) {
				var holders list[string]
				look := func(context.Context) error { holders.add(k.queueOf("key")); return nil }
				k.FailStep("third", runner.Permanent(errors.New("broken")))
				run := begins(k.node, "job", func(ctx context.Context) (_ none, err error) {
					if _, err := runner.Lock(ctx, "lock", "key"); err != nil {
						return none{}, err
					}
					if deferred {
						defer func() { err = errors.Join(err, runner.Unlock(ctx, "lock")) }()
					}
					return none{}, inOrder(func() error { return do(ctx, "first", look) }, func() error {
						if at, _ := runner.Current(ctx); at.Number == 1 && len(holders.all()) == 1 {
							return errors.New("a failure outside any step")
						}
						return nil
					}, func() error { return do(ctx, "second", look) }, func() error { return do(ctx, "third", look) })
				})
				_ = failsWith(t, run, runner.CodeError)
				other := begins(k.node, "other", holding)
				k.Advance(time.Second)
				check(t, k.r.Retry(t.Context(), "job"))
				k.Advance(time.Hour)
				equal(t, "queue", k.queueOf("key"), "other [job]\n")
				check(t, goSignal.Send(t.Context(), k.r, "other", 0))
				succeeds(t, other)
				succeeds(t, run)
				equal(t, "holders", words(&holders), "job []\n job []\n job []\n")
			})
		})
	}
}

func TestRunsOnTwoNodesExcludeEachOther(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	const key, runs = "$account.1", 20
	var inside atomic.Int32
	var tokens list[int64]
	var job *runner.Job[int, none]
	for range 2 {
		n := newNode(t, db, runner.WithConcurrency(2)) // Waiters that kept their slots would stop all.
		job = define(n, "job", func(ctx context.Context, i int) (none, error) {
			token, err := runner.Lock(ctx, "lock", key)
			return none{}, inOrder(func() error { return err }, func() error {
				return do(ctx, "work", func(context.Context) error {
					defer inside.Add(-1)
					equal(t, "runs inside", inside.Add(1), 1)
					tokens.add(token)
					time.Sleep(5 * time.Millisecond)
					return nil
				})
			}, func() error {
				if i%2 == 0 {
					return nil
				}
				return runner.Unlock(ctx, "lock")
			})
		})
		n.start()
	}
	// A frozen node's late write has left a ticket whose run is long gone.
	meta := db.Collection("tenure_default_meta")
	must(meta.InsertOne(t.Context(), bson.M{"_id": "lock:" + key, "v": 2, "queue": bson.A{bson.M{"id": "late", "run": "gone", "born": time.Unix(1, 0)}}}))(t)
	var started []*runner.Run[none]
	for i := range runs {
		started = append(started, must(job.Start(t.Context(), i))(t))
	}
	for _, run := range started {
		succeeds(t, run)
	}
	equal(t, "rising tokens", slices.IsSorted(tokens.all()) && len(slices.Compact(tokens.all())) == runs, true)
	mongotest.Eventually(t, "the queue to be deleted", func() bool {
		return must(meta.CountDocuments(t.Context(), bson.M{"_id": "lock:" + key}))(t) == 0
	})
}

func TestALockOutlastsAFailedAttemptAndItsWaitersTakeNoSlot(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t), runner.WithConcurrency(1))
	n.start()
	holder := begins(n, "holder", func(ctx context.Context) (int64, error) {
		if _, err := runner.Lock(ctx, "lock", "key"); err != nil {
			return 0, err
		}
		return 0, errors.New("broken")
	}, runner.WithRetry(runner.RetryPolicy{FirstDelay: time.Hour, MaxDelay: time.Hour}))
	mongotest.Eventually(t, "the attempt to fail", func() bool { return n.describe("holder").Attempt == 2 })
	for _, id := range []string{"a", "b"} {
		begins(n, id, holding)
		n.awaitState(id, runner.StateWaiting)
	}
	equal(t, "another run", succeeds(t, must(define(n, "twice", double).Start(t.Context(), 2))(t)), 4)
	equal(t, "queue", n.queueOf("key"), "holder [a b]\n")
	check(t, n.Cancel(t.Context(), holder.ID()))
	equal(t, "queue", n.queueOf("key"), "a [b]\n")
}
