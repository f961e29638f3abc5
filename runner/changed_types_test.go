package runner_test

import (
	"context"
	"testing"
	"time"

	"github.com/tenure/tenure/runner"
)

// typedCalls has each call that stores a value, as a version of a job makes it that expects a T.
func typedCalls[T any](r *runner.Runner) map[string]func(context.Context) error {
	var zero T
	return map[string]func(context.Context) error{
		"step": func(ctx context.Context) error {
			return errorOf(runner.Step(ctx, "call", func(context.Context) (T, error) { return zero, nil }))
		},
		"signal": func(ctx context.Context) error { return errorOf(runner.Signal[T]("go").Wait(ctx, "call", 0)) },
		"child": func(ctx context.Context) error {
			return errorOf(callChild(ctx, "call", runner.Remote[int, T](r, "twice"), 1))
		},
		"update": func(ctx context.Context) error {
			return errorOf(runner.Update[int, T]("deposit").Handle(ctx, "call", func(context.Context, int) (T, error) { return zero, nil }))
		},
	}
}

func TestAStoredValueThatNoLongerDecodesFailsItsRunOnce(t *testing.T) {
	t.Parallel()
	for kind := range typedCalls[int](nil) {
		k, ctx := newKit(t), t.Context()
		twice := define(k.node, "twice", double)
		call := typedCalls[int](k.r)[kind]
		run := begin(t, task(k.node, "job", func(ctx context.Context) error {
			return inOrder(
				func() error { return statusQuery.Set(ctx, "text") },
				func() error { return call(ctx) },
				func() error { return runner.Sleep(ctx, "deploy", time.Hour) })
		}))
		check(t, goSignal.Send(ctx, k.r, run.ID(), 1))
		if kind == "update" {
			must(depositCents.Send(ctx, k.r, run.ID(), 1))(t)
		}
		k.Advance(time.Minute)
		equal(t, kind+": waits", waitsOf(k.describe(run.ID())), "[timer:deploy]")

		call = typedCalls[string](k.r)[kind]
		mentions(t, failsWith(t, run, runner.CodeInvalid), "does not decode from JSON as string")
		equal(t, kind+": attempts", k.describe(run.ID()).Attempt, 1)
		mentions(t, errorOf(runner.Query[int]("status").Get(ctx, k.r, run.ID())), "does not decode from JSON as int")
		equal(t, kind+": another run", succeeds(t, must(twice.Start(ctx, 2))(t)), 4)
	}
}
