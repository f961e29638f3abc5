package runner_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

const everySecond = "@every 1s"

// ticking defines a job that notes its attempts and then calls then, if there is one.
func ticking(n *node, attempts *list[runner.Attempt], then func(context.Context) error, opts ...runner.JobOption) *runner.Job[none, none] {
	n.t.Helper()
	return task(n, "tick", func(ctx context.Context) error {
		attempt, _ := runner.Current(ctx)
		if attempts.add(attempt); then != nil {
			return then(ctx)
		}
		return nil
	}, opts...)
}

func (n *node) awaitSchedule(name, what string, done func(runner.ScheduleInfo) bool) runner.ScheduleInfo {
	n.t.Helper()
	var info runner.ScheduleInfo
	mongotest.Eventually(n.t, what, func() bool {
		var err error
		info, err = n.DescribeSchedule(n.t.Context(), name)
		return err == nil && done(info)
	})
	return info
}

func (n *node) applied(name string) runner.ScheduleInfo {
	n.t.Helper()
	return n.awaitSchedule(name, "the schedule to be applied", func(s runner.ScheduleInfo) bool { return !s.Dormant })
}

// rewind makes a schedule look as if no leader had seen it since the given time.
func rewind(t *testing.T, db *mongo.Database, name string, cursor time.Time) {
	t.Helper()
	set := bson.M{"firing.cursor": cursor, "due": cursor, "rev": "rewound"}
	equal(t, "rewound", must(db.Collection("tenure_default_schedules").UpdateByID(t.Context(), name, bson.M{"$set": set}))(t).MatchedCount, 1)
}

// daily is an expression whose last tick was at the given time.
func daily(at time.Time) string { return at.UTC().Format("5 4 15 * * *") }

// synced waits until the leader has dealt with everything that was due.
func (n *node) synced() {
	n.t.Helper()
	name := fmt.Sprint("probe ", time.Now().UnixNano())
	check(n.t, runner.Remote[none, none](n.Runner, "probe").PutSchedule(n.t.Context(), name, everySecond, none{}))
	n.awaitSchedule(name, "a probe to fire", func(s runner.ScheduleInfo) bool { return s.Fired > 0 })
	check(n.t, n.DeleteSchedule(n.t.Context(), name))
}

func TestConformanceEachTickRunsOnceOnTheLeader(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	var attempts list[runner.Attempt]
	var stops []func()
	var nodes []*node
	for i := range 3 {
		n := newNode(t, db, runner.WithNode(fmt.Sprint(i)))
		job := ticking(n, &attempts, func(context.Context) error {
			if time.Sleep(10 * time.Millisecond); !n.IsLeader() {
				t.Errorf("node %d executes a scheduled run, and does not lead", i)
			}
			return nil
		})
		check(t, job.Schedule("$tick.s", everySecond, none{}))
		nodes, stops = append(nodes, n), append(stops, n.start())
		attempts.await(t, i+1)
	}
	mongotest.Eventually(t, "three nodes with one leader", func() bool {
		infos := must(nodes[2].Nodes(t.Context()))(t)
		return len(infos) == 3 && infos[0].Leader && !infos[1].Leader && !infos[2].Leader
	})
	for range 3 {
		var leader int
		mongotest.Eventually(t, "a leader", func() bool { leader = slices.IndexFunc(nodes, (*node).IsLeader); return leader >= 0 })
		attempts.await(t, len(attempts.all())+1)
		stops[leader]()
	}

	all := attempts.all()
	for i := 1; i < len(all); i++ {
		if !all[i].Tick.After(all[i-1].Tick) || all[i].Token <= all[i-1].Token {
			t.Errorf("%s with token %d came after %s with token %d", all[i].RunID, all[i].Token, all[i-1].RunID, all[i-1].Token)
		}
	}
	equal(t, "run id", all[0].RunID, "$tick.s@"+all[0].Tick.UTC().Format(time.RFC3339))
	equal(t, "nodes left", len(must(nodes[0].Nodes(t.Context()))(t)), 0)
}

