package runner_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/internal/runneropt"
	"github.com/tenure/tenure/runner"
)

func TestAnAddedTickRunsOnceForEachKey(t *testing.T) {
	t.Parallel()
	ctx, n := t.Context(), newNode(t, mongotest.DB(t))
	job := task(n, "job", func(context.Context) error { return nil })
	check(t, job.PutSchedule(ctx, "s", "@manual", none{}))
	tick := time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)
	add := func(keys ...string) runner.ScheduleInfo {
		for _, key := range keys {
			check(t, errorOf(n.Trigger(ctx, "s", runneropt.QueueTick[runner.TriggerOption](key, tick))))
		}
		return must(n.DescribeSchedule(ctx, "s"))(t)
	}
	if s := add("a", "b", "a"); s.Waiting != 2 || len(s.Next) > 0 || s.Overdue > 0 {
		t.Errorf("before any leader the schedule is %+v", s)
	}
	n.lead()
	mongotest.Eventually(t, "both ticks", func() bool { return add().Fired == 2 })
	check(t, n.Pause(ctx, "s", ""))
	add("paused")
	check(t, n.Resume(ctx, "s"))
	backfilled := must(n.Backfill(ctx, "s", tick, tick.Add(time.Minute)))(t)
	if s := add("a", "b"); backfilled > 0 || s.Waiting > 0 || s.Fired != 2 || len(s.LastRuns) != 2 || s.LastRuns[0].Tick.Unix() != tick.Unix() {
		t.Errorf("%d ticks were backfilled, and the schedule is %+v", backfilled, s)
	}
}

func TestAPauseForATimeEndsByItself(t *testing.T) {
	t.Parallel()
	ctx, n := t.Context(), newNode(t, mongotest.DB(t))
	var ticks list[time.Time]
	job := task(n, "job", func(ctx context.Context) error {
		at, _ := runner.Current(ctx)
		ticks.add(at.Tick)
		return nil
	})
	check(t, job.PutSchedule(ctx, "s", "@every 1s", none{}, runner.WithCatchUp(runner.CatchUpAll)))
	if err := n.PauseFor(ctx, "s", "", 0); !errors.Is(err, runner.ErrInvalid) {
		t.Errorf("a pause of no time gave %v", err)
	}
	earliest := time.Now().Add(2 * time.Second)
	check(t, n.PauseFor(ctx, "s", "why", 2500*time.Millisecond))
	n.lead()
	mongotest.Eventually(t, "a tick", func() bool { return len(ticks.all()) > 0 })
	if s := must(n.DescribeSchedule(ctx, "s"))(t); ticks.all()[0].Before(earliest) || s.Paused || s.Note != "" || s.Dropped > 0 || s.Format != 0 {
		t.Errorf("the first tick is %v, and the schedule %+v", ticks.all()[0], s)
	}
}

func TestAScheduleHasTheOldestFormatThatReadsIt(t *testing.T) {
	t.Parallel()
	ctx, db := t.Context(), mongotest.DB(t)
	n := newNode(t, db)
	job := runner.Remote[none, none](n.Runner, "job")
	want := func(what string, format int32) {
		t.Helper()
		if got := must(db.Collection("tenure_default_schedules").FindOne(ctx, bson.M{}).Raw())(t).Lookup("v").Int32(); got != format {
			t.Errorf("with %s the format is %d, want %d", what, got, format)
		}
	}
	for expr, format := range map[string]int32{
		"0 0 1 jul,april wed": 1, "@weekly": 1, "@annually": 1, "@every 1h": 1,
		"@manual": 2, "0 0 l * *": 2, "0 0 1,L-2 * *": 2, "0 0 LW * *": 2, "0 0 15w * *": 2, "0 0 * * 5L": 2, "0 0 * * FridayL": 2, "0 0 * * 1#1": 2,
	} {
		check(t, job.PutSchedule(ctx, "s", expr, none{}))
		want(expr, format)
	}
	check(t, job.PutSchedule(ctx, "s", "@daily", none{}))
	check(t, n.PauseFor(ctx, "s", "", time.Hour))
	want("a pause for a time", 2)
	check(t, n.Pause(ctx, "s", ""))
	want("a pause", 1)
	check(t, n.Resume(ctx, "s"))
	check(t, errorOf(n.Trigger(ctx, "s", runneropt.QueueTick[runner.TriggerOption]("key", time.Now()))))
	want("an added tick", 2)
}
