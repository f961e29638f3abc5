package runner_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/runner/runnertest"
)

func TestOneRetryReopensAllOfARunsParallelFailures(t *testing.T) {
	t.Parallel()
	const steps = 8
	together(t, map[string]func(step func(int) error) error{
		"the job returns the first failure": func(step func(int) error) error {
			var group errgroup.Group
			for i := range steps {
				group.Go(func() error { return step(i) })
			}
			return group.Wait()
		},
		"the job returns all, and some began after others had failed": func(step func(int) error) error {
			var group sync.WaitGroup
			errs := make([]error, steps)
			for i := range steps {
				group.Go(func() { time.Sleep(time.Duration(i) * 10 * time.Millisecond); errs[i] = step(i) })
			}
			group.Wait()
			return errors.Join(errs...)
		},
	}, func(t *testing.T, _ string, parallel func(func(int) error) error) {
		n := newNode(t, mongotest.DB(t))
		var mended atomic.Bool
		var done list[int]
		job := task(n, "job", func(ctx context.Context) error {
			return parallel(func(i int) error {
				return do(ctx, fmt.Sprint(i), func(context.Context) error {
					if !mended.Load() {
						return runner.Permanent(errors.New("down"))
					}
					done.add(i)
					return nil
				})
			})
		})
		n.start()
		run := begin(t, job)
		_ = failsWith(t, run, runner.CodeError)
		mended.Store(true)
		check(t, n.Retry(t.Context(), run.ID()))
		succeeds(t, job.Get(run.ID()))
		equal(t, "steps done", len(done.all()), steps)
	})
}

func TestALostRunOfARenamedJobCanBeCancelled(t *testing.T) {
	t.Parallel()
	uri := mongotest.URI(t)
	dying, network := faulty(t, uri)
	var before list[runner.Attempt]
	check(t, ticking(dying, &before, func(ctx context.Context) error { return gate(ctx, nil) }).Schedule("s", everySecond, none{}))
	dying.lead()
	defer network.Heal()
	lost := before.await(t, 1)[0].RunID
	network.Drop()

	deployed := newNode(t, mongotest.Connect(t, uri), runner.WithTTL(shortTTL))
	var after list[string]
	check(t, task(deployed, "renamed", noting(&after, "tick")).Schedule("s", everySecond, none{}))
	deployed.start()
	check(t, deployed.Cancel(t.Context(), lost))
	deployed.awaitState(lost, runner.StateCancelled)
	after.await(t, 1)
}

func TestProgressRestoresAJobsAttempts(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t))
	var tries [4]atomic.Int32
	opts := []runner.JobOption{runner.WithRetry(quick(3)), runner.WithAttemptTimeout(700 * time.Millisecond)}
	advancing := task(n, "advancing", func(ctx context.Context) error {
		for i := range tries {
			err := do(ctx, fmt.Sprint(i), func(ctx context.Context) error {
				if tries[i].Add(1) == 1 {
					return gate(ctx, nil)
				}
				return nil
			})
			if err != nil {
				return err
			}
		}
		return nil
	}, opts...)
	stuck := task(n, "stuck", func(ctx context.Context) error {
		return do(ctx, "hang", func(ctx context.Context) error { return gate(ctx, nil) })
	}, opts...)
	n.start()
	withProgress, without := begin(t, advancing), begin(t, stuck)
	succeeds(t, withProgress)
	_ = failsWith(t, without, runner.CodeTimeout)
	equal(t, "without progress", outcomes(n.describe(without.ID())), "failed:timeout failed:timeout failed:timeout")
}

func TestARunThatCannotBeWrittenCostsItsBatchNothing(t *testing.T) {
	t.Parallel()
	together(t, map[string]runner.State{"its claim": runner.StateRunning, "its end": runner.StateSucceeded}, func(t *testing.T, _ string, refused runner.State) {
		db := mongotest.DB(t)
		n := newNode(t, db)
		var executed list[string]
		job := task(n, "job", func(ctx context.Context) error {
			if attempt, _ := runner.Current(ctx); attempt.RunID != "50" {
				executed.add(attempt.RunID)
			}
			return nil
		})
		requests := make([]runner.Request[none], 100)
		for i := range requests {
			requests[i].Options = []runner.StartOption{runner.WithID(fmt.Sprint(i))}
		}
		must(job.StartMany(t.Context(), requests))(t)
		validate := func(validator bson.M) {
			check(t, db.RunCommand(t.Context(), bson.D{{Key: "collMod", Value: runsOf(db).Name()}, {Key: "validator", Value: validator}}).Err())
		}
		validate(bson.M{"$nor": bson.A{bson.M{"_id": "50", "state": refused}}})
		defer validate(bson.M{})
		n.start()
		mongotest.Eventually(t, "the other 99 to succeed at their first attempt", func() bool {
			return must(runsOf(db).CountDocuments(t.Context(), bson.M{"state": "succeeded", "failures": nil}))(t) == 99
		})
		equal(t, "executions", len(executed.all()), 99)
	})
}

func TestANodeThatDeclaresNothingLeavesTheLeadToOneThatDoes(t *testing.T) {
	t.Parallel()
	together(t, map[string]bool{"it starts first": true, "it starts second": false}, func(t *testing.T, _ string, first bool) {
		db := mongotest.DB(t)
		empty := newNode(t, db, runner.WithTTL(shortTTL))
		check(t, runner.Remote[none, none](empty.Runner, "remote").PutSchedule(t.Context(), "stored", everySecond, none{}, runner.WithOverlap(runner.OverlapAllow)))
		firesStored := func() {
			fired := empty.applied("stored").Fired
			empty.awaitSchedule("stored", "a lone node to fire", func(s runner.ScheduleInfo) bool { return s.Fired > fired })
		}
		// serve runs a service until its cron has run, and returns how to stop it.
		serve := func() (stop func()) {
			service := newNode(t, db, runner.WithTTL(shortTTL))
			var ticks list[string]
			check(t, task(service, "job", noting(&ticks, "tick")).Schedule("cron", everySecond, none{}))
			stop = service.start()
			ticks.await(t, 1)
			equal(t, "the service leads", service.IsLeader(), true)
			return stop
		}
		if first {
			empty.start()
		} else {
			stop := serve()
			empty.start()
			stop()
		}
		firesStored()
		serve()()
		firesStored()
	})
}

