package runner_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/runner/runnertest"
)

var backlogSize = flag.Int("backlog", 1000, "how many runs wait in the tests of order and of its cost")

// startAll starts n runs, whose inputs are their numbers.
func startAll(t *testing.T, job *runner.Job[int, none], n int, opts func(i int) []runner.StartOption) {
	t.Helper()
	requests := make([]runner.Request[int], n)
	for i := range requests {
		requests[i] = runner.Request[int]{Input: i, Options: opts(i)}
	}
	for some := range slices.Chunk(requests, 5000) {
		must(job.StartMany(t.Context(), some))(t)
	}
}

func all(opts ...runner.StartOption) func(int) []runner.StartOption {
	return func(int) []runner.StartOption { return opts }
}

// amongKeys spreads runs over n keys.
func amongKeys(n int, opts ...runner.StartOption) func(int) []runner.StartOption {
	return func(i int) []runner.StartOption {
		return append(slices.Clone(opts), runner.WithKey(fmt.Sprint("key ", i%n)))
	}
}

func nothing(context.Context, int) (none, error) { return none{}, nil }

func TestRunsGoByPriorityAndKeysTakeTurns(t *testing.T) {
	t.Parallel()
	kit, calls := runnertest.New(), &list[string]{}
	note := func(_ context.Context, word string) (none, error) { calls.add(word); return none{}, nil }
	x, y := must(runner.Define(kit.Runner(), "x", note))(t), must(runner.Define(kit.Runner(), "y", note))(t)
	start := func(job *runner.Job[string, none], words string, opts ...runner.StartOption) {
		for word := range strings.FieldsSeq(words) {
			must(job.Start(t.Context(), word, opts...))(t)
		}
	}
	start(x, "low", runner.WithPriority(-1))
	start(x, "a1 a2 a3", runner.WithKey("a"))
	start(x, "A1 A2", runner.WithKey("A"))
	start(y, "late", runner.WithPriority(9), runner.WithDelay(time.Second))
	start(y, "high1", runner.WithPriority(1))
	start(x, "high2", runner.WithPriority(1))
	kit.Advance(time.Second)
	equal(t, "order", words(calls), "high1 high2 A1 a1 A2 a2 a3 low late")
}

func TestChildrenCompensationsAndRetriesKeepThePriorityAndTheKey(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t))
	var mended atomic.Bool
	child := task(n, "child", func(context.Context) error { return nil })
	flaky := task(n, "flaky", func(context.Context) error {
		if !mended.Load() {
			return errors.New("down")
		}
		return nil
	}, runner.WithRetry(quick(2)))
	parent := task(n, "parent", func(ctx context.Context) error {
		if _, err := callChild(ctx, "child", child, none{}); err != nil {
			return err
		}
		if err := errors.Join(runner.Compensate(ctx, "undo", child, none{}), awaitGoAhead(ctx)); err != nil {
			return err
		}
		return runner.Permanent(errors.New("no"))
	})
	n.start()
	opts := []runner.StartOption{runner.WithPriority(7), runner.WithKey("$a.b")}
	p, f := begin(t, parent, append(opts, runner.WithID("p"))...), begin(t, flaky, append(opts, runner.WithID("f"))...)
	n.awaitState("p", runner.StateWaiting)
	check(t, goAhead.Send(t.Context(), n.Runner, "p", ""))
	_, _ = failsWith(t, p, runner.CodeError), failsWith(t, f, runner.CodeError)
	mended.Store(true)
	check(t, n.Retry(t.Context(), "f"))
	succeeds(t, f)
	for _, id := range []string{"p/child", "p/undo", "f"} {
		run := n.describe(id)
		equal(t, id, fmt.Sprintln(run.State, run.Priority, run.Key), "succeeded 7 $a.b\n")
	}
}

func TestOnlyARunWithAPriorityOrAKeyIsHiddenFromTheFirstRelease(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	n := newNode(t, db)
	job := runner.Remote[none, none](n.Runner, "job")
	begin(t, job, runner.WithPriority(0))
	begin(t, job, runner.WithPriority(1))
	begin(t, job, runner.WithKey("k"), runner.WithDelay(time.Hour))
	released := bson.M{"$or": bson.A{bson.M{"v": 1}, bson.M{"queue": "any"}}}
	equal(t, "runs that it sees", must(runsOf(db).CountDocuments(t.Context(), released))(t), 1)
	equal(t, "pending", len(must(n.ListRuns(t.Context(), runner.RunFilter{States: []runner.State{runner.StatePending}}))(t).Runs), 3)
}

