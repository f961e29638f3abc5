package runner_test

import (
	"context"
	"errors"
	"testing"
	"time"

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
