package runner_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

func TestALockIsNotTakenUnderOneThatWasFreed(t *testing.T) {
	onKits(t, func(t *testing.T, k kitNode) {
		failed := false
		run := begins(k.node, "job", func(ctx context.Context) (_ none, err error) {
			if _, err := runner.Lock(ctx, "first", "first"); err != nil {
				return none{}, err
			}
			defer func() { err = errors.Join(err, runner.Unlock(ctx, "first")) }()
			if at, _ := runner.Current(ctx); at.Number == 1 {
				failed = true
				return none{}, runner.RetryAfter(errors.New("a failure outside any step"), time.Minute)
			}
			if _, err := runner.Lock(ctx, "second", "second"); err != nil {
				return none{}, err
			}
			return none{}, do(ctx, "work", func(context.Context) error { return nil })
		})
		k.Advance(time.Second)
		equal(t, "failed", failed, true)
		other := begins(k.node, "other", func(ctx context.Context) (none, error) {
			return none{}, inOrder(func() error { return errorOf(runner.Lock(ctx, "first", "first")) },
				func() error { return runner.Sleep(ctx, "nap", time.Hour) },
				func() error { return errorOf(runner.Lock(ctx, "second", "second")) })
		})
		succeeds(t, other)
		succeeds(t, run)
	})
}

func TestAJoinThatLandsAfterItsRunGaveUpHoldsUpNoWaiter(t *testing.T) {
	t.Parallel()
	var sent mongotest.Recorder
	db := mongotest.DB(t, sent.Options())
	n := newNode(t, db)
	n.start()
	holder := begins(n, "holder", func(ctx context.Context) (int, error) {
		if _, err := runner.Lock(ctx, "lock", "key"); err != nil {
			return 0, err
		}
		return goSignal.Wait(ctx, "go", 0)
	})
	mongotest.Eventually(t, "the holder", func() bool { return must(n.DescribeLock(t.Context(), "key"))(t).Token != 0 })

	gaveUp := make(chan error, 1)
	begins(n, "impatient", func(ctx context.Context) (none, error) {
		brief, cancel := context.WithTimeout(ctx, time.Millisecond)
		defer cancel()
		gaveUp <- errorOf(runner.Lock(brief, "lock", "key"))
		return none{}, gate(ctx, nil) // The attempt that joined goes on.
	})
	matches(t, mongotest.Receive(t, "the wait to end", gaveUp), context.DeadlineExceeded)
	joinLate := func() {
		for _, join := range sent.Commands("findAndModify") {
			if bytes.Contains(join.Body, []byte("impatient")) {
				lock, upsert := join.Body.Lookup("query").Document(), options.UpdateOne().SetUpsert(true)
				check(t, errorOf(db.Collection("tenure_default_meta").UpdateOne(t.Context(), lock, pipelineOf(t, join), upsert)))
			}
		}
	}
	joinLate()
	equal(t, "waiters", fmt.Sprint(must(n.DescribeLock(t.Context(), "key"))(t).Waiters), "[impatient]")

	waiter := begins(n, "waiter", func(ctx context.Context) (int64, error) { return runner.Lock(ctx, "lock", "key") })
	n.awaitState("waiter", runner.StateWaiting)
	check(t, goSignal.Send(t.Context(), n.Runner, holder.ID(), 0))
	succeeds(t, waiter)

	mongotest.Eventually(t, "the others to be retired", func() bool {
		return must(runsOf(db).CountDocuments(t.Context(), bson.M{"expiresAt": nil}))(t) == 1
	})
	joinLate()
	equal(t, "a void ticket at the head", fmt.Sprint(must(n.DescribeLock(t.Context(), "key"))(t)), "{ 0 []}")
}

func pipelineOf(t *testing.T, findAndModify mongotest.Command) (stages []bson.Raw) {
	check(t, findAndModify.Body.Lookup("update").Unmarshal(&stages))
	return stages
}
