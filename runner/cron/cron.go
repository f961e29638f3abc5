// Package cron parses cron expressions and computes their ticks in a time
// zone. It keeps no state and never reads the clock, so replicas with the same
// zone data agree on every tick.
//
// # Expressions
//
// An expression has five fields, or six with seconds first:
//
//	[second] minute hour day-of-month month day-of-week
//
// A field is a comma-separated list of values (5, mon), ranges (1-5, sat-sun)
// and stars, each with an optional step (*/15, 9-17/2, 5/10). Sunday is 0, 7
// or sun. If either day field begins with a star, a day must match both;
// otherwise it may match either.
//
// In the day of the month, L is the last day, L-3 the third before it, 15W the
// day from Monday to Friday that is nearest to the 15th within the month, and
// LW the last such day. In the day of the week, 5L is the month's last Friday,
// and fri#2 its second.
//
// The descriptors @hourly, @daily (@midnight), @weekly, @monthly and @yearly
// (@annually) stand for five fields. "@every 90s" ticks at the multiples of a
// duration since the Unix epoch, whatever the zone.
//
// # Clock changes
//
// A schedule whose minute or hour begins with a star follows the clock: it
// has no ticks in an hour that is skipped, and ticks in both passes of an hour
// that is repeated. Any other schedule is at fixed times: it ticks in the
// first pass only, and its ticks inside a gap become one tick at the instant
// the gap ends.
package cron

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

const (
	maxExprBytes = 1024

	secondsPerDay = 24 * 60 * 60
	// calendarCycle is the 400 years after which dates and weekdays repeat.
	calendarCycle = 146097 * secondsPerDay
)

// ErrNeverFires means that an expression is well formed, but names no time that
// exists, as "0 0 31 2 *" does.
var ErrNeverFires = errors.New("it never fires")

// A Schedule is a parsed expression in a time zone. It is immutable, and safe
// for concurrent use. Make one with [Parse].
type Schedule struct {
	expr string
	loc  *time.Location

	// Exactly one of these is set.
	every   int64 // seconds
	pattern *pattern
}

// An Option adjusts [Parse].
type Option func(*options)

type options struct {
	loc *time.Location
}

// In sets the time zone of an expression that has no CRON_TZ= or TZ= prefix.
// The default is UTC. The zone must be one that [LoadLocation] knows by name:
// Parse refuses [time.Local], which differs between machines, and a
// [time.FixedZone], which another replica could not load.
func In(loc *time.Location) Option {
	return func(o *options) { o.loc = loc }
}

// Parse returns the schedule of an expression, which may start with a zone, as
// in "CRON_TZ=Europe/Berlin 30 2 * * *". It refuses an expression that never
// fires, and one longer than 1,024 bytes.
func Parse(expr string, opts ...Option) (*Schedule, error) {
	if len(expr) > maxExprBytes {
		return nil, fmt.Errorf("cron expression %.32q...: it has %d bytes, and the limit is %d", expr, len(expr), maxExprBytes)
	}
	o := options{loc: time.UTC}
	for _, opt := range opts {
		if opt != nil {
			opt(&o)
		}
	}
	s, err := parse(strings.Fields(expr), o.loc)
	if err != nil {
		return nil, fmt.Errorf("cron expression %q: %w", expr, err)
	}
	return s, nil
}

func parse(words []string, loc *time.Location) (*Schedule, error) {
	words, loc, err := cutZone(words, loc)
	if err != nil {
		return nil, err
	}
	if len(words) == 0 {
		return nil, errors.New(`it has no fields; write five, as in "30 2 * * *", or a descriptor such as @daily`)
	}
	s := &Schedule{expr: strings.Join(words, " "), loc: loc}
	if strings.EqualFold(words[0], "@every") {
		s.every, err = parseEvery(words[1:])
		return s, err
	}
	if strings.HasPrefix(words[0], "@") {
		if words, err = expandDescriptor(words); err != nil {
			return nil, err
		}
	}
	if s.pattern, err = parsePattern(words); err != nil {
		return nil, err
	}
	// By 2100 every zone has left its list of dated changes for a yearly rule.
	if s.Next(time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC)).IsZero() {
		return nil, fmt.Errorf("%w: clocks in %s skip all the times it names; choose another hour", ErrNeverFires, loc)
	}
	return s, nil
}

// Next returns the first tick strictly after the given time. A tick is a whole
// second, and is given in the schedule's zone.
func (s *Schedule) Next(after time.Time) time.Time {
	if s.every > 0 {
		return time.Unix((floorDiv(after.Unix(), s.every)+1)*s.every, 0).In(s.loc)
	}
	// Only Parse sees this search fail: it refuses such a schedule.
	for sp := range spans(s.loc, after.Unix()+1, after.Unix()+calendarCycle, s.pattern.fixed) {
		if wall, ok := s.pattern.first(sp.from, sp.to); ok {
			if sp.gap {
				wall = sp.to
			}
			return time.Unix(wall-sp.offset, 0).In(s.loc)
		}
	}
	return time.Time{}
}

// Count returns the number of ticks later than after and no later than
// through, or 0 if through is not later than after. It takes time in
// proportion to the days between them, however many ticks there are.
func (s *Schedule) Count(after, through time.Time) int64 {
	if !through.After(after) {
		return 0
	}
	if s.every > 0 {
		return floorDiv(through.Unix(), s.every) - floorDiv(after.Unix(), s.every)
	}
	var total int64
	for sp := range spans(s.loc, after.Unix()+1, through.Unix(), s.pattern.fixed) {
		n := s.pattern.count(sp.from, sp.to)
		if sp.gap {
			n = min(n, 1)
		}
		total += n
	}
	return total
}

// Location returns the schedule's time zone.
func (s *Schedule) Location() *time.Location { return s.loc }

// String returns the expression with single spaces, after a CRON_TZ= prefix
// unless the zone is UTC. Parsing it gives the same schedule.
func (s *Schedule) String() string {
	if s.loc == time.UTC {
		return s.expr
	}
	return "CRON_TZ=" + s.loc.String() + " " + s.expr
}

// floorDiv divides by a positive b, rounding down also before the epoch.
func floorDiv(a, b int64) int64 {
	if a%b < 0 {
		return a/b - 1
	}
	return a / b
}
