package runner_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/runner/runnertest"
)

// An approval with a deadline of three days, and a reminder after each of the first two.
func ExampleSelect() {
	const approve, reject = runner.Signal[string]("approve"), runner.Signal[string]("reject")
	ctx, kit := context.Background(), runnertest.New()
	review, _ := runner.Define(kit.Runner(), "review", func(ctx context.Context, expense string) (string, error) {
		for day := 1; ; day++ {
			var by string
			won, err := runner.Select(ctx, fmt.Sprint("day ", day), approve.Case(&by), reject.Case(&by), runner.After("silence", 24*time.Hour))
			switch {
			case err != nil:
				return "", err
			case won != "silence":
				return expense + ": " + won + " by " + by, nil
			case day == 3:
				return expense + ": expired", nil
			}
			if _, err := runner.Step(ctx, fmt.Sprint("remind ", day), func(context.Context) (int, error) {
				return fmt.Println("reminder", day, "for", expense)
			}); err != nil {
				return "", err
			}
		}
	})

	taxi, _ := review.Start(ctx, "taxi")
	yacht, _ := review.Start(ctx, "yacht")
	kit.Advance(30 * time.Hour)
	_ = approve.Send(ctx, kit.Runner(), taxi.ID(), "ada")
	fmt.Println(taxi.Result(ctx))
	fmt.Println(yacht.Result(ctx))
	// Output:
	// reminder 1 for taxi
	// reminder 1 for yacht
	// taxi: approve by ada <nil>
	// reminder 2 for yacht
	// yacht: expired <nil>
}

// A shopping cart that answers each change, can be read at any time, and is abandoned after a day.
func ExampleUpdate() {
	const (
		add      = runner.Update[string, []string]("add")
		contents = runner.Query[[]string]("contents")
		checkout = runner.Signal[struct{}]("checkout")
	)
	ctx, r := context.Background(), runnertest.New().Runner()
	cart, _ := runner.Define(r, "cart", func(ctx context.Context, items []string) ([]string, error) {
		if err := contents.Set(ctx, items); err != nil {
			return nil, err
		}
		won, err := runner.Select(ctx, "next", checkout.Case(nil), runner.After("abandoned", 24*time.Hour),
			add.Case(&items, func(_ context.Context, item string) ([]string, error) {
				if item == "caviar" {
					return nil, errors.New("sold out")
				}
				return append(items, item), nil
			}))
		switch {
		case err != nil && !errors.Is(err, runner.ErrRefused):
			return nil, err
		case won == "checkout":
			return items, nil
		case won == "abandoned":
			return nil, nil
		}
		return nil, runner.Continue(ctx, items)
	})

	run, _ := cart.Start(ctx, nil, runner.WithID("cart-7"))
	fmt.Println(add.Send(ctx, r, "cart-7", "tea"))
	fmt.Println(add.Send(ctx, r, "cart-7", "caviar"))
	fmt.Println(contents.Get(ctx, r, "cart-7"))
	_ = checkout.Send(ctx, r, "cart-7", struct{}{})
	fmt.Println(run.Result(ctx))
	// Output:
	// [tea] <nil>
	// [] send update "add" to run "cart-7": refused: sold out
	// [tea] <nil>
	// [tea] <nil>
}

// A subscription that bills every 30 days until it is told to stop, and never has more than two steps.
func ExampleContinue() {
	const unsubscribe = runner.Signal[struct{}]("unsubscribe")
	ctx, kit := context.Background(), runnertest.New()
	charges := map[string]bool{}
	subscription, _ := runner.Define(kit.Runner(), "subscription", func(ctx context.Context, month int) (int, error) {
		key := runner.StepKey(ctx, "charge")
		if _, err := runner.Step(ctx, "charge", func(context.Context) (bool, error) { charges[key] = true; return true, nil }); err != nil {
			return 0, err
		}
		won, err := runner.Select(ctx, "month", unsubscribe.Case(nil), runner.After("due", 30*24*time.Hour))
		if err != nil || won == "unsubscribe" {
			return month, err
		}
		return 0, runner.Continue(ctx, month+1)
	})

	run, _ := subscription.Start(ctx, 1)
	kit.Advance(10 * 365 * 24 * time.Hour)
	_ = unsubscribe.Send(ctx, kit.Runner(), run.ID(), struct{}{})
	months, _ := run.Result(ctx)
	details, _ := kit.Runner().DescribeRun(ctx, run.ID())
	fmt.Println(months, "months,", len(charges), "charges,", len(details.Steps), "steps")
	// Output: 122 months, 122 charges, 2 steps
}
