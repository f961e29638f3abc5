package cron

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	robfig "github.com/robfig/cron/v3"
)

// parseEvery returns in seconds the duration that follows @every.
func parseEvery(words []string) (int64, error) {
	if len(words) != 1 {
		return 0, errors.New(`@every takes one duration, as in "@every 1h30m"`)
	}
	d, err := time.ParseDuration(words[0])
	if err != nil {
		return 0, fmt.Errorf("@every: %q is not a duration; use the units h, m and s, as in 90s, 1h30m or 48h", words[0])
	}
	if d < time.Second || d%time.Second != 0 {
		return 0, fmt.Errorf("@every: %q must be a whole number of seconds, and at least 1s", words[0])
	}
	return int64(d / time.Second), nil
}

// expandDescriptor returns the five fields that a descriptor stands for.
func expandDescriptor(words []string) ([]string, error) {
	var expr string
	switch strings.ToLower(words[0]) {
	case "@hourly":
		expr = "0 * * * *"
	case "@daily", "@midnight":
		expr = "0 0 * * *"
	case "@weekly":
		expr = "0 0 * * 0"
	case "@monthly":
		expr = "0 0 1 * *"
	case "@yearly", "@annually":
		expr = "0 0 1 1 *"
	case "@reboot":
		return nil, errors.New("@reboot has no ticks; it can only start a line of a crontab file")
	default:
		return nil, fmt.Errorf("unknown descriptor %q; use @hourly, @daily, @weekly, @monthly, @yearly or @every", words[0])
	}
	if len(words) > 1 {
		return nil, fmt.Errorf("%q follows the descriptor; remove it, or write five fields, as in %q", words[1], expr)
	}
	return strings.Fields(expr), nil
}

// parsePattern parses five or six fields.
func parsePattern(words []string) (*pattern, error) {
	switch len(words) {
	case 5:
		words = append([]string{"0"}, words...)
	case 6:
	default:
		return nil, fmt.Errorf("want 5 fields (minute hour day-of-month month day-of-week), or 6 with seconds first, not %d", len(words))
	}
	p := &pattern{}
	plain := make([]string, len(words))
	for i, f := range fields() {
		var err error
		items := strings.Split(words[i], ",")
		switch i {
		case monthDayField:
			items, p.monthDays.rules, err = cutRules(words[i], f.monthDayRule)
		case weekdayField:
			items, p.weekdays.rules, err = cutRules(words[i], f.weekdayRule)
		}
		if err == nil {
			plain[i], err = f.normalize(items)
		}
		if err != nil {
			return nil, fmt.Errorf("%s field %q: %w", f.name, words[i], err)
		}
	}
	parser := robfig.NewParser(robfig.Second | robfig.Minute | robfig.Hour | robfig.Dom | robfig.Month | robfig.Dow)
	// To robfig/cron a lone comma is the empty set, as a field of nothing but rules is.
	for i := range plain {
		plain[i] = cmp.Or(plain[i], ",")
	}
	parsed, err := parser.Parse("TZ=UTC " + strings.Join(plain, " "))
	if err != nil {
		return nil, err
	}
	spec, ok := parsed.(*robfig.SpecSchedule)
	if !ok {
		return nil, fmt.Errorf("robfig/cron returned a %T; build with v3.0.1 of it", parsed)
	}

	starred := func(word string) bool { return word[0] == '*' || word[0] == '?' }
	minute, hour, dom, month, dow := words[1], words[2], words[3], words[4], words[5]
	p.spec, p.fixed, p.bothDays = spec, !starred(minute) && !starred(hour), starred(dom) || starred(dow)
	p.monthDays.set, p.weekdays.set = spec.Dom, spec.Dow
	spec.Dom, spec.Dow = everyDay, everyDay
	if !p.hasDate() {
		return nil, fmt.Errorf("%w: month %q has no day-of-month %q; choose an earlier day or another month", ErrNeverFires, month, dom)
	}
	return p, nil
}

// A field describes one position of an expression.
type field struct {
	name     string
	min, max int
	names    []string // of the values from min on
	week     bool     // max is a second name for min, as 7 is for Sunday
}

// The positions of the day fields.
const monthDayField, weekdayField = 3, 5

