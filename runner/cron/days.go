package cron

import (
	"errors"
	"strconv"
	"strings"
	"time"
)

// A dayRule is a member of a day field that depends on the month: one with L, W or #.
type dayRule func(date) bool

// A date is a day, with what the rules need to know of its month.
type date struct {
	day, last int
	weekday   time.Weekday
}

func dateOf(t time.Time) date {
	year, month, day := t.Date()
	return date{day: day, last: time.Date(year, month+1, 0, 0, 0, 0, 0, time.UTC).Day(), weekday: t.Weekday()}
}

// isWeekdayNearest reports whether d is the day from Monday to Friday that is
// nearest to the target, within the month.
func (d date) isWeekdayNearest(target int) bool {
	switch d.weekday {
	case time.Saturday, time.Sunday:
		return false
	case time.Monday:
		return target == d.day || target == d.day-1 || target == 1 && d.day == 3
	case time.Friday:
		return target == d.day || target <= d.last && target == d.day+1 || target == d.last && d.last-d.day == 2
	}
	return target == d.day
}

// cutRules takes the rules out of a day field, and returns the other members.
func cutRules(text string, parse func(item string) (dayRule, error)) (rest []string, rules []dayRule, err error) {
	for item := range strings.SplitSeq(text, ",") {
		switch rule, err := parse(strings.ToUpper(item)); {
		case err != nil:
			return nil, nil, err
		case rule == nil:
			rest = append(rest, item)
		default:
			rules = append(rules, rule)
		}
	}
	return rest, rules, nil
}

// monthDayRule parses L, L-3, LW and 15W. It returns nil for anything else.
func (f field) monthDayRule(item string) (dayRule, error) {
	if item == "LW" {
		return func(d date) bool { return d.isWeekdayNearest(d.last) }, nil
	}
	if item == "L" {
		item = "L-0"
	}
	if text, ok := strings.CutPrefix(item, "L-"); ok {
		before, err := strconv.ParseUint(text, 10, 8)
		if err != nil || before > 30 {
			return nil, errors.New("after L- comes a number of days up to 30, as in L-3")
		}
		return func(d date) bool { return d.day == d.last-int(before) }, nil
	}
	if text, ok := strings.CutSuffix(item, "W"); ok {
		target, err := f.value(text)
		if err != nil {
			return nil, errors.New("the letter W follows one day from 1 to 31, as in 15W")
		}
		return func(d date) bool { return d.isWeekdayNearest(target) }, nil
	}
	return nil, nil
}

// weekdayRule parses 5L and fri#2. It returns nil for anything else.
func (f field) weekdayRule(item string) (dayRule, error) {
	text, nth, numbered := strings.Cut(item, "#")
	if !numbered {
		var last bool
		if text, last = strings.CutSuffix(item, "L"); !last {
			return nil, nil
		}
	}
	n, err := f.value(text)
	if err != nil || numbered && (len(nth) != 1 || nth < "1" || nth > "5") {
		return nil, errors.New("the marks L and # follow one day of the week, as in 5L for the last Friday, and fri#1 to fri#5 for the first to the fifth")
	}
	weekday := time.Weekday(n % 7)
	if numbered {
		return func(d date) bool { return d.weekday == weekday && (d.day-1)/7 == int(nth[0]-'1') }, nil
	}
	return func(d date) bool { return d.weekday == weekday && d.day+7 > d.last }, nil
}
