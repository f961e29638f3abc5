package dashboard

import (
	"context"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tenure/tenure/runner"
)

const (
	schedulesPerPage = 25
	// stripRuns is how many runs come with a schedule.
	stripRuns = 10
	// overdueAfter is as in "scheduler status". Every tick is late for the moment that it takes to fire.
	overdueAfter = 2 * time.Second
	maxFailures  = 100
)

type overview struct {
	Nodes   []runner.NodeInfo
	Leader  *runner.NodeInfo
	Running int
	// Failed has the runs of the last day, the last to end first.
	Failed    []runner.RunInfo
	Prefix    string
	Schedules []schedule
	Pager     pager
}

func (o overview) subject() string { return o.Prefix }

func (o overview) MoreFailed() bool { return len(o.Failed) == maxFailures }

type schedule struct {
	runner.ScheduleInfo
	Last  *runner.RunInfo
	Strip []bar
}

func scheduleOf(info runner.ScheduleInfo) schedule {
	s := schedule{ScheduleInfo: info, Strip: strip(info.LastRuns)}
	if len(info.LastRuns) > 0 {
		s.Last = &info.LastRuns[0]
	}
	return s
}

// State is the word that "scheduler status" has for it.
func (s schedule) State() string {
	switch {
	case s.Dormant:
		return "dormant"
	case s.Paused:
		return "paused"
	case s.Overdue >= overdueAfter:
		return "overdue"
	case s.Expr == "@manual":
		return "manual"
	case len(s.Next) == 0:
		return "ended"
	}
	return "active"
}

// A bar is a run in a strip of 10 places, each 16 wide and 28 high.
type bar struct {
	Run          runner.RunInfo
	X, Y, Height int
}

func (d *dashboard) overview(ctx context.Context, at visit) (o overview, err error) {
	o.Prefix = at.query.Get("prefix")
	if o.Nodes, err = d.runner.Nodes(ctx); err != nil {
		return o, err
	}
	for i, node := range o.Nodes {
		o.Running += node.Running
		if node.Leader {
			o.Leader = &o.Nodes[i]
		}
	}
	if o.Failed, err = d.failedToday(ctx, maxFailures); err != nil {
		return o, err
	}
	// The cursor of the schedules is a name, so a page can begin anywhere.
	after := max(at.query.Get("after"), justBefore(o.Prefix))
	found, err := d.runner.ListSchedules(ctx, runner.ScheduleFilter{Limit: schedulesPerPage, Cursor: after, LastRuns: true})
	for _, info := range found.Schedules {
		if strings.HasPrefix(info.Name, o.Prefix) {
			o.Schedules = append(o.Schedules, scheduleOf(info))
		}
	}
	if !strings.HasPrefix(found.Next, o.Prefix) {
		found.Next = ""
	}
	o.Pager = pagerOf("./", at.query, found.Next)
	return o, err
}

// justBefore returns text that sorts before the prefix, and after every name that does.
func justBefore(prefix string) string {
	last, size := utf8.DecodeLastRuneInString(prefix)
	if size == 0 || last == 0 {
		return prefix[:len(prefix)-size]
	}
	return prefix[:len(prefix)-size] + string(last-1) + string(utf8.MaxRune)
}

// strip puts the newest run, which comes first, on the right. The longest gets the full height.
func strip(runs []runner.RunInfo) []bar {
	const width, least, most = 16, 6, 28
	lengths, longest := make([]time.Duration, len(runs)), time.Millisecond
	for i, run := range runs {
		lengths[i] = between(run.StartedAt, run.EndedAt)
		longest = max(longest, lengths[i])
	}
	bars := make([]bar, len(runs))
	for i, run := range runs {
		height := least + int((most-least)*lengths[i].Seconds()/longest.Seconds())
		bars[i] = bar{Run: run, X: (stripRuns - 1 - i) * width, Y: most - height, Height: height}
	}
	slices.Reverse(bars)
	return bars
}
