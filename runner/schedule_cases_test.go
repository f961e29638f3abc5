package runner_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

// A jitter follows from the name and the tick, so among this many schedules some have a long one.
const jitteredSchedules = 12

func TestDeletingAScheduleStopsATickThatWaitsOutItsJitter(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	n := newNode(t, db)
	job := task(n, "bill", func(context.Context) error { return nil })
	tick := time.Now().Truncate(time.Second)
	for i := range jitteredSchedules {
		check(t, job.PutSchedule(t.Context(), fmt.Sprint(i), daily(tick), none{}, runner.WithJitter(24*time.Hour)))
		rewind(t, db, fmt.Sprint(i), tick.Add(-time.Second))
	}
	n.lead()
	for i := range jitteredSchedules {
		n.awaitSchedule(fmt.Sprint(i), "the tick", func(s runner.ScheduleInfo) bool { return s.Fired+int64(s.Waiting) == 1 })
		check(t, n.DeleteSchedule(t.Context(), fmt.Sprint(i)))
	}
	n.synced()
	for _, run := range must(n.ListRuns(t.Context(), runner.RunFilter{Job: "bill"}))(t).Runs {
		if run.DueAt.After(time.Now()) {
			t.Errorf("run %s of a deleted schedule will begin at %v", run.ID, run.DueAt)
		}
	}
}

func TestAJitteredTickMeetsTheEarlierRunAtItsOwnStart(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t))
	const period = 3 * time.Second
	// Each first run is still going at the second tick, and ends just after it.
	job := define(n, "job", func(_ context.Context, second time.Time) (none, error) {
		time.Sleep(time.Until(second.Add(200 * time.Millisecond)))
		return none{}, nil
	})
	n.lead()
	for i := range jitteredSchedules {
		first := time.Now().Add(period + time.Second).Truncate(period)
		check(t, job.PutSchedule(t.Context(), fmt.Sprint(i), "@every 3s", first.Add(period),
			runner.WithJitter(period), runner.WithStart(first), runner.WithEnd(first.Add(period))))
	}
	var fired int
	for i := range jitteredSchedules {
		info := n.awaitSchedule(fmt.Sprint(i), "both ticks", func(s runner.ScheduleInfo) bool { return len(s.Next)+s.Waiting == 0 && s.Overdue == 0 })
		if runs := n.applied(info.Name).LastRuns; len(runs) == 2 {
			fired++
			if ended := runs[1].EndedAt; ended.IsZero() || runs[0].CreatedAt.Add(time.Second).Before(ended) {
				t.Errorf("run %s began beside %s", runs[0].ID, runs[1].ID)
			}
		}
	}
	if fired == 0 {
		t.Error("every second tick was skipped, although the first runs ended before most were to start")
	}
}

func TestForbiddingOverlapRespectsTheRunsThatAreGoing(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		policy   runner.Overlap
		recreate bool
	}{
		"skip":                  {policy: runner.OverlapSkip},
		"buffer":                {policy: runner.OverlapBufferOne},
		"replace":               {policy: runner.OverlapReplace},
		"deleted and put again": {policy: runner.OverlapSkip, recreate: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t, mongotest.DB(t))
			var began list[string]
			var going atomic.Int32
			open := make(chan none)
			job := define(n, "job", func(ctx context.Context, version string) (none, error) {
				if version == "new" {
					equal(t, "old runs beside a new one", going.Load(), 0)
					began.add(version)
					return none{}, nil
				}
				going.Add(1)
				defer going.Add(-1)
				began.add(version)
				return none{}, gate(ctx, open)
			})
			check(t, job.PutSchedule(t.Context(), "s", "@yearly", "old", runner.WithOverlap(runner.OverlapAllow)))
			n.lead()
			old := []string{must(n.Trigger(t.Context(), "s"))(t), must(n.Trigger(t.Context(), "s"))(t)}
			began.await(t, 2)
			if c.recreate {
				check(t, n.DeleteSchedule(t.Context(), "s"))
			}
			check(t, job.PutSchedule(t.Context(), "s", "@yearly", "new", runner.WithOverlap(c.policy)))
			if _, err := n.Trigger(t.Context(), "s"); !errors.Is(err, runner.ErrOverlap) {
				t.Errorf("Trigger beside the old runs: %v", err)
			}
			check(t, job.PutSchedule(t.Context(), "s", everySecond, "new", runner.WithOverlap(c.policy)))
			want := runner.StateCancelled
			if c.policy != runner.OverlapReplace {
				info := n.awaitSchedule("s", "a tick to meet the old runs", func(s runner.ScheduleInfo) bool { return s.Skipped+s.Fired > 0 })
				equal(t, "fired", info.Fired, 0)
				close(open)
				want = runner.StateSucceeded
			}
			mongotest.Eventually(t, "a new run", func() bool { return slices.Contains(began.all(), "new") })
			for _, id := range old {
				equal(t, id, n.describe(id).State, want)
			}
		})
	}
}

