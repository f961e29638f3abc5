package runnertest_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/runner/runnertest"
)

type none = struct{}

type effects struct {
	mu sync.Mutex
	l  []string
}

func (e *effects) step(ctx context.Context, name string) error {
	_, err := runner.Step(ctx, name, func(context.Context) (none, error) {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.l = append(e.l, name)
		return none{}, nil
	})
	return err
}

func task(k *runnertest.Kit, name string, fn func(context.Context) error, o ...runner.JobOption) *runner.Job[none, none] {
	j, err := runner.Define(k.Runner(), name, func(ctx context.Context, _ none) (none, error) { return none{}, fn(ctx) }, o...)
	if err != nil {
		panic(err)
	}
	return j
}

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var errBroken = runner.Permanent(errors.New("broken"))

func TestRetryKeepsAFailureThatNewGoroutinesHandled(t *testing.T) {
	k, e := runnertest.New(), &effects{}
	all := func(ctx context.Context, names ...string) error {
		var g errgroup.Group
		for _, n := range names {
			g.Go(func() error { return e.step(ctx, n) })
		}
		return g.Wait()
	}
	run, _ := task(k, "order", func(ctx context.Context) error {
		if err := all(ctx, "charge-card", "reserve"); errors.Is(err, runner.ErrHalted) {
			return err
		} else if err != nil {
			if err := all(ctx, "charge-wallet"); err != nil {
				return err
			}
		}
		return all(ctx, "ship", "mail")
	}).Start(t.Context(), none{})
	k.FailStep("charge-card", errBroken)
	k.FailStep("ship", errBroken)
	_, err := run.Result(t.Context())
	if err == nil {
		t.Fatal("the run did not fail")
	}
	succeed(t, k.Runner().Retry(t.Context(), run.ID()))
	_, err = run.Result(t.Context())
	if s := fmt.Sprint(e.l); err != nil || len(e.l) != 4 {
		t.Fatal(s, err)
	}
}

func TestOneRetryReopensChildrenWhoseFailuresWereOnlyCounted(t *testing.T) {
	k := runnertest.New()
	down := true
	pay := task(k, "pay", func(ctx context.Context) error {
		if err := runner.Sleep(ctx, "s", time.Minute); err != nil || !down {
			return err
		}
		return errBroken
	})
	run, _ := task(k, "payroll", func(ctx context.Context) error {
		var cs []*runner.ChildRun[none]
		for i := range 3 {
			c, err := runner.StartChild(ctx, fmt.Sprint("c", i), pay, none{})
			if err != nil {
				return err
			}
			cs = append(cs, c)
		}
		failed := 0
		for _, c := range cs {
			if _, err := c.Result(ctx); errors.Is(err, runner.ErrHalted) {
				return err
			} else if err != nil {
				failed++
			}
		}
		if failed > 0 {
			return runner.Permanent(fmt.Errorf("%d of 3 failed", failed))
		}
		return nil
	}).Start(t.Context(), none{})
	_, err := run.Result(t.Context())
	if err == nil {
		t.Fatal("the run did not fail")
	}
	down = false
	succeed(t, k.Runner().Retry(t.Context(), run.ID()))
	_, err = run.Result(t.Context())
	succeed(t, err)
}

// The first error cancels the sibling. After Retry the sibling must execute.
func TestRetryReopensWhatTheFirstErrorCancelled(t *testing.T) {
	k, e := runnertest.New(), &effects{}
	const approval = runner.Signal[bool]("approval")
	down := true
	run, _ := task(k, "j", func(ctx context.Context) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		errs := make(chan error, 2)
		go func() {
			err := e.step(ctx, "reserve")
			if err == nil {
				_, err = approval.Wait(ctx, "review", 0)
			}
			errs <- err
		}()
		go func() {
			_, err := runner.Step(ctx, "ask", func(ctx context.Context) (none, error) {
				if down {
					<-ctx.Done()
					return none{}, ctx.Err()
				}
				e.mu.Lock()
				defer e.mu.Unlock()
				e.l = append(e.l, "ask")
				return none{}, nil
			})
			errs <- err
		}()
		var first error
		for range 2 {
			if err := <-errs; err != nil && first == nil {
				first = err
				cancel()
			}
		}
		return first
	}, runner.WithRetry(runner.RetryPolicy{MaxAttempts: 1})).Start(t.Context(), none{})
	k.FailStep("reserve", errBroken)
	_, err := run.Result(t.Context())
	if err == nil {
		t.Fatal("the run did not fail")
	}
	down = false
	succeed(t, k.Runner().Retry(t.Context(), run.ID()))
	k.Advance(1000 * time.Hour)
	if len(e.l) != 2 {
		t.Error("after Retry and 1000 h, executed only", e.l)
	}
	_ = approval.Send(t.Context(), k.Runner(), run.ID(), true)
	if _, err = run.Result(t.Context()); err != nil {
		t.Error("after the signal:", err, e.l)
	}
}

func TestRetryKeepsTheEndOfASleep(t *testing.T) {
	k := runnertest.New()
	began := k.Now()
	run, _ := task(k, "j", func(ctx context.Context) error { return runner.Sleep(ctx, "trial", 30*24*time.Hour) }).Start(t.Context(), none{})
	k.Advance(29 * 24 * time.Hour)
	succeed(t, k.Runner().Cancel(t.Context(), run.ID()))
	k.Advance(0)
	succeed(t, k.Runner().Retry(t.Context(), run.ID()))
	_, err := run.Result(t.Context())
	if days := k.Now().Sub(began).Hours() / 24; err != nil || days > 31 {
		t.Fatal(days, "days", err)
	}
}

// Race a child against a signal, cancel the loser, and then wait for the child after all.
func TestAChildThatLostARaceCanBeAwaitedAgain(t *testing.T) {
	k, e := runnertest.New(), &effects{}
	const nudge = runner.Signal[bool]("nudge")
	child := task(k, "child", func(ctx context.Context) error { return runner.Sleep(ctx, "s", time.Hour) })
	run, _ := task(k, "j", func(ctx context.Context) error {
		c, err := runner.StartChild(ctx, "c", child, none{})
		if err != nil {
			return err
		}
		type won struct {
			who string
			err error
		}
		race, cancel := context.WithCancel(ctx)
		first := make(chan won, 2)
		go func() { _, err := c.Result(race); first <- won{"on-time", err} }()
		go func() { _, err := nudge.Wait(race, "n", 0); first <- won{"late", err} }()
		w := <-first
		cancel()
		if w.err != nil {
			return w.err
		}
		if err := e.step(ctx, w.who); err != nil {
			return err
		}
		_, err = c.Result(ctx)
		if err != nil {
			return err
		}
		for i := range 8 {
			if err := runner.Sleep(ctx, fmt.Sprint("s", i), time.Hour); err != nil {
				return err
			}
		}
		return nil
	}).Start(t.Context(), none{})
	k.Advance(time.Minute)
	_ = nudge.Send(t.Context(), k.Runner(), run.ID(), true)
	_, err := run.Result(t.Context())
	if err != nil || len(e.l) != 1 {
		t.Fatal(e.l, err)
	}
}
