package node

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/runner/internal/attempt"
	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/wake"
)

const (
	// pausesValid is how long a node goes by the pauses that it has read.
	pausesValid = 750 * time.Millisecond
	// PauseDelay is how long after a pause was stored every node obeys it.
	PauseDelay = time.Second
)

// pauses is the gate of paused jobs. It reads the pauses only when there is a run to admit or a job
// to resume, so it needs no event and costs an idle node nothing.
type pauses struct {
	site    *site
	alarm   *wake.Alarm
	reading chan struct{} // is full during a read
	view    atomic.Pointer[pauseView]
}

type pauseView struct {
	byJob map[string]store.Pause
	asked time.Time
}

func newPauses(s *site, alarm *wake.Alarm) *pauses {
	p := &pauses{site: s, alarm: alarm, reading: make(chan struct{}, 1)}
	p.view.Store(&pauseView{})
	return p
}

// refresh reads the pauses unless it has just done so.
func (p *pauses) refresh(ctx context.Context) error {
	fresh := func() bool { return time.Since(p.view.Load().asked) < pausesValid }
	if fresh() {
		return nil
	}
	select {
	case p.reading <- struct{}{}:
		defer func() { <-p.reading }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if fresh() {
		return nil
	}
	asked := time.Now()
	byJob, err := p.site.Store.PausedJobs(ctx)
	if err == nil {
		p.view.Store(&pauseView{byJob, asked})
	}
	return err
}

// watch keeps the view fresh for as long as one of the node's jobs is paused.
func (p *pauses) watch(ctx context.Context, c *Catalog) error {
	for job := range p.view.Load().byJob {
		if c.Jobs[job] != nil {
			p.alarm.Set(p.site.clock.Now().Add(pausesValid + 10*time.Millisecond))
			return p.refresh(ctx)
		}
	}
	return nil
}

func (p *pauses) paused(job string) bool {
	_, paused := p.view.Load().byJob[job]
	return paused
}

// without returns those of the jobs that are not paused.
func (p *pauses) without(jobs []string) []string {
	return slices.DeleteFunc(slices.Clone(jobs), p.paused)
}

func (p *pauses) room(job *attempt.Job) int {
	if p.paused(job.Name) {
		return 0
	}
	return unlimited
}

func (p *pauses) read(ctx context.Context, _ *Catalog, _ []store.Candidate) error {
	return p.refresh(ctx)
}

func (p *pauses) pass(job *attempt.Job, _ store.Candidate, _ *ticket) bool {
	if p.paused(job.Name) {
		p.alarm.Ring() // The search did not know, and the next one watches the pause.
		return false
	}
	return true
}
