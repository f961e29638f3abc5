package runner_test

import (
	"context"
	"errors"
	"testing"

	"github.com/tenure/tenure/runner"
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
