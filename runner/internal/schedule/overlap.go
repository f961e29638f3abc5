package schedule

import (
	"slices"
	"time"

	"github.com/tenure/tenure/runner/cron"
	"github.com/tenure/tenure/runner/internal/store"
)

// exclusive reports whether a schedule's runs take its slot, which only one can have.
func exclusive(spec store.Spec) bool { return spec.Overlap != store.OverlapAllow }

// A blocker is an unfinished run that a tick has run into.
type blocker struct {
	id        string
	createdAt time.Time
	// lost says that its attempt is as good as over, and only waits to be settled.
	lost bool
}

// blockerOf describes a run as the leader of a term sees it.
func blockerOf(run *store.Run, term int64, now time.Time) blocker {
	lapsed := run.Due.Before(now) || run.ReadyQueue().NeedsLeader() && run.Term < term
	return blocker{id: run.ID, createdAt: run.CreatedAt, lost: run.State == store.Running && lapsed}
}

// yield applies the overlap policy once a tick has run into unfinished runs. It skips the ready
// ticks that may not wait, and reports whether those runs are to be cancelled. Queued ticks always wait.
func yield(s *store.Schedule, c *cron.Schedule, blockers []blocker, now time.Time) (replace bool) {
	f := &s.Firing
	ready := readyTicks(s, c, now)
	var ordinary []time.Time
	for _, tick := range ready {
		if !tick.Queued {
			ordinary = append(ordinary, tick.At)
		}
	}
	if len(ordinary) == 0 {
		return false
	}
	var keep time.Time
	switch newest := ordinary[len(ordinary)-1]; s.Spec.Overlap {
	case store.OverlapBufferAll, store.OverlapAllow:
		return false
	case store.OverlapBufferOne:
		keep = ordinary[0]
	case store.OverlapReplace:
		keep, replace = newest, !ready[0].Queued
	case store.OverlapSkip:
		// A tick overlaps only a live run that was there at its start. After a failover it may meet
		// the dead leader's run, or an older tick's that was started late.
		start := startOf(s, c, newest)
		if !slices.ContainsFunc(blockers, func(b blocker) bool { return !b.lost && !b.createdAt.After(start) }) {
			keep = newest
		}
	}
	before := len(f.Pending)
	f.Pending = slices.DeleteFunc(f.Pending, func(t store.Tick) bool { return !t.At.Equal(keep) && slices.ContainsFunc(ordinary, t.At.Equal) })
	f.Skipped += int64(before - len(f.Pending))
	return replace
}
