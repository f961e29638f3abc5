package dashboard

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/runner/internal/store"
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

func (j job) MoreBacklog() bool { return j.Backlog.Runs >= store.MaxBacklog }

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
	failed, err := d.failedToday(ctx, maxCounted)
	if err != nil {
		return v, err
	}
	v.MoreFailed = len(failed) == maxCounted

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
	for _, run := range failed {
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