func TestATickDoesNotRunAgainOnceItsRunHasExpired(t *testing.T) {
	t.Parallel()
	uri := mongotest.URI(t)
	dying, network := faulty(t, uri)
	task(dying, "other", func(context.Context) error { return nil })
	db := mongotest.Connect(t, uri)
	worker, successor := newNode(t, db), newNode(t, db)
	var attempts list[runner.Attempt]
	tick := time.Now().Add(-time.Hour).Truncate(time.Second)
	check(t, ticking(worker, &attempts, nil).PutSchedule(t.Context(), "daily", daily(tick), none{}))
	ticking(successor, &attempts, nil)
	dying.lead()
	defer network.Heal()
	stopWorker := worker.start()

	// The leader stores the tick's run, and dies before it has struck the tick off.
	insert := network.HoldRequest("insert tenure_default_runs")
	defer insert.Release()
	rewind(t, db, "daily", tick.Add(-time.Second))
	mongotest.Receive(t, "the run's insert", insert.Caught())
	strike := network.HoldRequest("update tenure_default_schedules")
	defer strike.Release()
	insert.Release()
	mongotest.Receive(t, "the strike", strike.Caught())
	id := attempts.await(t, 1)[0].RunID
	worker.awaitState(id, runner.StateSucceeded)
	stopWorker()
	network.Drop()
	equal(t, "expired", must(db.Collection("tenure_default_runs").DeleteOne(t.Context(), bson.M{"_id": id}))(t).DeletedCount, 1)

	successor.lead()
	info := successor.awaitSchedule("daily", "the tick to be struck off", func(s runner.ScheduleInfo) bool { return s.Waiting == 0 })
	equal(t, "fired", info.Fired, 1)
	if _, err := successor.DescribeRun(t.Context(), id); !errors.Is(err, runner.ErrNotFound) {
		t.Errorf("the tick has a second run (%v)", err)
	}
}

func TestNilScheduleOptionsAreIgnored(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t))
	job := task(n, "job", func(context.Context) error { return nil })
	check(t, job.Schedule("declared", "@yearly", none{}, nil))
	check(t, job.PutSchedule(t.Context(), "stored", "@yearly", none{}, nil, runner.WithOverlap(runner.OverlapAllow)))
	equal(t, "the other option", n.applied("stored").Overlap, runner.OverlapAllow)
	must(n.Trigger(t.Context(), "stored", nil))(t)
}

func TestBadScheduleArgumentsAreErrInvalid(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t))
	ctx, now := t.Context(), time.Now()
	job := task(n, "job", func(context.Context) error { return nil })
	check(t, job.Schedule("declared", "@yearly", none{}))
	check(t, job.PutSchedule(ctx, "stored", everySecond, none{}))
	backfill := func(from, through time.Time) error { _, err := n.Backfill(ctx, "stored", from, through); return err }
	_, badLimit := n.ListSchedules(ctx, runner.ScheduleFilter{Limit: -1})
	for what, err := range map[string]error{
		"expression":       job.Schedule("s", "0 0 30 2 *", none{}),
		"name":             job.PutSchedule(ctx, "", "@daily", none{}),
		"policy":           job.PutSchedule(ctx, "s", "@daily", none{}, runner.WithOverlap("never")),
		"zone":             job.Schedule("s", "@daily", none{}, runner.WithZone(nil)),
		"start":            job.Schedule("s", "@daily", none{}, runner.WithStart(now.AddDate(9000, 0, 0))),
		"input":            runner.Remote[func(), none](n.Runner, "job").PutSchedule(ctx, "s", "@daily", func() {}),
		"declared twice":   job.Schedule("declared", "@daily", none{}),
		"a job of others":  runner.Remote[none, none](n.Runner, "other").Schedule("s", "@daily", none{}),
		"put on declared":  job.PutSchedule(ctx, "declared", "@daily", none{}),
		"span backwards":   backfill(now, now.Add(-time.Hour)),
		"span of too many": backfill(now.Add(-time.Hour), now),
		"page size":        badLimit,
	} {
		if !errors.Is(err, runner.ErrInvalid) {
			t.Errorf("%s: got %v, want ErrInvalid", what, err)
		}
	}
}

func TestARunThatOverlappedTakesTheSlotWhenItIsRetriedAfterAChange(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t))
	job := runner.Remote[none, none](n.Runner, "job")
	check(t, job.PutSchedule(t.Context(), "s", "@yearly", none{}, runner.WithOverlap(runner.OverlapAllow)))
	old := must(n.Trigger(t.Context(), "s"))(t)
	check(t, n.Cancel(t.Context(), old))
	check(t, job.PutSchedule(t.Context(), "s", "@yearly", none{}))
	must(n.Trigger(t.Context(), "s"))(t)
	if err := n.Retry(t.Context(), old); !errors.Is(err, runner.ErrOverlap) {
		t.Errorf("Retry beside a run of the changed schedule: %v", err)
	}
}
