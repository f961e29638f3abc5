package cron

import (
	"math/bits"
	"slices"
	"time"

	robfig "github.com/robfig/cron/v3"
)

// everyDay is a day field of robfig/cron that leaves the days to [pattern.matchesDay].
const everyDay = 1<<32 - 1

// A pattern is a set of wall-clock readings, with no zone. robfig/cron steps
// through its months and times in UTC, where no reading is skipped or repeated.
type pattern struct {
	spec                *robfig.SpecSchedule
	monthDays, weekdays days
	bothDays            bool // a day must match both day fields, rather than either
	fixed               bool // neither the minute nor the hour begins with a star
}

// days is a day field.
type days struct {
	set   uint64
	rules []dayRule
}

func (d days) match(value int, t time.Time) bool {
	return has(d.set, int64(value)) || slices.ContainsFunc(d.rules, func(rule dayRule) bool { return rule(dateOf(t)) })
}

// first returns the earliest reading in [from, to] that matches.
func (p *pattern) first(from, to int64) (int64, bool) {
	// robfig/cron reports a failure as the zero time, so keep clear of the year 1.
	shift := floorDiv(from, calendarCycle) * calendarCycle
	for day := floorDiv(from, secondsPerDay) * secondsPerDay; day <= to; day += secondsPerDay {
		if !p.matchesDay(time.Unix(day, 0).UTC()) {
			continue
		}
		if wall := p.spec.Next(time.Unix(max(from, day)-shift-1, 0).UTC()).Unix() + shift; wall < day+secondsPerDay {
			return wall, wall <= to
		}
	}
	return 0, false
}

// count returns how many readings in [from, to] match.
func (p *pattern) count(from, to int64) int64 {
	var n int64
	for day := floorDiv(from, secondsPerDay) * secondsPerDay; day <= to; day += secondsPerDay {
		if p.matchesDay(time.Unix(day, 0).UTC()) {
			n += p.timesBefore(min(to+1-day, secondsPerDay)) - p.timesBefore(max(from-day, 0))
		}
	}
	return n
}

func (p *pattern) matchesDay(t time.Time) bool {
	_, month, day := t.Date()
	if !has(p.spec.Month, int64(month)) {
		return false
	}
	dom, dow := p.monthDays.match(day, t), p.weekdays.match(int(t.Weekday()), t)
	if p.bothDays {
		return dom && dow
	}
	return dom || dow
}

// timesBefore returns how many of a day's first n seconds match.
func (p *pattern) timesBefore(n int64) int64 {
	hour, minute, second := n/3600, n/60%60, n%60
	perMinute := below(p.spec.Second, 60)
	total := below(p.spec.Hour, hour) * below(p.spec.Minute, 60) * perMinute
	if has(p.spec.Hour, hour) {
		total += below(p.spec.Minute, minute) * perMinute
		if has(p.spec.Minute, minute) {
			total += below(p.spec.Second, second)
		}
	}
	return total
}

// hasDate reports whether any day matches. Any 28 years of a century have every
// kind of year that there is.
func (p *pattern) hasDate() bool {
	from := time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC)
	_, found := p.first(from.Unix(), from.AddDate(28, 0, 0).Unix())
	return found
}

func has(set uint64, n int64) bool { return set&(1<<n) != 0 }

// below returns how many members of the set are less than n.
func below(set uint64, n int64) int64 { return int64(bits.OnesCount64(set & (1<<n - 1))) }