func TestASchedulesRunsHaveItsPriority(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t))
	var attempts list[runner.Attempt]
	job := ticking(n, &attempts, func(ctx context.Context) error { return runner.Sleep(ctx, "nap", 1100*time.Millisecond) })
	check(t, job.Schedule("s", "@yearly", none{}, runner.WithSchedulePriority(3)))
	n.lead()
	n.awaitSchedule("s", "the priority", func(s runner.ScheduleInfo) bool { return s.Priority == 3 })
	equal(t, "priority", n.awaitState(must(n.Trigger(t.Context(), "s"))(t), runner.StateSucceeded).Priority, 3)
}

func TestARunIsOvertakenByFewOfABacklog(t *testing.T) {
	t.Parallel()
	type starts struct{ backlog, run runner.StartOption }
	together(t, map[string]starts{
		"a higher priority":          {nil, runner.WithPriority(1)},
		"another key":                {runner.WithKey("large"), runner.WithKey("small")},
		"a key among runs with none": {nil, runner.WithKey("small")},
		"no key among runs with one": {runner.WithKey("large"), nil},
	}, func(t *testing.T, _ string, with starts) {
		db := mongotest.DB(t)
		n, client := newNode(t, db, runner.WithConcurrency(10)), newNode(t, db)
		var begun, before atomic.Int64
		job := define(n, "job", func(_ context.Context, i int) (none, error) {
			if count := begun.Add(1); i < 0 {
				before.Store(count)
			}
			return none{}, nil
		})
		startAll(t, job, *backlogSize, all(with.backlog))
		n.start()
		mongotest.Eventually(t, "the backlog to move", func() bool { return begun.Load() >= 30 })
		run := must(runner.Remote[int, none](client.Runner, "job").Start(t.Context(), -1, with.run))(t)
		stored := begun.Load()
		succeeds(t, run)
		if stored > int64(*backlogSize)-200 {
			t.Fatalf("the backlog was nearly over, at %d", stored)
		}
		atMost(t, "runs that overtook it", max(before.Load()-stored-1, 0), 99, 1)
	})
}

func TestTheCostOfAClaimDoesNotGrowWithWhatWaits(t *testing.T) {
	t.Parallel()
	const claims = 60
	size := *backlogSize
	together(t, map[string]func(n int) func(int) []runner.StartOption{
		"keys":              func(n int) func(int) []runner.StartOption { return amongKeys(n) },
		"sleeping runs":     func(n int) func(int) []runner.StartOption { return amongKeys(n, runner.WithDelay(time.Hour)) },
		"runs behind a key": func(int) func(int) []runner.StartOption { return all(runner.WithKey("full")) },
	}, func(t *testing.T, _ string, waiting func(int) func(int) []runner.StartOption) {
		cost := func(runs int) int64 {
			db := mongotest.DB(t)
			n := newNode(t, db, runner.WithConcurrency(2), runner.WithGrace(0))
			var begun atomic.Int64
			job := define(n, "job", func(ctx context.Context, _ int) (none, error) {
				attempt, _ := runner.Current(ctx)
				if attempt.RunID == "holder" || begun.Add(1) > claims {
					return none{}, gate(ctx, nil)
				}
				return none{}, nil
			}, runner.WithKeyLimit(1))
			must(job.Start(t.Context(), 0, runner.WithID("holder"), runner.WithKey("full"), runner.WithPriority(1)))(t)
			startAll(t, job, runs, waiting(runs))
			startAll(t, job, claims+1, amongKeys(3))
			return examined(t, db, func() {
				defer n.start()()
				mongotest.Eventually(t, "the claims", func() bool { return begun.Load() > claims })
			}) / claims
		}
		atMost(t, fmt.Sprintf("examined for each claim with %d and with 200", size), cost(size), cost(200), 1.5)
	})
}

func TestADebouncedRunWithAKeyWaitsForItsLastStart(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t), runner.WithTTL(time.Hour))
	open, inputs := make(chan none), &list[int]{}
	job := define(n, "job", func(ctx context.Context, i int) (none, error) { inputs.add(i); return none{}, gate(ctx, open) }, runner.WithKeyLimit(1))
	must(job.Start(t.Context(), 0, runner.WithKey("k"), runner.WithPriority(1)))(t)
	first := must(job.Start(t.Context(), 1, runner.WithKey("k"), runner.WithDebounce("d", time.Second)))(t)
	n.start()
	mongotest.Eventually(t, "the run to wait for its key", func() bool { return n.describe(first.ID()).Blocked != nil })
	last := must(job.Start(t.Context(), 2, runner.WithKey("k"), runner.WithDebounce("d", time.Second)))(t)
	close(open)
	succeeds(t, last)
	equal(t, "inputs", fmt.Sprint(inputs.all(), last.ID() == first.ID()), "[0 2] true")
}
