package notify

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/crontab"
	"github.com/tenure/tenure/runner"
)

var (
	usual = events{crontab.EventFailed, crontab.EventRecovered, crontab.EventMissed}
	start = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
)

func told(s state) string {
	var words []string
	for _, n := range s.Outbox {
		words = append(words, fmt.Sprintf("%s:%s:%d", n.Event, n.Run, n.Count))
	}
	return strings.Join(words, " ")
}

func TestWhatIsToldOfRuns(t *testing.T) {
	// A run ends at each interval: it fails (f), succeeds (s) or is cancelled (c). At a dot none ends.
	for _, c := range []struct {
		runs   string
		every  time.Duration
		wanted events
		want   string
	}{
		{"sscs", time.Second, usual, ""},
		{"sfcffss", time.Second, usual, "failed:1:1 recovered:5:2"},
		{strings.Repeat("f", 3700), time.Second, usual, "failed:0:1 failed:3600:3600"},
		{"fff", 24 * time.Hour, usual, "failed:0:1 failed:1:1 failed:2:1"},
		{strings.Repeat("fs", 5) + "......", time.Minute, usual, "failed:0:1 recovered:1:0 failed:2:1 recovered:3:0 failed:4:1 recovered:5:0 failed:8:2 recovered:9:0"},
		{"sffs", time.Second, events{crontab.EventFailed, crontab.EventSucceeded}, "succeeded:0:0 failed:1:1 failed:2:1 succeeded:3:0"},
		{"fs", time.Second, events{crontab.EventRecovered}, "recovered:1:0"},
		{"fs", time.Second, events{}, ""},
	} {
		var s state
		var runs []runner.RunInfo
		for i, how := range c.runs {
			now := start.Add(time.Duration(i) * c.every)
			if state, ends := map[rune]runner.State{'f': runner.StateFailed, 's': runner.StateSucceeded, 'c': runner.StateCancelled}[how]; ends {
				runs = append([]runner.RunInfo{{ID: fmt.Sprint(i), State: state, EndedAt: now}}, runs[:min(len(runs), 3)]...)
			}
			s.observe(runs, c.wanted, now)
		}
		if got := told(s); got != c.want {
			t.Errorf("%.20s every %v: got %q, want %q", c.runs, c.every, got, c.want)
		}
	}
}

func TestMissedTicksAreSummedUp(t *testing.T) {
	var s state
	for minute := range int64(20) {
		s.count(runner.ScheduleInfo{Dropped: 2 * minute, Skipped: minute}, usual, start.Add(time.Duration(minute)*time.Minute))
	}
	if got := told(s); got != "missed::2 missed::30" {
		t.Errorf("got %q", got)
	}
}

func TestAFullOutboxKeepsTheNewest(t *testing.T) {
	var s state
	for i := range int64(maxOutbox + 5) {
		s.post(notice{Event: crontab.EventFailed, Count: i}, usual)
	}
	if len(s.Outbox) != maxOutbox || s.Outbox[0].Count != 5 {
		t.Errorf("the outbox has %d, from number %d", len(s.Outbox), s.Outbox[0].Count)
	}
}

func TestOutputStaysTextInAChat(t *testing.T) {
	m := message{Event: crontab.EventFailed, Namespace: "n", Job: "j", Run: "r", Node: "a\nb", Output: "```\n<!channel> \x1b[2J\n"}
	if got, want := m.text(), "[n] j failed in run r on a\\nb\n```\n'''\n&lt;!channel&gt; \\x1b[2J\n```"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
