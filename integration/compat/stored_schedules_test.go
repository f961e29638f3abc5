//go:build unix

package compat

import (
	"time"

	"github.com/tenure/tenure/runner"
)

// A storedSchedule ticks every second of a span, part of which is left for the checkout. Unless its
// settings say otherwise, every tick gets a run, one after another.
type storedSchedule struct {
	name             string
	running, crashed []string // as for a [storedRun]
	// fired is how many ticks get a run, or 0 if that depends on when the checkout takes over.
	fired, triggered int
}

// tornTick matches the write with which a leader notes that the tick of "torn" has got its run.
const tornTick = `"torn".*"fired": \{"\$numberLong":"1"\}`

var storedSchedules = []storedSchedule{
	{name: "allow", running: []string{"schedule $ script overlap=allow jitter=500ms zone=Asia/Kolkata start=1s end=6s : step tick"}, fired: 6},
	{name: "buffer-all", running: []string{"schedule $ script start=1s end=6s : step tick hangs"}, fired: 6},
	{name: "buffer-one", running: []string{"schedule $ absent overlap=buffer-one catchup=latest start=1s end=6s : step tick"}},
	{name: "skip", running: []string{"schedule $ absent overlap=skip catchup=none window=2s start=1s end=6s : step tick"}},
	{name: "replace", running: []string{"schedule $ script overlap=replace catchup=latest start=1s end=6s : step tick hangs"}},
	{name: "unstarted", crashed: []string{"schedule $ script start=2s end=4s : step tick"}, fired: 3},
	{name: "backfilled", crashed: []string{"schedule $ script start=-9s end=-7s : step tick", "trigger $", "backfill $"}, fired: 3, triggered: 1},
	{name: "backfilled-in-a-pause", running: []string{"schedule $ absent start=-9s end=-7s : step tick", "pause $ repairs", "backfill $"}, fired: 3},
	{name: "torn", running: []string{"schedule $ absent start=4s end=4s : step tick"}, fired: 1},
}

func (s storedSchedule) test(n *namespace) {
	t := n.t
	info := n.awaitSchedule(s.name, "to account for every tick", func(s runner.ScheduleInfo) bool {
		return s.Waiting == 0 && s.Fired+s.Skipped+s.Dropped == int64(s.End.Sub(s.Start)/time.Second)+1
	})
	if s.fired > 0 {
		equal(t, "ticks fired", int(info.Fired), s.fired)
	}
	runs := n.runsOf(s.name)
	equal(t, "runs", len(runs), int(info.Fired)+s.triggered)
	for _, listed := range runs {
		run := n.awaitEnd(listed.ID)
		if run.State == runner.StateCancelled && info.Overlap == runner.OverlapReplace {
			continue
		}
		equal(t, "run "+run.ID, run.State, runner.StateSucceeded)
		finished := 0
		for _, e := range n.effects(family(run.ID)) {
			if !e.Ended.IsZero() {
				finished++
			}
		}
		equal(t, "finished executions in "+run.ID, finished, 1)
	}
}

func testDeclaredSchedules(n *namespace) {
	t := n.t
	n.awaitTicks("declared", time.Now())
	var last effect
	for _, e := range n.effects(family("declared@.*")) {
		if e.Token <= last.Token || e.Run == last.Run && last.Node != "old" {
			t.Errorf("execution %+v follows %+v", e, last)
		}
		last = e
	}

	dormant := n.awaitSchedule("dormant", "to stay dormant", func(s runner.ScheduleInfo) bool { return s.Dormant })
	equal(t, "runs of the dormant schedule", int64(len(n.runsOf("dormant"))), dormant.Fired)
	check(t, n.DeleteSchedule(t.Context(), "dormant"))
}

func testPausedSchedules(n *namespace) {
	t := n.t
	paused := n.awaitSchedule("failing", "to stay paused", func(s runner.ScheduleInfo) bool { return s.Paused })
	equal(t, "ticks fired", paused.Fired, 1)
	check(t, n.Resume(t.Context(), "failing"))
	n.awaitSchedule("failing", "to succeed again", func(s runner.ScheduleInfo) bool { return s.LastRuns[0].State == runner.StateSucceeded })
}
