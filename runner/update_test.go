package runner_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

// ledger continues after each request, so that every sender's answer is of an earlier generation.
func ledger(ctx context.Context, balance int) (int, error) {
	won, err := runner.Select(ctx, "next", stopSignal.Case(nil), depositCents.Case(&balance, func(_ context.Context, cents int) (int, error) {
		if balance+cents < 0 {
			return 0, runner.WithCode(errors.New("overdrawn"), "overdrawn")
		}
		return balance + cents, nil
	}))
	if won == "stop" || err != nil && !errors.Is(err, runner.ErrRefused) {
		return balance, err
	}
	return 0, runner.Continue(ctx, balance)
}

func TestAnUpdateIsAnsweredOrRefusedOnce(t *testing.T) {
	onKits(t, func(t *testing.T, k kitNode) {
		ctx, key := t.Context(), runner.WithSignalKey("first")
		run := must(define(k.node, "ledger", ledger).Start(ctx, 0, runner.WithID("id")))(t)
		equal(t, "answer", must(depositCents.Send(ctx, k.r, "id", 5, key))(t), 5)
		for code, err := range map[string]error{
			"overdrawn":        errorOf(depositCents.Send(ctx, k.r, "id", -9)),
			runner.CodeInvalid: errorOf(runner.Update[string, int]("deposit").Send(ctx, k.r, "id", "text")),
		} {
			matches(t, err, runner.ErrRefused)
			equal(t, "code", runner.Code(err), code)
		}
		check(t, runner.Signal[int]("deposit").Send(ctx, k.r, "id", 100, key)) // A signal is no request.
		equal(t, "next answer", must(depositCents.Send(ctx, k.r, "id", 2))(t), 7)
		check(t, stopSignal.Send(ctx, k.r, "id", 0))
		equal(t, "result", succeeds(t, run), 7)
		equal(t, "repeated after the end", must(depositCents.Send(ctx, k.r, "id", 5, key))(t), 5)
		matches(t, errorOf(depositCents.Send(ctx, k.r, "id", 5)), runner.ErrEnded)
		matches(t, errorOf(depositCents.Send(ctx, k.r, "nobody", 5)), runner.ErrNotFound)
	})
}

func TestARequestThatItsRunNeverTookDoesNotReachTheRetriedRun(t *testing.T) {
	onKits(t, func(t *testing.T, k kitNode) {
		k.FailStep("open", runner.Permanent(errors.New("broken")))
		run := begins(k.node, "id", func(ctx context.Context) (int, error) {
			if err := do(ctx, "open", func(context.Context) error { return nil }); err != nil {
				return 0, err
			}
			return depositCents.Handle(ctx, "one", double, runner.WithStepRetry(quick(2)))
		})
		key := runner.WithSignalKey("k")
		_, err := depositCents.Send(t.Context(), k.r, "id", 1, key)
		matches(t, err, runner.ErrEnded)
		equal(t, "unread", fmt.Sprint(k.describe("id").Updates), "[deposit]")
		check(t, k.r.Retry(t.Context(), "id"))
		k.Advance(time.Hour)
		equal(t, "waits", waitsOf(k.describe("id")), "[update:deposit]")
		k.FailStep("one", errors.New("once"))
		equal(t, "answer", must(depositCents.Send(t.Context(), k.r, "id", 2, key))(t), 4)
		equal(t, "result", succeeds(t, run), 4)
	})
}

func TestConcurrentSendersEachGetTheirOwnAnswer(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	n, client := newNode(t, db), newNode(t, db)
	must(define(n, "ledger", ledger).Start(t.Context(), 0, runner.WithID("id")))(t)
	n.start()
	ctx, cancel := context.WithTimeout(t.Context(), mongotest.Patience)
	defer cancel()
	const keys = 15
	var answers [2][keys]int
	var sending sync.WaitGroup
	for i := range 2 * keys {
		sending.Go(func() {
			var err error
			if answers[i%2][i/2], err = depositCents.Send(ctx, client.Runner, "id", 1, runner.WithSignalKey(fmt.Sprint(i/2))); err != nil {
				t.Error(err)
			}
		})
	}
	sending.Wait()
	equal(t, "the answers to one key", answers[0], answers[1])
	for i, balance := range slices.Sorted(slices.Values(answers[0][:])) {
		equal(t, "balance", balance, i+1)
	}
}