func TestASuccessorFiresTheTickThatItsLeaderDiedBefore(t *testing.T) {
	t.Parallel()
	for name, trapped := range map[string]string{
		"before it is recorded":   "update tenure_default_schedules",
		"before its run is there": "insert tenure_default_runs",
		"before it is claimed":    "update tenure_default_runs",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			uri := mongotest.URI(t)
			dying, network := faulty(t, uri)
			db := mongotest.Connect(t, uri)
			successor := newNode(t, db, runner.WithNode("successor"))
			var attempts list[runner.Attempt]
			tick := time.Now().Add(-time.Hour).Truncate(time.Second)
			for _, n := range []*node{dying, successor} {
				check(t, ticking(n, &attempts, nil).Schedule("daily", daily(tick), none{}))
			}
			stopDying := dying.lead()
			defer network.Heal()
			successor.applied("daily")
			successor.start()

			trap := network.HoldRequest(trapped)
			defer trap.Release()
			rewind(t, db, "daily", tick.Add(-time.Second))
			mongotest.Receive(t, "the leader's write", trap.Caught())
			network.Drop()
			successor.awaitState(attempts.await(t, 1)[0].RunID, runner.StateSucceeded)

			// The old leader's write arrives after all, and it comes back itself.
			network.Heal()
			trap.Release()
			stopDying()
			successor.synced()
			all := attempts.all()
			equal(t, "attempts", len(all), 1)
			equal(t, "attempt", fmt.Sprint(all[0].Node, all[0].Tick.Unix()), fmt.Sprint("successor", tick.Unix()))
			info := successor.applied("daily")
			equal(t, "counts", fmt.Sprint(info.Fired, info.Waiting, info.Skipped, info.Dropped), "1 0 0 0")
		})
	}
}

func TestRestartsNeitherRepeatNorPostponeATick(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	var attempts list[runner.Attempt]
	var next time.Time
	for day := range 3 {
		n := newNode(t, db)
		check(t, ticking(n, &attempts, nil).Schedule("weekly", "@every 168h", none{}))
		if day == 1 {
			rewind(t, db, "weekly", next.Add(-169*time.Hour)) // A tick has passed while it was down.
		}
		stop := n.lead()
		n.synced()
		attempts.await(t, min(day, 1))
		if info := n.applied("weekly"); day == 0 {
			next = info.Next[0]
		} else {
			equal(t, "next tick", info.Next[0], next)
		}
		stop()
	}
	equal(t, "runs", len(attempts.all()), 1)
}

func TestCatchUpAfterTwoWeeks(t *testing.T) {
	t.Parallel()
	const ticks = 14 * 24 * 3600 / 5
	for name, c := range map[string]struct {
		opts []runner.ScheduleOption
		runs int
	}{
		"latest":          {nil, 1},
		"none":            {[]runner.ScheduleOption{runner.WithCatchUp(runner.CatchUpNone)}, 0},
		"latest, too old": {[]runner.ScheduleOption{runner.WithCatchUpWindow(time.Minute)}, 0},
		"all":             {[]runner.ScheduleOption{runner.WithCatchUp(runner.CatchUpAll), runner.WithOverlap(runner.OverlapAllow)}, 1000},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := mongotest.DB(t)
			n := newNode(t, db)
			var attempts list[runner.Attempt]
			end := time.Now().Add(-time.Hour).Truncate(5 * time.Second)
			check(t, ticking(n, &attempts, nil).PutSchedule(t.Context(), "s", "*/5 * * * * *", none{}, append(c.opts, runner.WithEnd(end))...))
			rewind(t, db, "s", end.Add(-14*24*time.Hour))
			equal(t, "overdue", n.applied("s").Overdue > 14*24*time.Hour, true)
			n.lead()
			info := n.awaitSchedule("s", "the catch-up", func(s runner.ScheduleInfo) bool { return s.Dropped > 0 && s.Waiting == 0 })
			equal(t, "counts", fmt.Sprint(info.Fired, info.Skipped, info.Dropped, info.Overdue), fmt.Sprint(c.runs, 0, ticks-c.runs, time.Duration(0)))
			for _, attempt := range attempts.await(t, c.runs) {
				if age := end.Sub(attempt.Tick); age < 0 || age >= time.Duration(c.runs)*5*time.Second {
					t.Errorf("tick %v is not among the latest", attempt.Tick)
				}
			}
			mongotest.Eventually(t, "the log", func() bool { return n.logged("dropped missed ticks") })
		})
	}
}

