package runner_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/runner/runnertest"
)

func TestSelectTakesWhatArrivedFirstAndLeavesTheRest(t *testing.T) {
	onKits(t, func(t *testing.T, k kitNode) {
		run := begins(k.node, "job", func(ctx context.Context) (log string, _ error) {
			for i := range 4 {
				var v int
				won, err := runner.Select(ctx, fmt.Sprint(i), goSignal.Case(&v), stopSignal.Case(&v),
					runner.After("later", 2*time.Hour), runner.After("late", time.Hour))
				if err != nil {
					return "", err
				}
				log += fmt.Sprint(won, v, " ")
			}
			return log, nil
		})
		k.Advance(0)
		equal(t, "waits", waitsOf(k.describe("job")), "[signal:go signal:stop timer:late]")
		for i, sig := range []runner.Signal[int]{stopSignal, goSignal, stopSignal} { // all in one millisecond
			check(t, sig.Send(t.Context(), k.r, "job", i+1))
		}
		began := k.Now()
		equal(t, "result", succeeds(t, run), "stop1 go2 stop3 late0 ")
		equal(t, "time", k.Now().Sub(began), time.Hour)
		equal(t, "stored choice", k.describe("job").Steps[3].Won, "late")
	})
}

func TestSelectNamesAChildThatFailedAndRetryMendsIt(t *testing.T) {
	onKits(t, func(t *testing.T, k kitNode) {
		check(t, runnertest.Mock(k.Kit, "quote", func(context.Context, int) (int, error) { return 0, errors.New("down") }))
		var winner string
		run := begins(k.node, "job", func(ctx context.Context) (price int, _ error) {
			child, err := runner.StartChild(ctx, "quote", runner.Remote[int, int](k.r, "quote"), 4)
			if err == nil {
				winner, err = runner.Select(ctx, "first", child.Case(&price), runner.After("late", time.Hour))
			}
			return price, err
		})
		mentions(t, failsWith(t, run, runner.CodeError), "down")
		equal(t, "winner", winner, "quote")
		check(t, runnertest.Mock(k.Kit, "quote", double))
		check(t, k.r.Retry(t.Context(), "job"))
		equal(t, "result", succeeds(t, run), 8)
	})
}

func TestAStoredChoiceThatNoLongerFitsFailsTheRun(t *testing.T) {
	t.Parallel()
	for want, changed := range map[string]runner.Case{
		"no longer one of its cases": stopSignal.Case(nil),
		"does not decode":            runner.Signal[string]("go").Case(nil),
	} {
		k, only := newKit(t), goSignal.Case(nil)
		run := begins(k.node, "job", func(ctx context.Context) (none, error) {
			return none{}, errors.Join(errorOf(runner.Select(ctx, "s", only)), runner.Sleep(ctx, "nap", time.Hour))
		})
		check(t, goSignal.Send(t.Context(), k.r, "job", 1))
		k.Advance(0)
		only = changed
		mentions(t, failsWith(t, run, runner.CodeInvalid), want)
	}
}

func TestAQueryNeverGoesBack(t *testing.T) {
	onKits(t, func(t *testing.T, k kitNode) {
		var highest string
		job := define(k.node, "job", func(ctx context.Context, generation int) (none, error) {
			for i := range 6 {
				if err := statusQuery.Set(ctx, fmt.Sprint(generation, i)); err != nil {
					return none{}, err
				}
				seen := must(statusQuery.Get(ctx, k.r, "job"))(t)
				if highest = max(highest, fmt.Sprint(generation, i)); seen != highest {
					t.Errorf("a reader sees %q after %q", seen, highest)
				}
				if i%2 == 1 {
					if err := runner.Sleep(ctx, fmt.Sprint(i), time.Hour); err != nil {
						return none{}, err
					}
				}
			}
			if generation == 0 {
				return none{}, runner.Continue(ctx, 1)
			}
			return none{}, nil
		})
		run := must(job.Start(t.Context(), 0, runner.WithID("job")))(t)
		matches(t, errorOf(statusQuery.Get(t.Context(), k.r, "job")), runner.ErrNotFound)
		succeeds(t, run)
		equal(t, "after the end", string(k.describe("job").Queries["status"]), `"1 5"`)
		matches(t, errorOf(runner.Query[int]("status").Get(t.Context(), k.r, "job")), runner.ErrInvalid)
	})
}

func TestAQueryIsNotLeftAtTheValueOfAFailedAttempt(t *testing.T) {
	t.Parallel()
	k := newKit(t)
	begins(k.node, "job", func(ctx context.Context) (int, error) {
		if at, _ := runner.Current(ctx); at.Number == 1 {
			return 0, errors.Join(statusQuery.Set(ctx, "trying"), statusQuery.Set(ctx, "failing"), errors.New("down"))
		}
		_ = statusQuery.Set(ctx, "waiting")
		return goSignal.Wait(ctx, "go", 0)
	})
	k.Advance(time.Minute)
	equal(t, "status", must(statusQuery.Get(t.Context(), k.r, "job"))(t), "waiting")
}

