package runner

import (
	"errors"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/tenure/tenure/runner/internal/schedule"
	"github.com/tenure/tenure/runner/internal/store"
)

// A catalog is the jobs and declared schedules of a node. A published one never changes.
type catalog struct {
	jobs      map[string]*definition
	schedules schedule.Declarations
}

type registry struct {
	current atomic.Pointer[catalog]

	mu     sync.Mutex
	staged *catalog // what Reload is building
}

func (g *registry) job(name string) *definition { return g.current.Load().jobs[name] }

// Reload replaces all of the runner's jobs and declared schedules by those that define adds, at one
// instant, and also while the runner is running. If define fails, the old ones stay. Attempts that
// have begun end with the code that they began with.
func (r *Runner) Reload(define func() error) error {
	g := &r.registry
	g.mu.Lock()
	if g.staged != nil {
		g.mu.Unlock()
		return errors.New("reload: another reload is under way")
	}
	g.staged = &catalog{jobs: map[string]*definition{}, schedules: schedule.Declarations{}}
	g.mu.Unlock()

	defined := false
	defer func() { // also if define panics
		g.mu.Lock()
		defer g.mu.Unlock()
		if defined {
			r.publish(g.staged)
		}
		g.staged = nil
	}()
	err := define()
	defined = err == nil
	return err
}

// amend changes the catalog that Reload is building, or else a copy of the current one.
func (r *Runner) amend(change func(*catalog) error) error {
	g := &r.registry
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.staged != nil {
		return change(g.staged)
	}
	next := &catalog{jobs: map[string]*definition{}, schedules: schedule.Declarations{}}
	maps.Copy(next.jobs, g.current.Load().jobs)
	maps.Copy(next.schedules, g.current.Load().schedules)
	if err := change(next); err != nil {
		return err
	}
	r.publish(next)
	return nil
}

func (r *Runner) publish(c *catalog) {
	r.registry.current.Store(c)
	if w := r.worker.Load(); w != nil {
		w.wakeAll()
	}
}

func (r *Runner) addJob(def *definition) error {
	return r.amend(func(c *catalog) error {
		if c.jobs[def.name] != nil {
			return errors.New("it is defined already")
		}
		c.jobs[def.name] = def
		return nil
	})
}

func (r *Runner) addSchedule(name string, spec store.Spec) error {
	return r.amend(func(c *catalog) error {
		if _, taken := c.schedules[name]; taken {
			return store.Invalid("it is declared already")
		}
		if c.jobs[spec.Job] == nil && !spec.AnyNode {
			return store.Invalid("it would run on the leader, but job %q is not defined here; define it, or add OnAnyNode", spec.Job)
		}
		since := r.clock.Now()
		if old, had := r.registry.current.Load().schedules[name]; had {
			since = old.Since
		}
		c.schedules[name] = schedule.Declaration{Spec: spec, Since: since}
		return nil
	})
}
