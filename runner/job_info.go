package runner

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tenure/tenure/runner/internal/store"
)

// JobInfo describes a job.
type JobInfo struct {
	Name string `json:"name"`
	// Nodes names those that have the job, and are not draining.
	Nodes []string `json:"nodes"`
	// Limits has every limit that one of them gives the job.
	Limits []Limit `json:"limits"`

	Paused   bool      `json:"paused"`
	PausedAt time.Time `json:"pausedAt,omitzero"`
	Note     string    `json:"note,omitempty"`
}

// A Limit bounds a job's attempts on all nodes together.
type Limit struct {
	// Max is how many may execute at once, or if Per is set, begin in any window of that length.
	Max int           `json:"max"`
	Per time.Duration `json:"perNanos,omitempty"`
	// PerKey says that each key has the limit to itself.
	PerKey bool `json:"perKey,omitempty"`
	// Shared is the name under which several jobs have it together.
	Shared string `json:"shared,omitempty"`
}

// String returns words such as "3 at once for each key".
func (l Limit) String() string {
	text := fmt.Sprintf("%d at once", l.Max)
	if l.Per > 0 {
		text = fmt.Sprintf("%d in %v", l.Max, l.Per)
	}
	if l.PerKey {
		text += " for each key"
	}
	if l.Shared != "" {
		text += fmt.Sprintf(", shared as %q", l.Shared)
	}
	return text
}

// ListJobs returns the jobs that a node has or that are paused, in order of name.
func (r *Runner) ListJobs(ctx context.Context) ([]JobInfo, error) {
	jobs, err := r.surveyJobs(ctx)
	if err != nil {
		return nil, fmt.Errorf("list jobs: %w", err)
	}
	infos := make([]JobInfo, 0, len(jobs))
	for _, name := range slices.Sorted(maps.Keys(jobs)) {
		infos = append(infos, *jobs[name])
	}
	return infos, nil
}

func (r *Runner) surveyJobs(ctx context.Context) (map[string]*JobInfo, error) {
	nodes, err := r.liveNodes(ctx)
	if err != nil {
		return nil, err
	}
	jobs := map[string]*JobInfo{}
	job := func(name string) *JobInfo {
		if jobs[name] == nil {
			jobs[name] = &JobInfo{Name: name, Nodes: []string{}, Limits: []Limit{}}
		}
		return jobs[name]
	}
	for _, n := range nodes {
		for _, name := range n.Jobs {
			job(name).Nodes = append(job(name).Nodes, n.Name)
		}
		for _, limited := range n.Limits {
			for _, limit := range limited.Limits {
				if info := job(limited.Job); !slices.Contains(info.Limits, Limit(limit)) {
					info.Limits = append(info.Limits, Limit(limit))
				}
			}
		}
	}
	pauses, err := r.backend.Store.PausedJobs(ctx)
	for name, pause := range pauses {
		info := job(name)
		info.Paused, info.PausedAt, info.Note = true, pause.Since, pause.Note
	}
	return jobs, err
}

// liveNodes returns the notices of the nodes that take work. The test kit counts as one.
func (r *Runner) liveNodes(ctx context.Context) ([]*store.Node, error) {
	if r.db == nil {
		catalog := r.registry.current.Load()
		return []*store.Node{{Name: r.config.Node, Jobs: catalog.Names(), Limits: catalog.Limits()}}, nil
	}
	if err := r.backend.Clock.Refresh(ctx); err != nil {
		return nil, err
	}
	nodes, err := r.db.Nodes(ctx)
	_, err = store.PassedOver(err)
	return slices.DeleteFunc(nodes, func(n *store.Node) bool { return n.Draining }), err
}
