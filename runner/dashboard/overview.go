package dashboard

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/runner"
)

const (
	schedulesPerPage = 25
	stripRuns        = 20
	// A tick is always a little late, so less than this is not shown as overdue.
	overdueAfter = 10 * time.Second
	maxFailures  = 100
)

type overview struct {
	Nodes      []runner.NodeInfo
	Leader     *runner.NodeInfo
	Running    int
	Failed     runner.RunPage // of the last day
	LastFailed *runner.RunInfo
	Schedules  []schedule
	Pager      pager
}

func (overview) subject() string { return "" }

type schedule struct {
	runner.ScheduleInfo
	Last  *runner.RunInfo
	Strip []bar
}

// Late reports whether a tick has waited for a leader longer than usual.
func (s schedule) Late() bool { return s.Overdue > overdueAfter }

// A bar is a run in a strip of 20 places, each 8 wide and 28 high.
type bar struct {
	Run          runner.RunInfo
	X, Y, Height int
}

func (d *dashboard) overview(ctx context.Context, at visit) (o overview, err error) {
	query := at.query
	if o.Nodes, err = d.runner.Nodes(ctx); err != nil {
		return o, err
	}
	for i, node := range o.Nodes {
		o.Running += node.Running
		if node.Leader {
			o.Leader = &o.Nodes[i]
		}
	}
	if o.Failed, err = d.failedSince(ctx, time.Now().Add(-24*time.Hour), maxFailures); err == nil {
		o.LastFailed, err = d.lastFailure(ctx, o.Failed)
	}
	if err != nil {
		return o, err
	}
	found, err := d.runner.ListSchedules(ctx, runner.ScheduleFilter{Limit: schedulesPerPage, Cursor: query.Get("after")})
	if err != nil {
		return o, err
	}
	o.Pager, o.Schedules = pagerOf("./", query, found.Next), make([]schedule, len(found.Schedules))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(4)
	for i, info := range found.Schedules {
		group.Go(func() (err error) {
			o.Schedules[i], err = d.withStrip(ctx, info)
			return err
		})
	}
	return o, group.Wait()
}

func (d *dashboard) withStrip(ctx context.Context, info runner.ScheduleInfo) (schedule, error) {
	recent, err := d.runner.ListRuns(ctx, runner.RunFilter{Schedule: info.Name, Limit: stripRuns})
	s := schedule{ScheduleInfo: info, Strip: strip(recent.Runs)}
	if len(recent.Runs) > 0 {
		s.Last = &recent.Runs[0]
	}
	return s, err
}

// strip puts the newest run, which comes first, on the right. The longest gets the full height.
func strip(runs []runner.RunInfo) []bar {
	const width, least, most = 8, 6, 28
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
