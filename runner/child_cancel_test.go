package runner_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/tenure/tenure/runner"
)

func TestARetriedRunHearsOfADetachedChildThatItCancelled(t *testing.T) {
	onKits(t, func(t *testing.T, k kitNode) {
		undo := task(k.node, "undo", func(ctx context.Context) error { return runner.Sleep(ctx, "nap", time.Hour) })
		slow := task(k.node, "slow", func(ctx context.Context) error {
			return errors.Join(runner.Compensate(ctx, "undo", undo, none{}), errorOf(goSignal.Wait(ctx, "go", 0)))
		})
		k.FailStep("work", runner.Permanent(errors.New("broken")))
		run := begins(k.node, "job", func(ctx context.Context) (string, error) {
			child, err := runner.StartChild(ctx, "child", slow, none{}, runner.Detached())
			if err := inOrder(func() error { return err },
				func() error { return runner.Sleep(ctx, "nap", time.Minute) },
				func() error { return child.Cancel(ctx) },
				func() error { return do(ctx, "work", func(context.Context) error { return nil }) }); err != nil {
				return "", err
			}
			_, err = child.Result(ctx)
			if errors.Is(err, runner.ErrHalted) {
				return "", err
			}
			return runner.Code(err), nil
		})
		_ = failsWith(t, run, runner.CodeError)
		k.Advance(2 * time.Hour)
		check(t, k.r.Retry(t.Context(), "job"))
		equal(t, "the child's end", succeeds(t, run), runner.CodeCancelled)
	})
}
