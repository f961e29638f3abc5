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

// A batch of 10,000, of which 50 are under way at once.
func ExampleMap() {
	ctx, r := context.Background(), runnertest.New().Runner()
	invoice, _ := runner.Define(r, "invoice", func(_ context.Context, customer int) (int, error) { return 100 + customer%2, nil })
	billing, _ := runner.Define(r, "billing", func(ctx context.Context, n int) (total int, _ error) {
		customers := make([]int, n)
		for i := range customers {
			customers[i] = i
		}
		amounts, err := runner.Map(ctx, "invoices", invoice, customers, runner.WithParallel(50))
		for _, cents := range amounts {
			total += cents
		}
		return total, err
	})

	run, _ := billing.Start(ctx, 10_000)
	fmt.Println(run.Result(ctx))
	// Output: 1005000 <nil>
}

// A mutex on an account: two withdrawals each read, wait for an hour and write, and do not interleave.
func ExampleLock() {
	ctx, r := context.Background(), runnertest.New().Runner()
	balance := 100
	withdraw, _ := runner.Define(r, "withdraw", func(ctx context.Context, cents int) (int, error) {
		if _, err := runner.Lock(ctx, "account", "account:7"); err != nil { // held until the run ends
			return 0, err
		}
		before, err := runner.Step(ctx, "read", func(context.Context) (int, error) { return balance, nil })
		if err != nil {
			return 0, err
		}
		if err := runner.Sleep(ctx, "clearing", time.Hour); err != nil {
			return 0, err
		}
		return runner.Step(ctx, "write", func(context.Context) (int, error) { balance = before - cents; return balance, nil })
	})

	first, _ := withdraw.Start(ctx, 30)
	second, _ := withdraw.Start(ctx, 50)
	fmt.Println(first.Result(ctx))
	fmt.Println(second.Result(ctx))
	// Output:
	// 70 <nil>
	// 20 <nil>
}

// A deploy adds a fraud check before the charge. An order that has been charged already skips it.
func ExamplePatched() {
	ctx, kit := context.Background(), runnertest.New()
	r := kit.Runner()
	say := func(ctx context.Context, step, order string) error {
		_, err := runner.Step(ctx, step, func(context.Context) (int, error) { return fmt.Println(step, order) })
		return err
	}
	chargeAndWait := func(ctx context.Context, order string) (string, error) {
		if err := say(ctx, "charge", order); err != nil {
			return "", err
		}
		return "shipped " + order, runner.Sleep(ctx, "packing", time.Hour)
	}
	job, _ := runner.Define(r, "order", chargeAndWait)
	old, _ := job.Start(ctx, "A")
	kit.Advance(time.Minute)

	_ = r.Reload(func() error {
		_, err := runner.Define(r, "order", func(ctx context.Context, order string) (string, error) {
			patched, err := runner.Patched(ctx, "fraud check")
			if patched {
				err = say(ctx, "check", order)
			}
			if err != nil {
				return "", err
			}
			return chargeAndWait(ctx, order)
		})
		return err
	})
	fresh, _ := job.Start(ctx, "B")
	fmt.Println(old.Result(ctx))
	fmt.Println(fresh.Result(ctx))
	// Output:
	// charge A
	// check B
	// charge B
	// shipped A <nil>
	// shipped B <nil>
}
