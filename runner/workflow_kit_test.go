package runner_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/runner/runnertest"
)

// A kitNode is a node on the test kit.
type kitNode struct {
	*node
	*runnertest.Kit
	r *runner.Runner
}

func newKit(t *testing.T, opts ...runnertest.Option) kitNode {
	kit := runnertest.New(opts...)
	return kitNode{&node{Runner: kit.Runner(), t: t, log: &list[string]{}}, kit, kit.Runner()}
}

// onKits runs a test with and without a replay after every step.
func onKits(t *testing.T, test func(*testing.T, kitNode)) {
	t.Parallel()
	t.Run("plain", func(t *testing.T) { test(t, newKit(t)) })
	t.Run("replaying", func(t *testing.T) { test(t, newKit(t, runnertest.ReplayAfterEveryStep())) })
}

// begins defines a job without input, and starts a run with the job's name as its id.
func begins[Out any](n *node, name string, fn func(context.Context) (Out, error), opts ...runner.JobOption) *runner.Run[Out] {
	n.t.Helper()
	return begin(n.t, define(n, name, func(ctx context.Context, _ none) (Out, error) { return fn(ctx) }, opts...), runner.WithID(name))
}

// inOrder stops at the first error.
func inOrder(parts ...func() error) error {
	for _, part := range parts {
		if err := part(); err != nil {
			return err
		}
	}
	return nil
}

func matches(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got error %v, want %v", err, want)
	}
}

func waitsOf(run runner.RunDetails) string {
	var waits []string
	for _, wait := range run.Waits {
		waits = append(waits, wait.Kind+":"+wait.Name)
	}
	return fmt.Sprint(waits)
}

const (
	goSignal     = runner.Signal[int]("go")
	stopSignal   = runner.Signal[int]("stop")
	statusQuery  = runner.Query[string]("status")
	depositCents = runner.Update[int, int]("deposit")
)

func TestAMisusedCallFailsItsRunOnceAndSaysWhy(t *testing.T) {
	t.Parallel()
	k := newKit(t)
	twice := define(k.node, "twice", double)
	text := runner.Remote[int, string](k.r, "twice")
	check := func(ctx context.Context, name, key string) error { return errorOf(runner.Lock(ctx, name, key)) }
	for want, fn := range map[string]func(context.Context) error{
		"it has no cases": func(ctx context.Context) error { return errorOf(runner.Select(ctx, "s")) },
		`two of its cases are named "go"`: func(ctx context.Context) error {
			return errorOf(runner.Select(ctx, "s", goSignal.Case(nil), runner.After("go", 1)))
		},
		"the name of a case is empty": func(ctx context.Context) error { return errorOf(runner.Select(ctx, "s", runner.Case{})) },
		"handler of update":           func(ctx context.Context) error { return errorOf(depositCents.Handle(ctx, "h", nil)) },
		"holds no lock":               func(ctx context.Context) error { return runner.Unlock(ctx, "l") },
		"not reentrant":               func(ctx context.Context) error { return errors.Join(check(ctx, "a", "k"), check(ctx, "b", "k")) },
		"the key is empty":            func(ctx context.Context) error { return check(ctx, "a", "") },
		"call Unlock first": func(ctx context.Context) error {
			return errors.Join(check(ctx, "a", "k"), runner.Continue(ctx, none{}))
		},
		"Continue is called inside": func(ctx context.Context) error {
			return do(ctx, "s", func(ctx context.Context) error { return runner.Continue(ctx, none{}) })
		},
		"the next input cannot be stored": func(ctx context.Context) error { return runner.Continue(ctx, func() {}) },
		"the input does not decode":       func(ctx context.Context) error { return runner.Continue(ctx, "text") },
		"is set inside step": func(ctx context.Context) error {
			return do(ctx, "s", func(ctx context.Context) error { return statusQuery.Set(ctx, "x") })
		},
		"at most 16 queries": func(ctx context.Context) error {
			for i := range 17 {
				_ = runner.Query[int](fmt.Sprint(i)).Set(ctx, i)
			}
			return nil
		},
		"the limit is 100000": func(ctx context.Context) error { return errorOf(runner.Map(ctx, "m", twice, make([]int, 100_001))) },
		"WithParallel: 501": func(ctx context.Context) error {
			return errorOf(runner.Map(ctx, "m", twice, []int{1}, runner.WithParallel(501)))
		},
		"item 0: its stored result does not decode": func(ctx context.Context) error { return errorOf(runner.Map(ctx, "m", text, []int{1})) },
		"a map's item and a step": func(ctx context.Context) error {
			return errors.Join(do(ctx, "m/0", func(context.Context) error { return nil }), errorOf(runner.Map(ctx, "m", twice, []int{1})))
		},
		"cannot be detached": func(ctx context.Context) error { return runner.Compensate(ctx, "c", twice, 1, runner.Detached()) },
		"must not be negative": func(ctx context.Context) error {
			return do(ctx, "s", func(context.Context) error { return nil }, runner.WithStepTimeout(-1))
		},
	} {
		run := begin(t, task(k.node, want, fn))
		_, err := result(t, run)
		mentions(t, err, want)
		if code := runner.Code(err); code != runner.CodeInvalid && code != runner.CodeTooLarge {
			t.Errorf("%s: the code is %q", want, code)
		}
		equal(t, want+": attempts", k.describe(run.ID()).Attempt, 1)
		equal(t, want+": the key's holder", must(k.r.DescribeLock(t.Context(), "k"))(t).Holder, "")
	}

	ctx := t.Context()
	for _, err := range []error{
		errorOf(runner.Select(ctx, "s")), errorOf(runner.Patched(ctx, "p")), check(ctx, "l", "k"), runner.Unlock(ctx, "l"),
		runner.Continue(ctx, 1), statusQuery.Set(ctx, ""), errorOf(runner.Map(ctx, "m", twice, nil)),
		errorOf(twice.Start(ctx, 1, runner.WithSignal(goSignal, 1))),
		errorOf(twice.Start(ctx, 1, runner.WithID("x"), runner.WithSignal(goSignal, 1), runner.WithSignal(goSignal, 2))),
		errorOf(twice.Start(runner.Carry(ctx, "big", string(make([]byte, 5000))), 1)),
		errorOf(runner.Update[int, int]("").Send(ctx, k.r, "x", 1)),
		errorOf(k.r.DescribeLock(ctx, "")), k.r.Retry(ctx, "x", runner.FromStep("")),
		errorOf(runner.Define(k.r, "a", double, runner.WithOnEnd[int](nil))),
		errorOf(runner.Define(k.r, "a", double, runner.WithOnEnd(runner.Remote[runner.RunInfo, int](k.r, "a")))),
		errorOf(runner.Define(k.r, "a", double, runner.WithOnEnd(runner.Remote[runner.RunInfo, int](newKit(t).r, "b")))),
	} {
		matches(t, err, runner.ErrInvalid)
	}
}
