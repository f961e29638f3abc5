package dashboard

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tenure/tenure/runner"
)

const jobsPerPage = 50

type jobs struct {
	Prefix string
	Jobs   []job
	// MoreFailed says that the counts of failures are lower bounds.
	MoreFailed, Control bool
	Pager               pager
}

func (v jobs) subject() string { return v.Prefix }

type job struct {
	runner.JobInfo
	Backlog runner.Backlog
	Failed  int // in the last day
}

func (d *dashboard) jobs(ctx context.Context, at visit) (jobs, error) {
	v := jobs{Prefix: at.query.Get("prefix"), Control: at.denied == nil}
	infos, err := d.runner.ListJobs(ctx)
	if err != nil {
		return v, err
	}
	backlogs, err := d.runner.Backlogs(ctx)
	if err != nil {
		return v, err
	}
	failed, err := d.failedSince(ctx, time.Now().Add(-24*time.Hour), maxCounted)
	if err != nil {
		return v, err
	}
	v.MoreFailed = failed.Next != ""

	byName := map[string]*job{}
	named := func(name string) *job { // A job that no node has may still have runs.
		if byName[name] == nil {
			byName[name] = &job{JobInfo: runner.JobInfo{Name: name}}
		}
		return byName[name]
	}
	for _, info := range infos {
		named(info.Name).JobInfo = info
	}
	for _, backlog := range backlogs {
		named(backlog.Job).Backlog = backlog
	}
	for _, run := range failed.Runs {
		named(run.Job).Failed++
	}
	after, next := at.query.Get("after"), ""
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(byName)), func(name string) bool { return name <= after || !strings.HasPrefix(name, v.Prefix) })
	if len(names) > jobsPerPage {
		names, next = names[:jobsPerPage], names[jobsPerPage-1]
	}
	for _, name := range names {
		v.Jobs = append(v.Jobs, *byName[name])
	}
	v.Pager = pagerOf("jobs", at.query, next)
	return v, nil
}

func (d *dashboard) failedSince(ctx context.Context, since time.Time, limit int) (runner.RunPage, error) {
	return d.runner.ListRuns(ctx, runner.RunFilter{States: []runner.State{runner.StateFailed}, EndedSince: since, Limit: limit})
}

// lastFailure finds the run that ended last. Pages are in the order of creation, so past a full one it
// asks for those that ended later still. It returns nil if a few such queries do not settle it.
func (d *dashboard) lastFailure(ctx context.Context, failed runner.RunPage) (last *runner.RunInfo, err error) {
	const mostQueries = 3
	for queries := 0; ; queries++ {
		for _, run := range failed.Runs {
			if last == nil || run.EndedAt.After(last.EndedAt) {
				last = &run
			}
		}
		if failed.Next == "" {
			return last, nil
		}
		if queries == mostQueries {
			return nil, nil //nolint:nilnil // The page then names no run.
		}
		if failed, err = d.failedSince(ctx, last.EndedAt.Add(time.Millisecond), maxFailures); err != nil {
			return nil, err
		}
	}
}