func TestPatchedIsFalseOnlyForRunsThatHadPassedIt(t *testing.T) {
	onKits(t, func(t *testing.T, k kitNode) {
		var deployed bool
		job := define(k.node, "job", func(ctx context.Context, _ none) (answers [2]bool, err error) {
			for i := 0; i < 2 && err == nil; i++ {
				if err = runner.Sleep(ctx, fmt.Sprint("before ", i), time.Hour); deployed && err == nil {
					answers[i], err = runner.Patched(ctx, "new")
				}
			}
			return answers, err
		})
		past := begin(t, job)
		k.Advance(90 * time.Minute)
		before := begin(t, job)
		k.Advance(0)
		deployed = true
		fresh := begin(t, job)
		equal(t, "answers", fmt.Sprint(succeeds(t, past), succeeds(t, before), succeeds(t, fresh)), "[false false] [true true] [true true]")
	})
}

func TestAStepTimesOutForEachTry(t *testing.T) {
	t.Parallel()
	k := newKit(t)
	var tries list[string]
	run := begin(t, task(k.node, "job", func(ctx context.Context) error {
		return do(ctx, "hang", func(ctx context.Context) error {
			at, _ := runner.Current(ctx)
			tries.add(fmt.Sprint(at.StepAttempt))
			<-ctx.Done()
			return ctx.Err()
		}, runner.WithStepTimeout(time.Millisecond), runner.WithStepRetry(quick(3)))
	}))
	mentions(t, failsWith(t, run, runner.CodeTimeout), "timed out after 1ms")
	equal(t, "tries", words(&tries), "1 2 3")
}

func TestTheLoggerIsQuietOnReplay(t *testing.T) {
	t.Parallel()
	for _, replaying := range []runnertest.Option{nil, runnertest.ReplayAfterEveryStep()} {
		var out strings.Builder
		k := newKit(t, replaying, runnertest.WithRunnerOptions(runner.WithLogger(slog.New(slog.NewTextHandler(&out, nil)))))
		twice := define(k.node, "twice", double)
		succeeds(t, begins(k.node, "job", func(ctx context.Context) (none, error) {
			var child *runner.ChildRun[int]
			say := func(word string) func() error { return func() error { runner.Logger(ctx).Info(word); return nil } }
			return none{}, inOrder(say("first"),
				func() error {
					return do(ctx, "s", func(ctx context.Context) error { runner.Logger(ctx).Info("inside"); return nil })
				},
				say("second"), func() error { return runner.Sleep(ctx, "nap", time.Hour) },
				func() (err error) { child, err = runner.StartChild(ctx, "c", twice, 1); return err },
				say("third"), func() error { return errorOf(child.Result(ctx)) }, say("last"))
		}))
		var records []string
		for line := range strings.Lines(out.String()) {
			_, record, _ := strings.Cut(line, "msg=")
			records = append(records, strings.Replace(strings.TrimSpace(record), " job=job run=job attempt=1", "+", 1))
		}
		equal(t, "records", fmt.Sprint(records), "[first+ inside+ step=s second+ third+ last+]")
	}
}

func TestOneChildIsCancelledAndADetachedOneOutlivesItsParent(t *testing.T) {
	onKits(t, func(t *testing.T, k kitNode) {
		sleeper := task(k.node, "sleeper", func(ctx context.Context) error { return runner.Sleep(ctx, "nap", time.Hour) })
		k.FailStep("last", runner.Permanent(errors.New("broken")))
		run := begins(k.node, "job", func(ctx context.Context) (none, error) {
			var unwanted *runner.ChildRun[none]
			return none{}, inOrder(
				func() (err error) { unwanted, err = runner.StartChild(ctx, "unwanted", sleeper, none{}); return err },
				func() error { return errorOf(runner.StartChild(ctx, "free", sleeper, none{}, runner.Detached())) },
				func() error { return errorOf(runner.StartChild(ctx, "tied", sleeper, none{})) },
				func() error { return unwanted.Cancel(ctx) },
				func() error { return do(ctx, "last", func(context.Context) error { return nil }) })
		})
		states := func() string {
			return fmt.Sprint(k.describe("job/unwanted").State, " ", k.describe("job/free").State, " ", k.describe("job/tied").State)
		}
		_ = failsWith(t, run, runner.CodeError)
		k.Advance(0)
		equal(t, "after the failure", states(), "cancelled waiting cancelled")
		check(t, k.r.Retry(t.Context(), "job"))
		succeeds(t, run)
		k.Advance(2 * time.Hour)
		equal(t, "after the retry", states(), "cancelled succeeded succeeded")
	})
}