func TestNilOptionsAreIgnored(t *testing.T) {
	t.Parallel()
	runnertest.New(nil)
	n := newNode(t, mongotest.DB(t), nil)
	child := task(n, "child", func(context.Context) error { return nil }, nil)
	job := task(n, "job", func(ctx context.Context) error {
		_, started := runner.StartChild(ctx, "child", child, none{}, nil)
		return errors.Join(started, runner.Compensate(ctx, "undo", child, none{}, nil), do(ctx, "step", func(context.Context) error { return nil }, nil))
	}, runner.WithRetry(quick(1)))
	run := begin(t, job, nil, runner.WithID("id"))
	equal(t, "the other option", run.ID(), "id")
	must(job.StartMany(t.Context(), []runner.Request[none]{{Options: []runner.StartOption{nil}}}))(t)
	check(t, approval.Send(t.Context(), n.Runner, "id", "yes", nil))
	check(t, n.Cancel(t.Context(), "id", nil))
	check(t, n.Retry(t.Context(), "id", nil))
	n.start()
	succeeds(t, run)
}

func errorOf[T any](_ T, err error) error { return err }

func TestRefusalsAreErrInvalid(t *testing.T) {
	t.Parallel()
	ctx, db := t.Context(), mongotest.DB(t)
	n := newNode(t, db)
	nothing := func(context.Context, none) (none, error) { return none{}, nil }
	job := define(n, "job", nothing)
	undone := task(n, "undone", func(ctx context.Context) error {
		if err := runner.Compensate(ctx, "undo", job, none{}); err != nil {
			return err
		}
		return runner.Permanent(errors.New("down"))
	})
	n.start()
	pending, succeeded, compensated := begin(t, job, runner.WithDelay(time.Hour)), begin(t, job), begin(t, undone)
	succeeds(t, succeeded)
	_ = failsWith(t, compensated, runner.CodeError)
	huge := strings.Repeat("x", 300<<10)
	for what, err := range map[string]error{
		"retry of a pending run":     n.Retry(ctx, pending.ID()),
		"retry of a succeeded run":   n.Retry(ctx, succeeded.ID()),
		"retry of a compensated run": n.Retry(ctx, compensated.ID()),
		"nil database":               errorOf(runner.New(ctx, nil)),
		"namespace":                  errorOf(runner.New(ctx, db, runner.WithNamespace("a.b"))),
		"TTL":                        errorOf(runner.New(ctx, db, runner.WithTTL(0))),
		"grace":                      errorOf(runner.New(ctx, db, runner.WithGrace(-1))),
		"retention":                  errorOf(runner.New(ctx, db, runner.WithRetention(1))),
		"concurrency":                errorOf(runner.New(ctx, db, runner.WithConcurrency(0))),
		"node name":                  errorOf(runner.New(ctx, db, runner.WithNode(""))),
		"job name":                   errorOf(runner.Define(n.Runner, "", nothing)),
		"job defined twice":          errorOf(runner.Define(n.Runner, "job", nothing)),
		"nil function":               errorOf(runner.Define[none, none](n.Runner, "new", nil)),
		"timeout":                    errorOf(runner.Define(n.Runner, "new", nothing, runner.WithAttemptTimeout(-1))),
		"cluster limit":              errorOf(runner.Define(n.Runner, "new", nothing, runner.WithClusterLimit(-1))),
		"retry policy":               errorOf(runner.Define(n.Runner, "new", nothing, runner.WithRetry(quick(-1)))),
		"empty id":                   errorOf(job.Start(ctx, none{}, runner.WithID(""))),
		"a tick's id":                errorOf(job.Start(ctx, none{}, runner.WithID("s@2030-01-01T00:00:00Z"))),
		"start time":                 errorOf(job.Start(ctx, none{}, runner.WithStartTime(time.Now().AddDate(9000, 0, 0)))),
		"input that is not JSON":     errorOf(runner.Remote[func(), none](n.Runner, "job").Start(ctx, func() {})),
		"input too large":            errorOf(runner.Remote[string, none](n.Runner, "job").Start(ctx, huge)),
		"too many starts":            errorOf(job.StartMany(ctx, make([]runner.Request[none], 10_001))),
		"signal name":                runner.Signal[string]("").Send(ctx, n.Runner, pending.ID(), ""),
		"signal key":                 approval.Send(ctx, n.Runner, pending.ID(), "", runner.WithSignalKey("")),
		"signal too large":           approval.Send(ctx, n.Runner, pending.ID(), huge),
		"state":                      errorOf(n.ListRuns(ctx, runner.RunFilter{States: []runner.State{"asleep"}})),
		"cursor":                     errorOf(n.ListRuns(ctx, runner.RunFilter{Cursor: "!"})),
	} {
		if !errors.Is(err, runner.ErrInvalid) {
			t.Errorf("%s: got %v, want ErrInvalid", what, err)
		}
	}
	if err := n.Retry(ctx, "absent"); !errors.Is(err, runner.ErrNotFound) || errors.Is(err, runner.ErrInvalid) {
		t.Errorf("retry of an unknown run: %v", err)
	}
}