func fields() [6]field {
	return [...]field{
		{name: "second", max: 59},
		{name: "minute", max: 59},
		{name: "hour", max: 23},
		{name: "day-of-month", min: 1, max: 31},
		{name: "month", min: 1, max: 12, names: []string{
			"january", "february", "march", "april", "may", "june",
			"july", "august", "september", "october", "november", "december",
		}},
		{name: "day-of-week", max: 7, week: true, names: []string{
			"sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday",
		}},
	}
}

// normalize checks a field and rewrites it as numeric ranges, which mean the
// same to robfig/cron as to cron(8). Left to itself, robfig/cron refuses 7 for
// Sunday, takes "*-5" and ",", and does not say which field is wrong.
func (f field) normalize(items []string) (string, error) {
	var ranges []string
	for _, item := range items {
		lo, hi, step, err := f.item(item)
		if err != nil {
			return "", err
		}
		if f.week && hi == f.max {
			if (hi-lo)%step == 0 {
				ranges = append(ranges, "0")
			}
			hi--
		}
		if lo <= hi {
			ranges = append(ranges, fmt.Sprintf("%d-%d/%d", lo, hi, step))
		}
	}
	return strings.Join(ranges, ","), nil
}

// item parses one member of a list.
func (f field) item(text string) (lo, hi, step int, err error) {
	if text == "" {
		return 0, 0, 0, errors.New("a comma has no value beside it; remove it, or the blank after it")
	}
	text, stepText, stepped := strings.Cut(text, "/")
	step = 1
	if stepped {
		n, err := strconv.ParseUint(stepText, 10, 31)
		if err != nil || n == 0 {
			return 0, 0, 0, fmt.Errorf("the step %q must be a number from 1 to %d", stepText, f.max)
		}
		step = int(n)
	}
	lo, hi, err = f.bounds(text, stepped)
	return lo, hi, step, err
}

// bounds parses a star, a range or a value. Before a step, a value stands for
// the range from it to the end.
func (f field) bounds(text string, stepped bool) (lo, hi int, err error) {
	last := f.max
	if f.week {
		last--
	}
	if text == "*" || text == "?" {
		return f.min, last, nil
	}
	loText, hiText, ranged := strings.Cut(text, "-")
	if ranged && (loText == "" || hiText == "" || strings.Contains(hiText, "-")) {
		return 0, 0, fmt.Errorf("%q is not a range; write two values with one hyphen between them, as in 1-5", text)
	}
	if lo, err = f.value(loText); err != nil {
		return 0, 0, err
	}
	if !ranged {
		if stepped {
			return lo, max(lo, last), nil
		}
		return lo, lo, nil
	}
	if hi, err = f.value(hiText); err != nil {
		return 0, 0, err
	}
	if f.week && hi == f.min && lo > hi {
		hi = f.max // sat-sun
	}
	if lo > hi {
		return 0, 0, fmt.Errorf("the range %q runs backwards; to wrap around, write %d-%d,%d-%d", text, lo, f.max, f.min, hi)
	}
	return lo, hi, nil
}

// value parses a number or a name, in full or by its first three letters.
func (f field) value(text string) (int, error) {
	lower := strings.ToLower(text)
	if i := slices.IndexFunc(f.names, func(name string) bool { return lower == name || lower == name[:3] }); i >= 0 {
		return f.min + i, nil
	}
	if n, err := strconv.ParseUint(text, 10, 8); err == nil && f.min <= int(n) && int(n) <= f.max {
		return int(n), nil
	}
	cure := fmt.Sprintf("use a number from %d to %d", f.min, f.max)
	if f.names != nil {
		cure += fmt.Sprintf(", or a name from %.3s to %.3s", f.names[0], f.names[len(f.names)-1])
	}
	switch bare := strings.Trim(lower, "0123456789"); {
	case strings.Contains(text, "~"):
		return 0, fmt.Errorf("~ picks a value only in a crontab file; %s", cure)
	case bare == "h":
		return 0, fmt.Errorf("the extension H is not supported, but a crontab file has ~; %s", cure)
	case bare == "l" || bare == "w" || bare == "lw" || strings.Contains(text, "#"):
		return 0, fmt.Errorf("the letters L and W stand alone in the day-of-month field (L, 15W), and L and # in the day-of-week field (5L, 5#2); %s", cure)
	}
	return 0, fmt.Errorf("%q is not allowed; %s", text, cure)
}
