package schedule

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"sort"
	"time"

	"github.com/tenure/tenure/internal/times"
	"github.com/tenure/tenure/runner/cron"
	"github.com/tenure/tenure/runner/internal/store"
)

const (
	// maxPending bounds the ticks that wait in a schedule: buffered, caught up and backfilled.
	maxPending = 1000
	// maxStart bounds the runs that one schedule starts in one command.
	maxStart = 100
	// onTime is how late a tick may be without counting as missed when nothing is caught up.
	onTime = 10 * time.Second
)

// jitter is below limit, and the same on every node.
func jitter(schedule string, tick time.Time, limit time.Duration) time.Duration {
	if limit < time.Millisecond {
		return 0
	}
	sum := sha256.Sum256([]byte(tickID(schedule, tick)))
	return time.Duration(binary.BigEndian.Uint64(sum[:])%uint64(limit.Milliseconds())) * time.Millisecond
}

// startOf is when a tick is to get its run. Until then it stays in its schedule, so that it goes with
// a deletion, waits in a pause, and meets only the runs that it would really overlap.
func startOf(s *store.Schedule, c *cron.Schedule, tick time.Time) time.Time {
	if s.Spec.Jitter == 0 {
		return tick
	}
	return tick.Add(jitter(s.Name, tick, min(s.Spec.Jitter, c.Next(tick).Sub(tick))))
}

// clamp narrows the span (after, through] to the schedule's start and end, which are both inclusive.
func clamp(spec store.Spec, after, through time.Time) (time.Time, time.Time) {
	if spec.Expr == store.Manual {
		return after, after
	}
	if !spec.Start.IsZero() {
		after = times.Latest(after, spec.Start.Add(-time.Nanosecond))
	}
	if !spec.End.IsZero() {
		through = times.Earliest(through, spec.End)
	}
	return after, through
}

// nextTick is the first tick after the cursor, or never if the schedule does not fire.
func nextTick(s *store.Schedule, c *cron.Schedule) time.Time {
	after, through := clamp(s.Spec, s.Firing.Cursor, store.Never())
	if tick := c.Next(after); !s.Firing.Paused && !s.Firing.Dormant && !tick.After(through) {
		return tick.UTC()
	}
	return store.Never()
}

// Upcoming returns up to n ticks to come, in the schedule's zone, and how long ago one came that no
// leader has recorded.
func Upcoming(s *store.Schedule, c *cron.Schedule, now time.Time, n int) (ticks []time.Time, overdue time.Duration) {
	ahead := *s
	ahead.Firing.Cursor = times.Latest(s.Firing.Cursor, now)
	for tick := nextTick(&ahead, c); len(ticks) < n && tick.Before(store.Never()); tick = nextTick(&ahead, c) {
		ticks, ahead.Firing.Cursor = append(ticks, tick.In(c.Location())), tick
	}
	return ticks, max(now.Sub(nextTick(s, c)), 0)
}

// recordTicks moves the cursor to now. Each tick that it passes becomes pending or is counted.
// It reports whether there was any.
func recordTicks(s *store.Schedule, c *cron.Schedule, now time.Time) bool {
	if nextTick(s, c).After(now) {
		return false
	}
	f := &s.Firing
	after, through := clamp(s.Spec, f.Cursor, now)
	come := c.Count(after, through)
	f.Cursor = through

	window, wanted := s.Spec.Window, int64(1)
	switch s.Spec.CatchUp {
	case store.CatchUpAll:
		wanted = maxPending
	case store.CatchUpNone:
		if window == 0 || window > onTime {
			window = onTime
		}
	}
	if window > 0 {
		after = times.Latest(after, now.Add(-window))
	}
	wanted = min(wanted, c.Count(after, through))
	f.Dropped += come - wanted
	kept := min(wanted, int64(max(maxPending-len(f.Pending), 0)))
	f.Skipped += wanted - kept
	for _, tick := range lastTicks(c, after, through, kept) {
		if !f.IsPending(tick) { // It may have been backfilled.
			f.Pending = append(f.Pending, store.Tick{At: tick, Queued: wanted > 1})
		}
	}
	return true
}

// strike counts those of the ticks as fired that are pending, and reports whether any was.
func strike(f *store.Firing, ticks ...time.Time) bool {
	before := len(f.Pending)
	f.Pending = slices.DeleteFunc(f.Pending, func(t store.Tick) bool { return slices.ContainsFunc(ticks, t.At.Equal) })
	f.Fired += int64(before - len(f.Pending))
	return len(f.Pending) < before
}

// lastTicks returns the last n ticks in (after, through], without stepping through the others.
func lastTicks(c *cron.Schedule, after, through time.Time, n int64) []time.Time {
	if c.Count(after, through) > n {
		seconds := sort.Search(int(through.Unix()-after.Unix()), func(i int) bool {
			return c.Count(time.Unix(after.Unix()+int64(i), 0), through) <= n
		})
		after = time.Unix(after.Unix()+int64(seconds), 0)
	}
	var ticks []time.Time
	for tick := c.Next(after); !tick.After(through); tick = c.Next(tick) {
		ticks = append(ticks, tick.UTC())
	}
	return ticks
}

// mayStart reports that nothing but time and other runs holds a pending tick back.
func mayStart(f *store.Firing, tick store.Tick) bool { return !f.Dormant && (!f.Paused || tick.Forced) }

// readyTicks returns the pending ticks whose runs should exist by now, in order.
func readyTicks(s *store.Schedule, c *cron.Schedule, now time.Time) []store.Tick {
	var ticks []store.Tick
	for _, tick := range s.Firing.Pending {
		if mayStart(&s.Firing, tick) && !startOf(s, c, tick.At).After(now) {
			ticks = append(ticks, tick)
		}
	}
	return ticks
}

// nextToStart returns those of the ready ticks that get their runs together.
func nextToStart(s *store.Schedule, c *cron.Schedule, now time.Time) []store.Tick {
	limit := maxStart
	if exclusive(s.Spec) {
		limit = 1
	}
	ticks := readyTicks(s, c, now)
	return ticks[:min(len(ticks), limit)]
}

// nextLook is when the leader must look at the schedule again: at its next tick, at the end of a
// pending tick's jitter, or at retry if a tick is ready now.
func nextLook(s *store.Schedule, c *cron.Schedule, now, retry time.Time) time.Time {
	next := nextTick(s, c)
	if until := s.Firing.PausedUntil; !until.IsZero() {
		next = times.Earliest(next, until)
	}
	for _, tick := range s.Firing.Pending {
		switch start := startOf(s, c, tick.At); {
		case !mayStart(&s.Firing, tick):
		case start.After(now):
			next = times.Earliest(next, start)
		default:
			next = times.Earliest(next, retry)
		}
	}
	return next
}