func TestAfterAGapAScheduleGoesOnAsUsual(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	n := newNode(t, db)
	var attempts list[runner.Attempt]
	began := time.Now()
	check(t, ticking(n, &attempts, nil).PutSchedule(t.Context(), "s", everySecond, none{}))
	rewind(t, db, "s", began.Add(-14*24*time.Hour))
	n.lead()
	for _, attempt := range attempts.await(t, 3) {
		equal(t, "a recent tick", attempt.Tick.After(began.Add(-2*time.Second)), true)
	}
}

func TestChangingItsTimesFiresNothingFromThePast(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	var attempts list[runner.Attempt]
	morning, noon := time.Now().Add(-6*time.Hour), time.Now().Add(-3*time.Hour)
	for _, at := range []time.Time{morning, noon} {
		n := newNode(t, db)
		check(t, ticking(n, &attempts, nil).Schedule("daily", daily(at), none{}))
		stop := n.lead()
		n.synced()
		equal(t, "next tick", n.applied("daily").Next[0].Unix(), at.Add(24*time.Hour).Unix())
		equal(t, "fired", n.applied("daily").Fired, 0)
		stop()
		rewind(t, db, "daily", morning) // It ran this morning.
	}
}

func TestConformanceOverlapPolicies(t *testing.T) {
	t.Parallel()
	for policy, blocked := range map[runner.Overlap]func(runner.ScheduleInfo) bool{
		runner.OverlapSkip:      func(s runner.ScheduleInfo) bool { return s.Fired == 1 && s.Skipped >= 2 && s.Waiting == 0 },
		runner.OverlapBufferOne: func(s runner.ScheduleInfo) bool { return s.Fired == 1 && s.Skipped >= 1 && s.Waiting == 1 },
		runner.OverlapBufferAll: func(s runner.ScheduleInfo) bool { return s.Fired == 1 && s.Skipped == 0 && s.Waiting >= 3 },
		runner.OverlapReplace:   func(s runner.ScheduleInfo) bool { return s.Fired >= 3 },
		runner.OverlapAllow:     func(s runner.ScheduleInfo) bool { return s.Fired >= 3 && s.Skipped == 0 },
	} {
		t.Run(string(policy), func(t *testing.T) {
			t.Parallel()
			n := newNode(t, mongotest.DB(t), runner.WithTTL(15*time.Second))
			var attempts list[runner.Attempt]
			var inside atomic.Int32
			open := make(chan none)
			job := ticking(n, &attempts, func(ctx context.Context) error {
				defer inside.Add(-1)
				if inside.Add(1) > 1 && policy != runner.OverlapAllow {
					t.Error("two runs overlap")
				}
				return gate(ctx, open)
			})
			check(t, job.Schedule("s", everySecond, none{}, runner.WithOverlap(policy)))
			n.lead()
			info := n.awaitSchedule("s", "ticks to meet the first run", blocked)
			first, blockedUntil := attempts.await(t, 1)[0], info.Next[0]
			switch policy {
			case runner.OverlapAllow:
				attempts.await(t, 3)
				must(n.Trigger(t.Context(), "s"))(t)
			case runner.OverlapReplace:
				equal(t, "the first run", n.describe(first.RunID).State, runner.StateCancelled)
			case runner.OverlapSkip, runner.OverlapBufferOne, runner.OverlapBufferAll:
				_, err := n.Trigger(t.Context(), "s")
				if mentions(t, err, first.RunID); !errors.Is(err, runner.ErrOverlap) {
					t.Errorf("Trigger: %v", err)
				}
				close(open)
				all := attempts.await(t, 4)
				buffered := slices.IndexFunc(append(all[1:], runner.Attempt{Tick: blockedUntil}), func(a runner.Attempt) bool { return !a.Tick.Before(blockedUntil) })
				equal(t, "buffered ticks that ran", min(buffered, 3), min(info.Waiting, 3))
				equal(t, "in order", slices.IsSortedFunc(all, func(a, b runner.Attempt) int { return a.Tick.Compare(b.Tick) }), true)
				equal(t, "skips are logged", n.logged("skipped a tick"), policy != runner.OverlapBufferAll)
			}
		})
	}
}

