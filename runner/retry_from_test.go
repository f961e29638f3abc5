package runner_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/mongotest"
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

func TestAnUnfinishedChildIsCancelledWhenAnotherTakesItsPlace(t *testing.T) {
	t.Parallel()
	k, price := newKit(t), 10
	var paid list[string]
	pay := define(k.node, "pay", func(ctx context.Context, price int) (none, error) {
		if err := runner.Sleep(ctx, "due", time.Hour); err != nil {
			return none{}, err
		}
		return none{}, do(ctx, "pay", noting(&paid, fmt.Sprint(price)))
	})
	k.FailStep("ship", runner.Permanent(errors.New("broken")))
	run := begins(k.node, "job", func(ctx context.Context) (none, error) {
		price, err := runner.Step(ctx, "quote", func(context.Context) (int, error) { return price, nil })
		return none{}, inOrder(
			func() error { return err },
			func() error { return errorOf(runner.StartChild(ctx, "pay", pay, price, runner.Detached())) },
			func() error { return errorOf(runner.StartChild(ctx, "fee", pay, 1, runner.Detached())) },
			func() error { return do(ctx, "ship", func(context.Context) error { return nil }) })
	})
	_ = failsWith(t, run, runner.CodeError)
	k.Advance(time.Minute)
	price = 20
	check(t, k.r.Retry(t.Context(), "job", runner.FromStep("quote")))
	succeeds(t, run)
	k.Advance(2 * time.Hour)
	equal(t, "paid", words(&paid), "1 20")
	equal(t, "the earlier child", k.describe("job/pay").State, runner.StateCancelled)
}

// An older node would take the results of the earlier items.
func TestARetryFromAStepComparesItemsByIndexAndHidesTheRunFromOlderNodes(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	n := newNode(t, db)
	var paid list[string]
	var mended atomic.Bool
	pay := define(n, "pay", func(ctx context.Context, payee string) (string, error) {
		attempt, _ := runner.Current(ctx)
		return attempt.RunID, do(ctx, "pay", noting(&paid, payee))
	})
	run := begins(n, "job", func(ctx context.Context) ([]string, error) {
		payees, err := runner.Step(ctx, "list", func(context.Context) ([]string, error) {
			if mended.Load() {
				return []string{"a", "c", "d"}, nil
			}
			return []string{"a", "b"}, nil
		})
		if err != nil {
			return nil, err
		}
		ids, err := runner.Map(ctx, "pay", pay, payees, runner.WithParallel(1))
		if err == nil && !mended.Load() {
			err = runner.Permanent(errors.New("broken"))
		}
		return ids, err
	})
	stop := n.start()
	_ = failsWith(t, run, runner.CodeError)
	stop()
	mended.Store(true)
	check(t, n.Retry(t.Context(), "job", runner.FromStep("list")))
	equal(t, "its format, without a memo", fmt.Sprint(formatOf(t, db, "job"), len(n.describe("job").Steps)), "2 0")
	n.start()
	equal(t, "the items", fmt.Sprint(succeeds(t, run)), "[job/pay/0 job/pay/1~r1 job/pay/2]")
	equal(t, "paid", words(&paid), "a b c d")
	equal(t, "its format at the end", formatOf(t, db, "job"), 1)
}

func TestAChildIsReplacedInAnyGenerationAndComparedByItsFirstInput(t *testing.T) {
	t.Parallel()
	k, price := newKit(t), 10
	var paid list[string]
	pay := define(k.node, "pay", func(ctx context.Context, price int) (none, error) {
		if price > 0 {
			return none{}, runner.Continue(ctx, -price)
		}
		attempt, _ := runner.Current(ctx)
		return none{}, do(ctx, "pay", noting(&paid, fmt.Sprint(attempt.RunID, price)))
	})
	brokenIn := 0
	job := define(k.node, "job", func(ctx context.Context, month int) (none, error) {
		price, err := runner.Step(ctx, "quote", func(context.Context) (int, error) { return price, nil })
		if err == nil {
			_, err = callChild(ctx, "pay", pay, price)
		}
		switch {
		case err != nil:
			return none{}, err
		case month == brokenIn:
			return none{}, runner.Permanent(errors.New("broken"))
		}
		return none{}, runner.Continue(ctx, month+1)
	})
	run := must(job.Start(t.Context(), 0, runner.WithID("job")))(t)
	_ = failsWith(t, run, runner.CodeError)
	for _, retry := range [][2]int{{10, 0}, {20, 1}, {20, 1}, {30, 1}} {
		price, brokenIn = retry[0], retry[1]
		check(t, k.r.Retry(t.Context(), "job", runner.FromStep("quote")))
		_ = failsWith(t, run, runner.CodeError)
	}
	equal(t, "paid", words(&paid), "job/pay-10 job/pay~r2-20 job~1/pay-20 job~1/pay~r4-30")
}

// A retry from a step often follows a deploy.
func TestAFieldThatADeployAddsToAnInputDoesNotReplaceAChild(t *testing.T) {
	t.Parallel()
	type before struct{ Cents int }
	type after struct {
		Cents int
		Note  string
	}
	k := newKit(t, runnertest.WithRunnerOptions(withKey(t, "a")))
	var paid list[string]
	define(k.node, "pay", func(ctx context.Context, in after) (none, error) {
		return none{}, do(ctx, "pay", noting(&paid, fmt.Sprint(in.Cents, in.Note)))
	})
	payAll := childAndItem(k.r, before{1}, before{2})
	run := begins(k.node, "job", func(ctx context.Context) (none, error) {
		return none{}, inOrder(func() error { return payAll(ctx) }, func() error { return runner.Permanent(errors.New("broken")) })
	})
	_ = failsWith(t, run, runner.CodeError)
	for _, retry := range []struct{ note, paid string }{{"", "1 2"}, {"x", "1 2 1x 2x"}} {
		payAll = childAndItem(k.r, after{1, retry.note}, after{2, retry.note})
		check(t, k.r.Retry(t.Context(), "job", runner.FromStep("child")))
		_ = failsWith(t, run, runner.CodeError)
		equal(t, "paid", words(&paid), retry.paid)
	}
}

func childAndItem[In any](r *runner.Runner, child, item In) func(context.Context) error {
	pay := runner.Remote[In, none](r, "pay")
	return func(ctx context.Context) error {
		return inOrder(
			func() error { return errorOf(callChild(ctx, "child", pay, child)) },
			func() error { return errorOf(runner.Map(ctx, "items", pay, []In{item})) })
	}
}
