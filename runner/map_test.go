package runner_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

var mapItems = flag.Int("map-items", 250, "how many items TestAMapOnTwoNodes has")

func upTo(n int) []int {
	items := make([]int, n)
	for i := range items {
		items[i] = i
	}
	return items
}

func TestAMapOnTwoNodes(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	var job *runner.Job[int, []int]
	var n *node
	for range 2 {
		n = newNode(t, db, runner.WithLogger(nil))
		twice := define(n, "twice", double)
		job = define(n, "all", func(ctx context.Context, items int) ([]int, error) {
			return runner.Map(ctx, "items", twice, upTo(items), runner.WithParallel(100))
		})
		n.start()
	}
	began := time.Now()
	outputs := must(must(job.Start(t.Context(), *mapItems, runner.WithID("all")))(t).Result(t.Context()))(t) // Many take minutes.
	t.Logf("%d items took %v", len(outputs), time.Since(began))
	equal(t, "outputs", len(outputs), *mapItems)
	for i, output := range outputs {
		equal(t, "output", output, 2*i)
	}
	equal(t, "steps", len(n.describe("all").Steps), 1)
}

func TestAMapIsBoundedAndGoesOnAfterRetry(t *testing.T) {
	onKits(t, func(t *testing.T, k kitNode) {
		var active, peak int
		executed, broken := map[int]int{}, true
		item := define(k.node, "item", func(ctx context.Context, i int) (int, error) {
			return i, inOrder(
				func() error {
					return do(ctx, "begin", func(context.Context) error { active++; peak = max(peak, active); return nil })
				},
				func() error { return runner.Sleep(ctx, "nap", time.Duration(1+i%3)*time.Minute) },
				func() error { return do(ctx, "end", func(context.Context) error { active--; return nil }) },
				func() error {
					return do(ctx, "work", func(context.Context) error {
						if executed[i]++; broken && (i == 104 || i == 105) {
							return runner.Permanent(runner.WithCode(errors.New("no such account"), "unknown"))
						}
						return nil
					})
				})
		})
		run := begins(k.node, "job", func(ctx context.Context) ([]int, error) {
			if empty, err := runner.Map(ctx, "empty", item, nil); err != nil || len(empty) > 0 {
				return empty, err
			}
			return runner.Map(ctx, "all", item, upTo(130), runner.WithParallel(4))
		})
		k.Advance(0)
		equal(t, "waits", waitsOf(k.describe("job")), "[map:all]")
		mentions(t, failsWith(t, run, "unknown"), `map "all": item 104: `)
		equal(t, "under way, and begun after the failure", fmt.Sprint(active, executed[120]), "0 0")
		broken = false
		check(t, k.r.Retry(t.Context(), "job"))
		equal(t, "outputs", fmt.Sprint(succeeds(t, run)), fmt.Sprint(upTo(130)))
		equal(t, "most at once", peak, 4)
		executed[104]--
		executed[105]--
		for i := range 130 {
			equal(t, fmt.Sprint("executions of ", i), executed[i], 1)
		}
	})
}

func TestAMapsItemsEndWithItsRun(t *testing.T) {
	onKits(t, func(t *testing.T, k kitNode) {
		item := define(k.node, "item", func(ctx context.Context, i int) (int, error) { return i, runner.Sleep(ctx, "nap", time.Hour) })
		run := begins(k.node, "job", func(ctx context.Context) ([]int, error) {
			return runner.Map(ctx, "all", item, upTo(5), runner.WithParallel(2))
		})
		k.Advance(90 * time.Minute)
		check(t, k.r.Cancel(t.Context(), "job"))
		_ = failsWith(t, run, runner.CodeCancelled)
		equal(t, "item 3", k.describe("job/all/3").State, runner.StateCancelled)
		matches(t, errorOf(k.r.DescribeRun(t.Context(), "job/all/4")), runner.ErrNotFound)
		check(t, k.r.Retry(t.Context(), "job"))
		equal(t, "outputs", fmt.Sprint(succeeds(t, run)), "[0 1 2 3 4]")
	})
}

func TestAMapGivesUpAtItsDeadlineAndFailsPastItsRoom(t *testing.T) {
	t.Parallel()
	k := newKit(t)
	stuck := define(k.node, "stuck", func(ctx context.Context, _ int) (int, error) { return goSignal.Wait(ctx, "go", 0) })
	equal(t, "gave up", true, succeeds(t, begins(k.node, "late", func(ctx context.Context) (bool, error) {
		limited, cancel := context.WithTimeout(ctx, time.Hour)
		defer cancel()
		_, err := runner.Map(limited, "all", stuck, upTo(3))
		return errors.Is(err, context.DeadlineExceeded), runner.Sleep(ctx, "after", time.Hour)
	})))

	large := define(k.node, "large", func(context.Context, int) (string, error) { return strings.Repeat("x", 250<<10), nil })
	_ = failsWith(t, begins(k.node, "too much", func(ctx context.Context) (none, error) {
		return none{}, errorOf(runner.Map(ctx, "all", large, upTo(20), runner.WithParallel(20)))
	}), runner.CodeTooLarge)

	items := 2
	run := begins(k.node, "changing", func(ctx context.Context) ([]int, error) { return runner.Map(ctx, "all", stuck, upTo(items)) })
	k.Advance(0)
	items++
	check(t, goSignal.Send(t.Context(), k.r, "changing/all/0", 1))
	mentions(t, failsWith(t, run, runner.CodeInvalid), "it had 2 inputs, and now has 3")
}