func TestALostNoOverlapRunIsSettledAndLaterTicksRun(t *testing.T) {
	t.Parallel()
	uri := mongotest.URI(t)
	dying, network := faulty(t, uri)
	successor := newNode(t, mongotest.Connect(t, uri), runner.WithNode("successor"), runner.WithTTL(shortTTL))
	var attempts list[runner.Attempt]
	var stopped atomic.Bool
	once := runner.WithRetry(quick(1))
	check(t, ticking(dying, &attempts, func(ctx context.Context) error {
		defer stopped.Store(true)
		return gate(ctx, nil)
	}, once).Schedule("s", everySecond, none{}))
	check(t, ticking(successor, &attempts, func(context.Context) error {
		equal(t, "the old attempt has stopped", stopped.Load(), true)
		return nil
	}, once).Schedule("s", everySecond, none{}))
	dying.lead()
	defer network.Heal()
	attempts.await(t, 1)
	successor.start()
	network.Drop()

	all := attempts.await(t, 3)
	equal(t, "the lost run", outcomes(successor.describe(all[0].RunID)), "failed:lost")
	equal(t, "a higher token", all[1].Token > all[0].Token, true)
	equal(t, "the old lease is over", all[0].ValidUntil().Before(time.Now()), true)
}

func TestALeaderChangeStartsNoSecondCopyOfARunOnAnotherNode(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	a, b := newNode(t, db, runner.WithNode("a")), newNode(t, db, runner.WithNode("b"))
	var attempts list[runner.Attempt]
	open := make(chan none)
	for _, n := range []*node{a, b} {
		check(t, ticking(n, &attempts, func(ctx context.Context) error { return gate(ctx, open) }).Schedule("s", everySecond, none{}, runner.OnAnyNode()))
	}
	stop := a.lead()
	first := attempts.await(t, 1)[0]
	b.start()
	drained := make(chan none)
	go func() { stop(); close(drained) }()

	// a resigns at once, and goes on with its run.
	mongotest.Eventually(t, "b to lead", b.IsLeader)
	skipped := b.applied("s").Skipped
	b.awaitSchedule("s", "b to skip ticks", func(s runner.ScheduleInfo) bool { return s.Skipped >= skipped+2 })
	equal(t, "attempts", len(attempts.all()), 1)
	close(open)
	mongotest.Receive(t, "a to drain", drained)
	equal(t, "history", outcomes(b.describe(first.RunID)), "succeeded")
	equal(t, "the next run's node", attempts.await(t, 2)[1].Node, "b")
}

func TestALeaderKeepsItsTermUntilItsOwnRunsHaveEnded(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	a, b := newNode(t, db, runner.WithNode("a")), newNode(t, db, runner.WithNode("b"))
	var attempts list[runner.Attempt]
	for _, n := range []*node{a, b} {
		check(t, ticking(n, &attempts, func(ctx context.Context) error { return gate(ctx, nil) }).Schedule("s", everySecond, none{}))
	}
	stop := a.lead()
	attempts.await(t, 1)
	b.start()
	drained := make(chan none)
	go func() { stop(); close(drained) }()
	mongotest.Eventually(t, "a to be seen draining, as leader", func() bool {
		nodes := must(b.Nodes(t.Context()))(t)
		return len(nodes) == 2 && nodes[0].Draining && nodes[0].Leader
	})
	a.Interrupt()
	mongotest.Receive(t, "a to stop", drained)
	all := attempts.await(t, 2)
	equal(t, "resumed", fmt.Sprint(all[1].RunID, all[1].Node, all[1].Number, all[1].Token > all[0].Token), fmt.Sprint(all[0].RunID, "b", 1, true))
}

