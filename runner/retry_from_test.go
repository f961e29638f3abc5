package runner_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/runner/runnertest"
)

// failingAtD starts a run with the steps a to d, and waits until it has failed in the last.
func failingAtD(k kitNode, executed *list[string]) *runner.Run[none] {
	k.FailStep("d", runner.Permanent(errors.New("broken")))
	run := begins(k.node, "job", func(ctx context.Context) (_ none, err error) {
		for _, name := range []string{"a", "b", "c", "d"} {
			if err = do(ctx, name, noting(executed, name)); err != nil {
				break
			}
		}
		return none{}, err
	})
	_ = failsWith(k.t, run, runner.CodeError)
	return run
}

func TestRetryFromAnEarlierStep(t *testing.T) {
	onKits(t, func(t *testing.T, k kitNode) {
		var executed list[string]
		run := failingAtD(k, &executed)
		mentions(t, k.r.Retry(t.Context(), "job", runner.FromStep("z")), `no step "z"`)
		check(t, k.r.Retry(t.Context(), "job", runner.FromStep("b")))
		succeeds(t, run)
		equal(t, "executed", words(&executed), "a b c b c d")
	})
}

func TestRetryManyFromAnEarlierStep(t *testing.T) {
	t.Parallel()
	var executed list[string]
	k, all := newKit(t), runner.RunFilter{Job: "job"}
	run := failingAtD(k, &executed)
	matches(t, errorOf(k.r.RetryMany(t.Context(), all, runner.FromStep(""))), runner.ErrInvalid)
	equal(t, "retried from a step that none has", must(k.r.RetryMany(t.Context(), all, runner.FromStep("z")))(t), 0)
	equal(t, "retried", must(k.r.RetryMany(t.Context(), all, runner.FromStep("b")))(t), 1)
	succeeds(t, run)
	equal(t, "executed", words(&executed), "a b c b c d")
}

// A quoted is a job that pays a price from its first step through a child, and then fails while broken.
type quoted struct {
	kitNode
	price  int
	broken bool
	paid   list[string]
	run    *runner.Run[int]
}

func newQuoted(k kitNode, call func(ctx context.Context, pay *runner.Job[int, int], price int) (int, error)) *quoted {
	q := &quoted{kitNode: k, price: 10, broken: true}
	pay := define(k.node, "pay", func(ctx context.Context, price int) (int, error) {
		return price, do(ctx, "pay", func(context.Context) error {
			if q.paid.add(fmt.Sprint(price)); price == 13 {
				return runner.Permanent(errors.New("declined"))
			}
			return nil
		})
	})
	q.run = begins(k.node, "job", func(ctx context.Context) (int, error) {
		price, err := runner.Step(ctx, "quote", func(context.Context) (int, error) { return q.price, nil })
		if err == nil {
			price, err = call(ctx, pay, price)
		}
		if err != nil {
			return 0, err
		}
		return price, do(ctx, "ship", func(context.Context) error {
			if q.broken {
				return runner.Permanent(errors.New("broken"))
			}
			return nil
		})
	})
	_ = failsWith(k.t, q.run, runner.CodeError)
	return q
}

func TestRetryFromAStepStartsAChildAnewIfItsInputHasChanged(t *testing.T) {
	t.Parallel()
	for name, call := range map[string]func(context.Context, *runner.Job[int, int], int) (int, error){
		"child": func(ctx context.Context, pay *runner.Job[int, int], price int) (int, error) {
			return callChild(ctx, "pay", pay, price)
		},
		"item": func(ctx context.Context, pay *runner.Job[int, int], price int) (int, error) {
			paid, err := runner.Map(ctx, "pay", pay, []int{price})
			return append(paid, 0)[0], err
		},
	} {
		for _, replaying := range []runnertest.Option{nil, runnertest.ReplayAfterEveryStep()} {
			q := newQuoted(newKit(t, replaying, runnertest.WithRunnerOptions(withKey(t, "a"))), call)
			for _, retry := range []struct {
				price int
				from  runner.RetryOption
				paid  string
			}{
				{10, runner.FromStep("quote"), "10"},
				{13, runner.FromStep("quote"), "10 13"},
				{99, nil, "10 13 13"}, // The latest child is the one that is retried.
				{13, runner.FromStep("quote"), "10 13 13 13"},
				{20, runner.FromStep("quote"), "10 13 13 13 20"},
				{20, runner.FromStep("quote"), "10 13 13 13 20"},
			} {
				q.price = retry.price
				check(t, q.r.Retry(t.Context(), "job", retry.from))
				_ = failsWith(t, q.run, runner.CodeError)
				equal(t, name+": paid", words(&q.paid), retry.paid)
			}
			q.broken = false
			check(t, q.r.Retry(t.Context(), "job"))
			equal(t, name+": result", succeeds(t, q.run), 20)
		}
	}
}

// Such a child may have done half of its work, which a new one would repeat.
func TestRetryKeepsAChildFromBeforeItsStepWhateverItsInput(t *testing.T) {
	t.Parallel()
	for _, from := range []runner.RetryOption{nil, runner.FromStep("later")} {
		k, passes := newKit(t), 0
		child := define(k.node, "child", func(ctx context.Context, in int) (int, error) {
			return in, do(ctx, "work", func(context.Context) error { return nil })
		})
		k.FailStep("work", runner.Permanent(errors.New("broken")))
		run := begins(k.node, "job", func(ctx context.Context) (int, error) {
			passes++
			first, err := runner.StartChild(ctx, "first", child, passes)
			if err == nil {
				_, err = runner.StartChild(ctx, "later", child, 0)
			}
			if err != nil {
				return 0, err
			}
			return first.Result(ctx)
		})
		_ = failsWith(t, run, runner.CodeError)
		check(t, k.r.Retry(t.Context(), "job", from))
		equal(t, "the input that the child had", succeeds(t, run), 1)
	}
}
