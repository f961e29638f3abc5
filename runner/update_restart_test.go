package runner_test

import (
	"context"
	"testing"

	"github.com/tenure/tenure/runner"
)

func TestARequestThatARunEndedWithoutCanBeSentToItsSuccessor(t *testing.T) {
	onKits(t, func(t *testing.T, k kitNode) {
		job := define(k.node, "job", func(ctx context.Context, _ none) (int, error) {
			if n, err := goSignal.Wait(ctx, "go", 0); err != nil || n == 0 {
				return 0, err
			}
			return depositCents.Handle(ctx, "deposit", double)
		})
		send := func() (int, error) {
			return depositCents.Send(t.Context(), k.r, "job", 21, runner.WithSignalKey("once"))
		}
		begin(t, job, runner.WithID("job"), runner.WithSignal(goSignal, 0))
		matches(t, errorOf(send()), runner.ErrEnded)
		begin(t, job, runner.WithID("job"), runner.WithSignal(goSignal, 1))
		equal(t, "answer", must(send())(t), 42)
	})
}