func TestConformancePauseResumeTriggerAndBackfill(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	var attempts list[runner.Attempt]
	boot := func() (*node, func()) {
		n := newNode(t, db)
		check(t, ticking(n, &attempts, nil).Schedule("s", everySecond, none{}))
		return n, n.lead()
	}
	n, stop := boot()
	n.applied("s")
	check(t, n.Pause(t.Context(), "s", "$maintenance"))
	stop()
	n, _ = boot()
	n.synced()
	paused := n.awaitSchedule("s", "runs from before the pause to end", func(s runner.ScheduleInfo) bool {
		return !slices.ContainsFunc(s.LastRuns, func(r runner.RunInfo) bool { return r.EndedAt.IsZero() })
	})
	equal(t, "after a restart", fmt.Sprint(paused.Paused, paused.Note, paused.Next), fmt.Sprint(true, "$maintenance", []time.Time{}))
	before := len(attempts.all())

	id := must(n.Trigger(t.Context(), "s"))(t)
	n.awaitState(id, runner.StateSucceeded)
	from := time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)
	equal(t, "backfilled", must(n.Backfill(t.Context(), "s", from, from.Add(2*time.Second)))(t), 3)
	attempts.await(t, before+4)
	equal(t, "backfilled anew", must(n.Backfill(t.Context(), "s", from, from.Add(4*time.Second)))(t), 2)
	var seconds []int
	for _, attempt := range attempts.await(t, before+6)[before+1:] {
		seconds = append(seconds, int(attempt.Tick.Sub(from).Seconds()))
	}
	equal(t, "backfilled ticks", fmt.Sprint(seconds), "[0 1 2 3 4]")
	_, err := n.Backfill(t.Context(), "s", from, from.Add(1e6*time.Second))
	mentions(t, err, "more than 1000 ticks")
	_, err = n.Backfill(t.Context(), "s", time.Now().Add(time.Hour), time.Now().Add(2*time.Hour))
	mentions(t, err, "no span of the past")

	n.synced()
	resumed := time.Now()
	check(t, n.Resume(t.Context(), "s"))
	// A tick that was recorded just before the pause may still be waiting.
	next := attempts.await(t, before+7+paused.Waiting)[before+6+paused.Waiting]
	equal(t, "a tick from after the pause", next.Tick.After(resumed.Add(-100*time.Millisecond)), true)

	if err := n.Pause(t.Context(), "absent", ""); !errors.Is(err, runner.ErrNotFound) {
		t.Errorf("Pause of an unknown schedule: %v", err)
	}
}

func TestPauseOnFailure(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t))
	var attempts list[runner.Attempt]
	job := ticking(n, &attempts, func(context.Context) error { return errors.New("down") }, runner.WithRetry(quick(2)))
	check(t, job.Schedule("s", everySecond, none{}, runner.PauseOnFailure()))
	n.lead()
	all := attempts.await(t, 2)
	equal(t, "the retry", fmt.Sprint(all[1].RunID, all[1].Token > all[0].Token), fmt.Sprint(all[0].RunID, true))
	n.awaitState(all[0].RunID, runner.StateFailed)
	info := n.applied("s")
	equal(t, "paused", fmt.Sprint(info.Paused, info.Note), fmt.Sprint(true, "run "+all[0].RunID+" failed"))
}

func TestARetriedRunRespectsNoOverlap(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t))
	check(t, runner.Remote[none, none](n.Runner, "job").PutSchedule(t.Context(), "s", "@yearly", none{}))
	first := must(n.Trigger(t.Context(), "s"))(t)
	check(t, n.Cancel(t.Context(), first))
	second := must(n.Trigger(t.Context(), "s"))(t)
	if err := n.Retry(t.Context(), first); !errors.Is(err, runner.ErrOverlap) {
		t.Errorf("Retry beside another run: %v", err)
	}
	check(t, n.Cancel(t.Context(), second))
	check(t, n.Retry(t.Context(), first))
}

func TestConformanceStoredSchedules(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	chief, worker, client := newNode(t, db), newNode(t, db), newNode(t, db)
	var billed list[string]
	define(worker, "bill", func(_ context.Context, plan string) (none, error) { billed.add(plan); return none{}, nil })
	chief.lead() // It has no jobs at all.
	worker.start()

	job := runner.Remote[string, none](client.Runner, "bill")
	berlin := must(time.LoadLocation("Europe/Berlin"))(t)
	start := time.Date(2099, 7, 1, 9, 0, 0, 0, berlin)
	check(t, job.PutSchedule(t.Context(), "later", "0 9 * * *", "x", runner.WithZone(berlin), runner.WithStart(start), runner.WithEnd(start.AddDate(0, 0, 1))))
	equal(t, "ticks", fmt.Sprint(client.applied("later").Next), "[2099-07-01 09:00:00 +0200 CEST 2099-07-02 09:00:00 +0200 CEST]")

	const name = "customer a@example.com"
	for _, plan := range []string{"basic", "$pro"} {
		check(t, job.PutSchedule(t.Context(), name, everySecond, plan, runner.WithJitter(time.Hour)))
		mongotest.Eventually(t, "a bill for "+plan, func() bool { return slices.Contains(billed.all(), plan) })
	}
	page := must(client.ListSchedules(t.Context(), runner.ScheduleFilter{Job: "bill", Limit: 1}))(t)
	rest := must(client.ListSchedules(t.Context(), runner.ScheduleFilter{Cursor: page.Next}))(t)
	equal(t, "pages", fmt.Sprint(page.Schedules[0].Name, len(rest.Schedules), rest.Schedules[0].Name, rest.Next), fmt.Sprint(name, 1, "later", ""))

	check(t, client.DeleteSchedule(t.Context(), name))
	runs := func() int {
		client.synced()
		return len(must(client.ListRuns(t.Context(), runner.RunFilter{Schedule: name}))(t).Runs)
	}
	equal(t, "runs after the deletion", runs(), runs())
	if err := client.DeleteSchedule(t.Context(), name); !errors.Is(err, runner.ErrNotFound) {
		t.Errorf("a second deletion: %v", err)
	}
}

