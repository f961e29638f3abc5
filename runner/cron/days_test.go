package cron_test

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

// The expected days come from lists of a month's days, which is not how the package finds them.
func TestLastNearestAndNthDaysAgreeWithTheCalendar(t *testing.T) {
	for first := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC); first.Year() < 2028; first = first.AddDate(0, 1, 0) {
		var all, working []int
		byWeekday := map[time.Weekday][]int{}
		for day := first; day.Month() == first.Month(); day = day.AddDate(0, 0, 1) {
			all, byWeekday[day.Weekday()] = append(all, day.Day()), append(byWeekday[day.Weekday()], day.Day())
			if day.Weekday()%6 != 0 {
				working = append(working, day.Day())
			}
		}
		fridays, sundays := byWeekday[time.Friday], byWeekday[time.Sunday]
		want := map[string][]int{
			"L * *": {len(all)}, "l-2 * *": {len(all) - 2}, "LW * *": working[len(working)-1:], "1,L * ?": {1, len(all)},
			"* * 5L": fridays[len(fridays)-1:], "? * friL": fridays[len(fridays)-1:], "* * 7#1": sundays[:1], "* * sun#5": sundays[4:],
			"L * fri#1": {fridays[0], len(all)},
		}
		for _, target := range []int{1, 2, 15, 28, 30, 31} {
			var nearest []int
			if target <= len(all) {
				nearest = []int{slices.MinFunc(working, func(a, b int) int { return max(a-target, target-a) - max(b-target, target-b) })}
			}
			want[fmt.Sprint(target, "W * *")] = nearest
		}
		for days, want := range want {
			s := mustParse(t, "0 9 "+days)
			var got []int
			end := first.AddDate(0, 1, 0)
			for tick := s.Next(first); tick.Before(end); tick = s.Next(tick) {
				got = append(got, tick.Day())
			}
			if n := s.Count(first, end); !slices.Equal(got, want) || n != int64(len(want)) {
				t.Fatalf("%q in %s: days %v and a count of %d, want %v", days, first.Format("January 2006"), got, n, want)
			}
		}
	}
}
