package runner_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

// collector takes three signals in each generation, until it has total.
func collector(total int) func(context.Context, []int) ([]int, error) {
	return func(ctx context.Context, got []int) ([]int, error) {
		for i := range 3 {
			v, err := goSignal.Wait(ctx, fmt.Sprint(i), 0)
			if err != nil {
				return nil, err
			}
			if got = append(got, v); len(got) == total {
				return got, nil
			}
		}
		return nil, runner.Continue(ctx, got)
	}
}

func storedFormat(t *testing.T, db *mongo.Database, id string) int32 {
	t.Helper()
	return must(runsOf(db).FindOne(t.Context(), bson.M{"_id": id}).Raw())(t).Lookup("v").Int32()
}

func TestNoSignalIsLostOrRepeatedThroughAHundredGenerations(t *testing.T) {
	t.Parallel()
	const senders, each = 4, 75
	db := mongotest.DB(t)
	var job *runner.Job[[]int, []int]
	nodes := []*node{newNode(t, db), newNode(t, db)}
	for _, n := range nodes {
		job = define(n, "collect", collector(senders*each))
		n.start()
	}
	var sending sync.WaitGroup
	for sender := range senders {
		sending.Go(func() {
			for i := range each {
				var err error
				if v := sender*each + i; i == 0 || sender%2 == 0 {
					_, err = job.Start(t.Context(), nil, runner.WithID("all"), runner.WithSignal(goSignal, v))
				} else {
					err = goSignal.Send(t.Context(), nodes[0].Runner, "all", v)
				}
				if err != nil {
					t.Error(err)
				}
				time.Sleep(5 * time.Millisecond)
			}
		})
	}
	sending.Wait()
	got := succeeds(t, job.Get("all"))
	slices.SortStableFunc(got, func(a, b int) int { return a/each - b/each }) // Each sender's stay in their order.
	for i, v := range got {
		equal(t, "signal", v, i)
	}
	run := nodes[0].describe("all")
	equal(t, "signals, generation, steps and unread", fmt.Sprint(len(got), run.Generation, len(run.Steps), len(run.Signals)), "300 99 3 0")
}

func TestEachGenerationHasItsOwnKeysChildrenAndAttempts(t *testing.T) {
	onKits(t, func(t *testing.T, k kitNode) {
		slow := define(k.node, "slow", func(ctx context.Context, n int) (int, error) {
			return n, runner.Sleep(ctx, "nap", time.Duration(n+1)*time.Minute)
		})
		keys, failed := map[string]bool{}, map[int]bool{}
		job := define(k.node, "job", func(ctx context.Context, n int) (string, error) {
			if keys[runner.StepKey(ctx, "s")] = true; !failed[n] {
				failed[n] = true
				return "", errors.New("once in each generation")
			}
			child, err := runner.StartChild(ctx, "c", slow, n)
			switch {
			case err != nil:
				return "", err
			case n < 2: // Its child reports to a later generation, which must not take that.
				return "", runner.Continue(ctx, n+1)
			}
			v, err := child.Result(ctx)
			return fmt.Sprint(child.ID(), " ", v), err
		}, runner.WithRetry(quick(2)))
		equal(t, "result", succeeds(t, must(job.Start(t.Context(), 0, runner.WithID("job")))(t)), "job~2/c 2")
		equal(t, "keys", len(keys), 3)
		check(t, errorOf(job.Start(t.Context(), 0, runner.WithID("job"))))
		matches(t, errorOf(job.Start(t.Context(), 2, runner.WithID("job"))), runner.ErrIDConflict)
	})
}

func TestACancelAndASignalsKeyOutlastContinue(t *testing.T) {
	t.Parallel()
	k := newKit(t)
	send := func() error { return goSignal.Send(t.Context(), k.r, "job", 1, runner.WithSignalKey("once")) }
	job := define(k.node, "job", func(ctx context.Context, n int) (none, error) {
		if n == 0 {
			return none{}, errors.Join(errorOf(goSignal.Wait(ctx, "go", 0)), runner.Continue(ctx, 1))
		}
		// The kit tells a running attempt of no message, so these cross the write that continues.
		return none{}, errors.Join(send(), stopSignal.Send(ctx, k.r, "job", 2), k.r.Cancel(ctx, "job"), runner.Continue(ctx, n+1))
	})
	run := must(job.Start(t.Context(), 0, runner.WithID("job")))(t)
	check(t, send())
	_ = failsWith(t, run, runner.CodeCancelled)
	details := k.describe("job")
	equal(t, "the run", fmt.Sprintln(details.Generation, details.Signals, outcomes(details)), "2 [stop] continued continued cancelled\n")
}

func TestASignalWithAStartOnARunThatHasEnded(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	n := newNode(t, db)
	job := define(n, "job", func(ctx context.Context, base int) (int, error) {
		v, err := goSignal.Wait(ctx, "go", 0)
		if v < 0 {
			err = runner.Permanent(errors.New("negative"))
		}
		return base + v, err
	})
	start := func(base, v int, opts ...runner.SignalOption) (*runner.Run[int], error) {
		return job.Start(t.Context(), base, runner.WithID("id"), runner.WithSignal(goSignal, v, opts...))
	}
	run := must(start(10, 1, runner.WithSignalKey("k")))(t)
	must(start(20, 2))(t)
	n.start()
	equal(t, "first", succeeds(t, run), 11)
	equal(t, "format", storedFormat(t, db, "id"), 1)
	equal(t, "repeated", succeeds(t, must(start(10, 1, runner.WithSignalKey("k")))(t)), 11)
	equal(t, "the unread signal", succeeds(t, must(start(30, -1))(t)), 32)
	_ = failsWith(t, must(start(40, 4))(t), runner.CodeError)
	matches(t, errorOf(start(50, 5)), runner.ErrEnded)
	other := runner.Remote[int, int](n.Runner, "other")
	matches(t, errorOf(other.Start(t.Context(), 1, runner.WithID("id"), runner.WithSignal(goSignal, 1))), runner.ErrIDConflict)
}

func TestASignalWithAStartJoinsTheCallersTransaction(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	n := newNode(t, db)
	job := define(n, "collect", collector(2))
	transact := func(v int) {
		for _, outcome := range []error{errors.New("changed my mind"), nil} {
			session := must(db.Client().StartSession())(t)
			_, err := session.WithTransaction(t.Context(), func(ctx context.Context) (any, error) {
				signal := v
				if outcome != nil {
					signal = -v
				}
				if _, err := job.Start(ctx, nil, runner.WithID("id"), runner.WithSignal(goSignal, signal)); err != nil {
					return nil, err
				}
				return nil, outcome
			})
			session.EndSession(t.Context())
			matches(t, err, outcome)
		}
	}
	n.start()
	for _, first := range []int{1, 3} { // The second time, it replaces a run that has ended.
		transact(first)
		transact(first + 1)
		equal(t, "signals", fmt.Sprint(succeeds(t, job.Get("id"))), fmt.Sprint([]int{first, first + 1}))
	}
}
