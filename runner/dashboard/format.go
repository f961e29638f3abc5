package dashboard

import (
	"cmp"
	"fmt"
	"html/template"
	"strconv"
	"strings"
	"time"
)

func formats() template.FuncMap {
	return template.FuncMap{
		"length":   length,
		"between":  between,
		"relative": func(t time.Time) string { return relative(time.Until(t)) },
		"utc":      func(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") },
		"json":     jsonOf,
		"number":   number,
		"scanned":  func() int { return maxScanned },
		// A schedule's zone is shown apart.
		"expr": func(expr string) string {
			if strings.HasPrefix(expr, "CRON_TZ=") {
				_, expr, _ = strings.Cut(expr, " ")
			}
			return expr
		},
	}
}

// number groups the digits of a count in threes.
func number(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", number(n/1000), n%1000)
}

// between is the length of something that may not have begun, or not have ended.
func between(from, to time.Time) time.Duration {
	if from.IsZero() {
		return 0
	}
	return max(cmp.Or(to, time.Now()).Sub(from), 0)
}

// length gives at most two units.
func length(d time.Duration) string {
	const day = 24 * time.Hour
	two := func(large, small time.Duration, largeUnit, smallUnit string) string {
		if rest := d % large / small; rest > 0 {
			return fmt.Sprintf("%d%s %d%s", d/large, largeUnit, rest, smallUnit)
		}
		return fmt.Sprintf("%d%s", d/large, largeUnit)
	}
	switch {
	case d < time.Second:
		return fmt.Sprintf("%dms", d.Milliseconds())
	case d < 10*time.Second:
		return d.Truncate(100 * time.Millisecond).String()
	case d < time.Minute:
		return d.Truncate(time.Second).String()
	case d < time.Hour:
		return two(time.Minute, time.Second, "m", "s")
	case d < day:
		return two(time.Hour, time.Minute, "h", "m")
	}
	return two(day, time.Hour, "d", "h")
}

func relative(ahead time.Duration) string {
	switch ahead = ahead.Round(time.Second); {
	case ahead > 0:
		return "in " + length(ahead)
	case ahead < 0:
		return length(ahead.Abs()) + " ago"
	}
	return "now"
}
