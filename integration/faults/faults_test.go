//go:build unix

package faults

import (
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/internal/mongod"
)

// A fault is one way to harm a round.
type fault struct {
	id, title string
	// strike returns the time from which recovery counts, and how to end the fault.
	// Work must resume while the fault lasts, unless strike has ended it already.
	strike func(r *round) (from time.Time, heal func())
}

func allFaults() []fault {
	return []fault{
		{"kill-client", "SIGKILL of a client", killClient},
		{"freeze-client", "SIGSTOP of a client", freezeClient},
		{"drop", "a client's traffic dropped", dropTraffic},
		{"delay", "a client's traffic delayed", delayTraffic},
		{"lose-reply", "replies lost after their writes", loseReplies},
		{"clock", "a client's wall clock jumps", jumpClock},
		{"step-down", "step-down of the primary", func(r *round) (time.Time, func()) { return r.set.stepDown(), func() {} }},
		{"kill-primary", "SIGKILL of the primary", killPrimary},
		{"freeze-primary", "SIGSTOP of the primary", freezePrimary},
		{"partition", "primary cut off, with a rollback", partition},
		{"lose-majority", "loss of the majority", loseMajority},
		{"restart-set", "SIGKILL and restart of the whole set", restartSet},
	}
}

// outlastLeases keeps a fault up until the leases from before it have lapsed.
func outlastLeases(from time.Time) { time.Sleep(time.Until(from.Add(roundTTL * 5 / 4))) }

func killClient(r *round) (time.Time, func()) {
	i := r.random.IntN(len(r.clients))
	r.clients[i].kill()
	return time.Now(), func() { r.clients[i] = r.startClient(r.clients[i].skew, r.clients[i].released) }
}

func freezeClient(r *round) (time.Time, func()) {
	victim := r.anyClient()
	victim.signal(syscall.SIGSTOP)
	from := time.Now()
	return from, func() {
		outlastLeases(from)
		victim.signal(syscall.SIGCONT)
	}
}

func dropTraffic(r *round) (time.Time, func()) {
	victim := r.anyClient()
	victim.tell("drop")
	from := time.Now()
	return from, func() {
		outlastLeases(from)
		victim.tell("heal")
	}
}

// delayTraffic has requests and replies arrive late, the last of them after their leases.
func delayTraffic(r *round) (time.Time, func()) {
	victim := r.anyClient()
	victim.tell("delay " + (time.Duration(1+r.random.IntN(12)) * roundTTL / 10).String())
	outlastLeases(time.Now())
	victim.tell("heal")
	return time.Now(), func() {}
}

func loseReplies(r *round) (time.Time, func()) {
	victim := r.anyClient()
	// Most updates are releases, so one is aimed at the runner's.
	for _, command := range []string{"findAndModify", "update", "insert", "commitTransaction", "update tenure_default_runs"} {
		victim.tell("lose " + command)
	}
	return time.Now(), func() {}
}

// clockStep is longer than any recovery may take, so nothing may be delayed by it.
const clockStep = 3 * time.Minute

func jumpClock(r *round) (time.Time, func()) {
	victim := r.anyClient()
	usual := victim.skew
	victim.setSkew(usual + clockStep*time.Duration(1-2*r.random.IntN(2)))
	return time.Now(), func() { victim.setSkew(usual) }
}

func killPrimary(r *round) (time.Time, func()) {
	primary := r.set.primary()
	must(r.t, primary.Kill())
	return time.Now(), func() { r.restart(primary) }
}

func freezePrimary(r *round) (time.Time, func()) {
	primary := r.set.primary()
	must(r.t, primary.Freeze())
	return time.Now(), func() { must(r.t, primary.Thaw()) }
}

func partition(r *round) (time.Time, func()) { return r.set.cutOffPrimary() }

func loseMajority(r *round) (time.Time, func()) {
	peers := r.set.peers(r.set.primary())
	for _, m := range peers {
		must(r.t, m.Freeze())
	}
	outlastLeases(time.Now())
	for _, m := range peers {
		must(r.t, m.Thaw())
	}
	return time.Now(), func() {}
}

func restartSet(r *round) (time.Time, func()) {
	for _, m := range r.set.members {
		must(r.t, m.Kill())
	}
	from := time.Now()
	r.restart(r.set.members...)
	return from, func() {}
}

func (r *round) restart(members ...*mongod.Member) {
	var group errgroup.Group
	for _, m := range members {
		group.Go(func() error { return m.Restart(r.t.Context()) })
	}
	must(r.t, group.Wait())
}