func TestAScheduleThatTheLeaderLacksLiesDormant(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	var attempts list[runner.Attempt]
	withIt := func() *node {
		n := newNode(t, db, runner.WithTTL(6*time.Second))
		check(t, ticking(n, &attempts, nil).Schedule("s", everySecond, none{}))
		return n
	}
	first := withIt()
	stop := first.lead()
	attempts.await(t, 1)
	stored := runner.Remote[none, none](newNode(t, db).Runner, "tick")
	mentions(t, stored.PutSchedule(t.Context(), "s", "@daily", none{}), "declared")
	mentions(t, first.DeleteSchedule(t.Context(), "s"), "declared")
	stop()

	old := newNode(t, db)
	ticking(old, &attempts, nil) // It has the job, but not the schedule.
	stopOld := old.lead()
	dormant := first.awaitSchedule("s", "dormancy", func(s runner.ScheduleInfo) bool { return s.Dormant })
	equal(t, "history is kept", len(dormant.LastRuns) > 0, true)
	_, err := first.Trigger(t.Context(), "s")
	mentions(t, err, "dormant")
	follower := withIt()
	follower.start()
	mongotest.Eventually(t, "the follower's warning", func() bool { return follower.logged("the leader lacks a schedule") })
	equal(t, "fired while dormant", must(first.DescribeSchedule(t.Context(), "s"))(t).Fired, dormant.Fired)
	stopOld()
	first.awaitSchedule("s", "it to fire again", func(s runner.ScheduleInfo) bool { return s.Fired > dormant.Fired })
}

func TestReloadReplacesJobsAndSchedulesAtOnce(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t))
	var done list[string]
	load := func(version string, schedules ...string) func() error {
		return func() error {
			job := task(n, "job", noting(&done, version))
			var errs []error
			for _, name := range schedules {
				errs = append(errs, job.Schedule(name, everySecond, none{}))
			}
			return errors.Join(errs...)
		}
	}
	check(t, n.Reload(load("v1", "kept", "removed")))
	n.lead()
	mentions(t, n.Reload(load("bad", "twice", "twice")), "declared already")
	done.await(t, 2)
	check(t, n.Reload(load("v2", "kept", "added")))
	n.awaitSchedule("removed", "dormancy", func(s runner.ScheduleInfo) bool { return s.Dormant })
	n.awaitSchedule("added", "a tick", func(s runner.ScheduleInfo) bool { return s.Fired > 0 })
	mongotest.Eventually(t, "the new code", func() bool { return slices.Contains(done.all(), "v2") })
	equal(t, "the bad load ran", strings.Contains(words(&done), "bad"), false)
	check(t, n.DeleteSchedule(t.Context(), "removed"))
}

func TestBadSchedulesAreRefused(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t))
	job := task(n, "job", func(context.Context) error { return nil })
	mentions(t, job.Schedule("s", "0 0 30 2 *", none{}), "never")
	mentions(t, job.Schedule("", "@daily", none{}), "empty")
	mentions(t, runner.Remote[none, none](n.Runner, "other").Schedule("s", "@daily", none{}), "OnAnyNode")
	for text, opts := range map[string][]runner.ScheduleOption{
		"overlap policy": {runner.WithOverlap("never")}, "catch-up policy": {runner.WithCatchUp("")},
		"window": {runner.WithCatchUpWindow(1)}, "jitter": {runner.WithJitter(-1)},
		"local time zone": {runner.WithZone(time.Local)}, "zone": {runner.WithZone(nil)},
		"before its start": {runner.WithStart(time.Now()), runner.WithEnd(time.Now().Add(-time.Hour))},
	} {
		mentions(t, job.Schedule("s", "@daily", none{}, opts...), text)
	}
}
