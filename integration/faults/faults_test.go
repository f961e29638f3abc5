//go:build unix

package faults

import (
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/tenure/tenure/internal/mongod"
)

// A target is what a fault harms. Of the faults that strike together, only those of clients share theirs.
type target int

const (
	aClient target = iota
	theServers
	theChunks
	theRelease // that a client runs
)

// A fault is one way to harm a round.
type fault struct {
	id, title string
	target    target
	// strike returns the time from which recovery counts, and how to end the fault.
	// Work must resume while the fault lasts, unless strike has ended it already.
	strike func(s strike) (from time.Time, heal func())
}

// A strike is one occurrence of a fault. Several may run at once.
type strike struct {
	fault
	*round
	random *rand.Rand // its own
	slot   int        // of its victim among the round's clients
}

func (s strike) victim() *process { return s.clients[s.slot] }

func commonFaults() []fault {
	return []fault{
		{"kill-client", "SIGKILL of a client", aClient, killClient},
		{"freeze-client", "SIGSTOP of a client", aClient, freezeClient},
		{"drop", "a client's traffic dropped", aClient, dropTraffic},
		{"delay", "a client's traffic delayed", aClient, delayTraffic},
		{"lose-reply", "replies lost after their writes", aClient, loseReplies},
		{"clock", "a client's wall clock jumps", aClient, jumpClock},
		{"overload", "an overloaded server", theServers, overload},
		{"shed-load", "a server that refuses commands", theServers, shedLoad},
	}
}

func replicaSetFaults() []fault {
	return []fault{
		{"step-down", "step-down of the primary", theServers, func(s strike) (time.Time, func()) { return s.set.stepDown(), func() {} }},
		{"kill-primary", "SIGKILL of the primary", theServers, func(s strike) (time.Time, func()) { return s.killServer(s.set.primary()) }},
		{"freeze-primary", "SIGSTOP of the primary", theServers, func(s strike) (time.Time, func()) { return s.freezeServer(s.set.primary()) }},
		{"partition", "primary cut off, with a rollback", theServers, func(s strike) (time.Time, func()) { return s.set.cutOffPrimary() }},
		{"lose-majority", "loss of the majority", theServers, func(s strike) (time.Time, func()) { return s.pause(s.set.peers(s.set.primary())...) }},
		{"restart-set", "SIGKILL and restart of the whole set", theServers, func(s strike) (time.Time, func()) { return s.crash(s.set.members...) }},
	}
}

func allFaults() []fault {
	return slices.Concat(commonFaults(), replicaSetFaults(), clusterFaults(), rollingFaults())
}

// outlastLeases keeps a fault up until the leases from before it have lapsed.
func outlastLeases(from time.Time) { time.Sleep(time.Until(from.Add(roundTTL * 5 / 4))) }

func killClient(s strike) (time.Time, func()) {
	s.victim().kill()
	return time.Now(), func() { s.startSuccessor(s.victim().released) }
}

func (s strike) startSuccessor(released bool) {
	s.starting.Lock()
	defer s.starting.Unlock()
	s.clients[s.slot] = s.startClient(s.victim().skew, released)
}

func freezeClient(s strike) (time.Time, func()) {
	s.victim().signal(syscall.SIGSTOP)
	from := time.Now()
	return from, func() {
		outlastLeases(from)
		s.victim().signal(syscall.SIGCONT)
	}
}

func dropTraffic(s strike) (time.Time, func()) {
	s.victim().tell("drop")
	from := time.Now()
	return from, func() {
		outlastLeases(from)
		s.victim().tell("heal")
	}
}

// delayTraffic has requests and replies arrive late, the last of them after their leases.
func delayTraffic(s strike) (time.Time, func()) {
	s.victim().tell("delay " + (time.Duration(1+s.random.IntN(12)) * roundTTL / 10).String())
	outlastLeases(time.Now())
	s.victim().tell("heal")
	return time.Now(), func() {}
}

func loseReplies(s strike) (time.Time, func()) {
	// Most updates are releases, so one is aimed at the runner's.
	for _, command := range []string{"findAndModify", "update", "insert", "commitTransaction", "update tenure_default_runs"} {
		s.victim().tell("lose " + command)
	}
	return time.Now(), func() {}
}

// clockStep is longer than any recovery may take, so nothing may be delayed by it.
const clockStep = 3 * time.Minute

func jumpClock(s strike) (time.Time, func()) {
	usual := s.victim().skew
	s.victim().setSkew(usual + clockStep*time.Duration(1-2*s.random.IntN(2)))
	return time.Now(), func() { s.victim().setSkew(usual) }
}

// killServer leaves a server dead until work has resumed.
func (s strike) killServer(m *mongod.Member) (time.Time, func()) {
	must(s.t, m.Kill())
	return time.Now(), func() { s.set.restart(m) }
}

// freezeServer leaves a server frozen until work has resumed.
func (s strike) freezeServer(m *mongod.Member) (time.Time, func()) {
	must(s.t, m.Freeze())
	return time.Now(), func() { must(s.t, m.Thaw()) }
}

// pause freezes servers without which no work is possible, for longer than the TTL.
func (s strike) pause(members ...*mongod.Member) (time.Time, func()) {
	for _, m := range members {
		must(s.t, m.Freeze())
	}
	outlastLeases(time.Now())
	for _, m := range members {
		must(s.t, m.Thaw())
	}
	return time.Now(), func() {}
}

// crash kills servers without which no work is possible, and restarts them at once.
func (s strike) crash(members ...*mongod.Member) (time.Time, func()) {
	for _, m := range members {
		must(s.t, m.Kill())
	}
	from := time.Now()
	s.set.restart(members...)
	return from, func() {}
}

func oneOf[T any](random *rand.Rand, all []T) T { return all[random.IntN(len(all))] }
