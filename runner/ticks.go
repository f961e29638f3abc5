package runner

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/tenure/tenure/runner/cron"
	"github.com/tenure/tenure/runner/internal/store"
)

// The decisions about ticks. They touch neither the database nor a clock.

const (
	// maxPending bounds the ticks that wait in a schedule: buffered, caught up and backfilled.
	maxPending = 1000
	// maxStart bounds the runs that one schedule starts in one command.
	maxStart = 100
	// onTime is how late a tick may be without counting as missed under CatchUpNone.
	onTime = 10 * time.Second
)

// tickID is the id of a tick's run, which is why a tick cannot have two.
func tickID(schedule string, tick time.Time) string {
	return schedule + "@" + tick.UTC().Format(time.RFC3339)
}

func isTickID(id string) bool {
	at := strings.LastIndexByte(id, '@')
	_, err := time.Parse(time.RFC3339, id[at+1:])
	return at >= 0 && err == nil
}

// jitter is below limit, and the same on every node.
func jitter(schedule string, tick time.Time, limit time.Duration) time.Duration {
	if limit < time.Millisecond {
		return 0
	}
	sum := sha256.Sum256([]byte(tickID(schedule, tick)))
	return time.Duration(binary.BigEndian.Uint64(sum[:])%uint64(limit.Milliseconds())) * time.Millisecond
}

// clamp narrows the span (after, through] to the schedule's start and end, which are both inclusive.
func clamp(spec store.Spec, after, through time.Time) (time.Time, time.Time) {
	if !spec.Start.IsZero() {
		after = store.Latest(after, spec.Start.Add(-time.Nanosecond))
	}
	if !spec.End.IsZero() {
		through = store.Earliest(through, spec.End)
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
	switch CatchUp(s.Spec.CatchUp) {
	case CatchUpAll:
		wanted = maxPending
	case CatchUpNone:
		if window == 0 || window > onTime {
			window = onTime
		}
	case CatchUpLatest:
	}
	if window > 0 {
		after = store.Latest(after, now.Add(-window))
	}
	wanted = min(wanted, c.Count(after, through))
	f.Dropped += come - wanted
	kept := min(wanted, int64(max(maxPending-len(f.Pending), 0)))
	f.Skipped += wanted - kept
	for _, tick := range lastTicks(c, after, through, kept) {
		if !isPending(f, tick) { // It may have been backfilled.
			f.Pending = append(f.Pending, store.Tick{At: tick, Queued: wanted > 1})
		}
	}
	return true
}

func isPending(f *store.Firing, tick time.Time) bool {
	return slices.ContainsFunc(f.Pending, func(t store.Tick) bool { return t.At.Equal(tick) })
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

// nextToStart returns the pending ticks that should get their runs now.
func nextToStart(s *store.Schedule) []store.Tick {
	limit := 1
	if Overlap(s.Spec.Overlap) == OverlapAllow {
		limit = maxStart
	}
	var ticks []store.Tick
	for _, tick := range s.Firing.Pending {
		if len(ticks) < limit && !s.Firing.Dormant && (!s.Firing.Paused || tick.Forced) {
			ticks = append(ticks, tick)
		}
	}
	return ticks
}

// yield applies the overlap policy once a tick has run into an unfinished run. It skips the ticks
// that may not wait, and reports whether that run is to be cancelled. Queued ticks always wait.
func yield(s *store.Schedule, blocker *store.Run, doomed bool) (replace bool) {
	f := &s.Firing
	var ordinary []time.Time
	for _, tick := range f.Pending {
		if !tick.Queued {
			ordinary = append(ordinary, tick.At)
		}
	}
	if len(ordinary) == 0 || f.Paused {
		return false
	}
	var keep time.Time
	switch newest := ordinary[len(ordinary)-1]; Overlap(s.Spec.Overlap) {
	case OverlapBufferAll, OverlapAllow:
		return false
	case OverlapBufferOne:
		keep = ordinary[0]
	case OverlapReplace:
		keep, replace = newest, !f.Pending[0].Queued
	case OverlapSkip:
		// A tick overlaps only a live run that was there at its time. After a failover it may meet
		// the dead leader's run, or an older tick's that was started late.
		if doomed || blocker.CreatedAt.After(newest) {
			keep = newest
		}
	}
	before := len(f.Pending)
	f.Pending = slices.DeleteFunc(f.Pending, func(t store.Tick) bool { return !t.Queued && !t.At.Equal(keep) })
	f.Skipped += int64(before - len(f.Pending))
	return replace
}

// respecify gives a schedule a spec. Ticks count from since if it is new or was dormant, and from
// now if its times have changed: a change never fires what the old times did not.
func respecify(s *store.Schedule, spec store.Spec, since, now time.Time) {
	old := s.Spec
	switch {
	case s.Rev != "" && (old.Expr != spec.Expr || old.Zone != spec.Zone || !old.Start.Equal(spec.Start) || !old.End.Equal(spec.End)):
		s.Firing.Cursor = store.Latest(s.Firing.Cursor, now)
	case s.Rev == "" || s.Firing.Dormant:
		s.Firing.Cursor = store.Latest(s.Firing.Cursor, since)
	}
	s.Spec, s.Firing.Dormant = spec, false
	reconsider(s, now)
}

// reconsider sets when the leader must look at a schedule that someone has edited.
func reconsider(s *store.Schedule, now time.Time) {
	s.Due = now
	if c, err := parseSpec(s.Spec); err == nil && len(nextToStart(s)) == 0 {
		s.Due = nextTick(s, c)
	}
}

// sameSpec compares times as instants, since a stored one has lost its zone.
func sameSpec(a, b store.Spec) bool {
	a.Start, a.End, b.Start, b.End = a.Start.UTC(), a.End.UTC(), b.Start.UTC(), b.End.UTC()
	return a == b
}
