package replica

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/tenure/tenure/internal/cronjobs"
	"github.com/tenure/tenure/internal/crontab"
	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/runner"
)

// load reads the crontabs, and logs their warnings.
func (p *replica) load() ([]cronjobs.Job, error) {
	table, err := crontab.Load(p.Paths, p.Crontab)
	if err != nil {
		return nil, err
	}
	jobs, problems, warnings := cronjobs.Prepare(table.Entries, p.Labels)
	if len(problems) > 0 {
		return nil, &crontab.Error{Problems: problems}
	}
	for _, warning := range slices.Concat(table.Warnings, warnings) {
		p.Log.Warn(warning.String())
	}
	if i := slices.IndexFunc(jobs, func(j cronjobs.Job) bool { return len(j.Options.Notify) > 0 }); i >= 0 && p.Notify == "" {
		p.Log.Warn(crontab.Problem{Position: jobs[i].Position, Message: "notify has no effect without --notify"}.String())
	}
	return jobs, nil
}

// declare makes the jobs the replica's. If it fails, the old ones stay.
func (p *replica) declare(r *runner.Runner, jobs []cronjobs.Job) error {
	err := p.executor.Declare(r, jobs)
	if err == nil && p.notifier != nil {
		p.notifier.SetJobs(jobs)
	}
	return err
}

func (p *replica) reload(r *runner.Runner) {
	var jobs []cronjobs.Job
	var err error
	// A second reading of a pipe would find no entries, or wait for ever.
	if i := slices.IndexFunc(p.Paths, isPipe); i >= 0 {
		err = fmt.Errorf("a pipe can be read only once; restart the replica, or give it a file in place of %s", p.Paths[i])
	} else if jobs, err = p.load(); err == nil {
		err = p.declare(r, jobs)
	}
	if p.server != nil {
		p.server.Reloaded(err == nil)
	}
	const kept = "not reloaded; the old jobs go on"
	if bad, ok := errors.AsType[*crontab.Error](err); ok {
		for _, problem := range bad.Problems {
			p.Log.Error(problem.String())
		}
		p.Log.Error(kept)
	} else if err != nil {
		p.Log.Error(kept, "error", err)
	} else {
		p.Log.Info("reloaded", "jobs", len(jobs))
	}
}

func isPipe(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode()&fs.ModeNamedPipe != 0
}

// watch asks for a reload whenever the files differ from those last loaded, and
// have stood still between two looks: a file that is being written is not read.
// It polls, since events miss a swapped link, a bind mount and a network's files.
func (p *replica) watch(ctx context.Context, loaded crontab.Digest) {
	for last := loaded; driver.Sleep(ctx, time.Second); {
		now := crontab.DigestOf(p.Paths)
		if now == last && now != loaded {
			loaded = now
			p.signals.askReload()
		}
		last = now
	}
}

// compare warns, once each time, of a job whose command differs between the replicas.
func (p *replica) compare(ctx context.Context, r *runner.Runner) {
	var warned map[string]string
	for driver.Sleep(ctx, p.TTL/3) {
		asking, cancel := context.WithTimeout(ctx, p.TTL)
		nodes, err := r.Nodes(asking)
		cancel()
		if err != nil {
			continue // The runner tells of an outage.
		}
		differences := cronjobs.Differences(nodes)
		for job, replicas := range differences {
			if warned[job] != replicas {
				p.Log.Warn("a job's command differs between replicas, and each executes its own", "job", job, "replicas", replicas)
			}
		}
		warned = differences
	}
}
