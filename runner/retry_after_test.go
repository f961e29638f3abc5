package runner_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/runner/runnertest"
)

func TestAnErrorSaysWhenToTryAgain(t *testing.T) {
	t.Parallel()
	busy := errors.New("429")
	for name, c := range map[string]struct {
		err         error
		tries, code string
	}{
		"RetryAfter spends attempts":  {runner.RetryAfter(busy, time.Hour), "0s 1h0m0s", runner.CodeError},
		"and keeps the code":          {runner.RetryAfter(runner.WithCode(busy, "busy"), time.Hour), "0s 1h0m0s", "busy"},
		"a time that has passed":      {runner.RetryAfter(busy, -time.Hour), "0s 1ms", runner.CodeError},
		"Snooze spends none":          {runner.Snooze(time.Hour), "0s 1h0m0s 2h0m0s 3h0m0s", ""},
		"also when wrapped":           {fmt.Errorf("%w: %w", busy, runner.Snooze(time.Minute)), "0s 1m0s 2m0s 3m0s", ""},
		"Permanent beats RetryAfter":  {runner.RetryAfter(runner.Permanent(busy), time.Hour), "0s", runner.CodeError},
		"Permanent also beats Snooze": {runner.Permanent(runner.Snooze(time.Hour)), "0s", runner.CodeError},
	} {
		for _, where := range []string{"job", "step"} {
			t.Run(name+" in a "+where, func(t *testing.T) {
				kit, policy := runnertest.New(), runner.RetryPolicy{MaxAttempts: 2}
				began, tries := kit.Now(), &list[string]{}
				try := func(context.Context) error {
					if tries.add(kit.Now().Sub(began).String()); len(tries.all()) > 3 {
						return nil
					}
					return c.err
				}
				job := must(runner.Define(kit.Runner(), "job", func(ctx context.Context, _ none) (none, error) {
					if where == "step" {
						return none{}, do(ctx, "call", try, runner.WithStepRetry(policy))
					}
					return none{}, try(ctx)
				}, runner.WithRetry(policy)))(t)
				_ = failsWith(t, begin(t, job), c.code)
				equal(t, "tries", words(tries), c.tries)
			})
		}
	}
	check(t, runner.RetryAfter(nil, time.Hour))
}

func TestTheRunTimeoutEndsSnoozing(t *testing.T) {
	t.Parallel()
	kit := runnertest.New()
	job := must(runner.Define(kit.Runner(), "job", func(context.Context, none) (none, error) {
		return none{}, runner.Snooze(time.Hour)
	}, runner.WithRunTimeout(90*time.Minute)))(t)
	run := begin(t, job)
	_ = failsWith(t, run, runner.CodeRunTimeout)
	equal(t, "history", outcomes(must(kit.Runner().DescribeRun(t.Context(), run.ID()))(t)), "snoozed snoozed failed:run_timeout")
}
