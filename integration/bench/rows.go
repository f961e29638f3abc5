package main

import (
	"time"
)

// The names of our entries all begin with ours.
const (
	ours        = "ours"
	oursOnThree = "ours-3-members"
	oursTenfold = "ours-10x"
	oursFew     = "ours-10-waiters"
	oursGrouped = "ours-group-commit"
	oursAlone   = "ours-1-caller"
	oursOnNew   = "ours-new-names"
	oursUnalike = "ours-own-results"
	oursKeyed   = "ours-1000-keys"
)

// The first release, as a peer. In the lock rows it has three members, as all have.
const (
	releaseOnOne   = "release"
	releaseOnThree = "release-3-members"
)

// An entry is one system's part in a row.
type entry struct {
	system string
	server serverKind
	work   workload
}

type row struct {
	name    string
	entries []entry
	targets []target
	once    bool // too long to repeat
}

func rows(s settings) []row {
	sized := func(n int) int { return max(1, int(float64(n)*s.size)) }

	uncontended := func(name string, callers int, targets ...target) row {
		c := cycles{Clients: 1, Callers: callers, Window: s.window}
		return row{name: name, entries: []entry{
			{ours, mongo3, c.of(openOurs)},
			{oursOnNew, mongo3, c.of(openOursOnNewNames)},
			{oursGrouped, mongo3, c.of(openOursWithGroupCommit)},
			{releaseOnOne, mongo3, c.onRelease()},
			{"floor", mongo3, c.of(openFloor)},
			{"textbook", mongo3, c.of(openTextbook)},
			{"etcd", etcd3, c.of(openEtcd)},
			{"redsync", redis3, c.of(openRedsync)},
		}, targets: targets}
	}
	steps := func(name string, callers int, targets ...target) row {
		w := runnerWork{StepCallers: callers}
		return row{name: name, entries: []entry{
			{oursOnThree, mongo3, w.here(s)},
			{releaseOnThree, mongo3, w.onRelease(s)},
			{ours, mongo1, w.here(s)},
			{releaseOnOne, mongo1, w.onRelease(s)},
			{"dbos", postgres, dbosSteps(callers, s)},
			{"dbos-standby", postgres2, dbosSteps(callers, s)},
		}, targets: targets}
	}
	ticks := func(name string, n int, targets ...target) row {
		w := runnerWork{DueSchedules: n}
		return row{name: name, entries: []entry{
			{ours, mongo1, w.here(s)},
			{releaseOnOne, mongo1, w.onRelease(s)},
			{oursOnThree, mongo3, w.here(s)},
			{releaseOnThree, mongo3, w.onRelease(s)},
		}, targets: targets}
	}
	shortDrain, longDrain := runnerWork{DrainedRuns: sized(5_000)}, runnerWork{DrainedRuns: sized(50_000)}
	scale := func(name string, n int, limit float64, work func(n int) workload) row {
		return row{name: "scale-" + name, entries: []entry{
			{ours, mongo1, work(sized(n))},
			{oursTenfold, mongo1, work(10 * sized(n))},
		}, targets: []target{
			{oursTenfold, elapsed, atMost, limit, ours},
			{oursTenfold, heap, atMost, limit, ours},
		}}
	}

	many := cycles{Clients: 10, Callers: 100, OneName: true, Hold: time.Millisecond, Window: 3 * s.window}
	few, apart, together, alone := many, many, many, many
	apart.Clients, apart.Callers = 30, 30
	together.Clients, together.Callers, together.Window = 1, 500, s.window
	alone.Clients, alone.Callers, alone.Window = 1, 1, s.window
	few.Callers, few.Window = 10, s.window

	return []row{
		uncontended("lock-1", 1, target{ours, perSecond, atLeast, 0.95, "floor"}, target{ours, p50, under, 10, ""}),
		uncontended("lock-64", 64, target{ours, perSecond, atLeast, 0.9, "floor"}, target{oursGrouped, perSecond, atLeast, 1, "etcd"}),
		{name: "contended", entries: []entry{
			{ours, mongo3, many.of(openOurs)},
			{oursFew, mongo3, few.of(openOurs)},
			{releaseOnOne, mongo3, many.onRelease()},
			{"textbook", mongo3, many.of(openTextbook)},
			{"etcd", etcd3, many.of(openEtcd)},
			{"redsync", redis3, many.of(openRedsync)},
		}, targets: []target{
			{ours, perSecond, atLeast, 1.2, "etcd"},
			{ours, p99, atMost, 1, "etcd"},
			// A tenth is left for noise: how many events one getMore brings varies.
			{ours, commands, atMost, 1.1, oursFew},
		}},
		{name: "contended-30x1", entries: []entry{
			{ours, mongo3, apart.of(openOurs)},
			{releaseOnOne, mongo3, apart.onRelease()},
			{"etcd", etcd3, apart.of(openEtcd)},
		}, targets: []target{{ours, perSecond, atLeast, 1, releaseOnOne}}},
		{name: "contended-1x500", entries: []entry{
			{ours, mongo3, together.of(openOurs)},
			{oursAlone, mongo3, alone.of(openOurs)},
		}, targets: []target{{ours, perSecond, atLeast, 8, oursAlone}}},
		steps("steps-1", 1, target{ours, p50, atMost, 1.5, "dbos"}),
		steps("steps-64", 64,
			target{ours, perSecond, atLeast, 3, "dbos"},
			target{oursOnThree, perSecond, atLeast, 2.5, releaseOnThree},
			target{oursOnThree, perSecond, atLeast, 1, "dbos-standby"}),
		{name: "drain", entries: []entry{
			{oursOnThree, mongo3, shortDrain.here(s)},
			{releaseOnThree, mongo3, shortDrain.onRelease(s)},
			{ours, mongo1, longDrain.here(s)},
			{oursUnalike, mongo1, ourDrain(backlog{runs: longDrain.DrainedRuns, ownResults: true}, s)},
			{oursKeyed, mongo1, keyedDrain(longDrain.DrainedRuns, s)},
			{releaseOnOne, mongo1, longDrain.onRelease(s)},
			{"river", postgres, riverDrain(longDrain.DrainedRuns, s)},
			{"river-standby", postgres2, riverDrain(longDrain.DrainedRuns, s)},
		}, targets: []target{
			{ours, perSecond, atLeast, 0.6, "river"},
			{oursOnThree, perSecond, atLeast, 5, releaseOnThree},
			{oursKeyed, perSecond, atLeast, 0.5, ours},
		}},
		ticks("ticks-1000", sized(1000), target{ours, p99, under, 1000, ""}, target{oursOnThree, p99, under, 1500, ""}),
		ticks("ticks-1", 1, target{ours, p99, under, 50, ""}),
		scale("names", 500, 10, func(n int) workload { return heldLeases(n, 0) }),
		scale("waiters", 50, 12, queuedWaiters),
		scale("runs", 2000, 10, func(n int) workload { return ourDrain(backlog{runs: n, weigh: true}, s) }),
		scale("nodes", 2, 10, func(n int) workload { return spreadDrain(n, 1, 500*n) }),
		scale("jobs", 30, 10, func(n int) workload { return spreadDrain(1, n, 30*n) }),
		scale("steps", 150, 10, func(n int) workload { return longRun(n, s) }),
		scale("schedules", 100, 10, func(n int) workload { return ourTicks(backlog{runs: n, weigh: true}, s) }),
		{name: "leases", once: true, entries: []entry{
			{ours, mongo1, heldLeases(sized(10_000), s.hold)},
		}, targets: []target{
			{ours, lost, atMost, 0, ""},
			{ours, heapEach, atMost, 4096, ""},
			{ours, goroutinesEach, under, 0.05, ""},
		}},
	}
}
