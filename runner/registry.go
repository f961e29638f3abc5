package runner

import (
	"sync"
	"sync/atomic"

	"github.com/tenure/tenure/runner/internal/node"
	"github.com/tenure/tenure/runner/internal/schedule"
	"github.com/tenure/tenure/runner/internal/store"
)

type registry struct {
	current atomic.Pointer[node.Catalog]

	mu     sync.Mutex
	staged *node.Catalog // what Reload is building
}

// Reload replaces all of the runner's jobs and declared schedules by those that define adds, at one
// instant, and also while the runner is running. If define fails, the old ones stay. Attempts that
// have begun end with the code that they began with.
func (r *Runner) Reload(define func() error) error {
	g := &r.registry
	g.mu.Lock()
	if g.staged != nil {
		g.mu.Unlock()
		return store.Invalid("reload: another reload is under way")
	}
	g.staged = node.NewCatalog()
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
func (r *Runner) amend(change func(*node.Catalog) error) error {
	g := &r.registry
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.staged != nil {
		return change(g.staged)
	}
	next := g.current.Load().Clone()
	if err := change(next); err != nil {
		return err
	}
	r.publish(next)
	return nil
}

func (r *Runner) publish(c *node.Catalog) {
	r.registry.current.Store(c)
	if n := r.node.Load(); n != nil {
		n.CatalogChanged()
	}
}

func (r *Runner) addJob(def *definition) error {
	return r.amend(func(c *node.Catalog) error {
		if c.Jobs[def.Name] != nil {
			return store.Invalid("it is defined already")
		}
		if err := checkShared(def, c); err != nil {
			return err
		}
		c.Jobs[def.Name] = def
		return nil
	})
}

func (r *Runner) addSchedule(name string, spec store.Spec) error {
	return r.amend(func(c *node.Catalog) error {
		if _, taken := c.Schedules[name]; taken {
			return store.Invalid("it is declared already")
		}
		if c.Jobs[spec.Job] == nil && !spec.AnyNode {
			return store.Invalid("it would run on the leader, but job %q is not defined here; define it, or add OnAnyNode", spec.Job)
		}
		since := r.backend.Clock.Now()
		if old, had := r.registry.current.Load().Schedules[name]; had {
			since, spec = old.Since, schedule.KeepInput(r.env.Codec, spec, old.Spec)
		}
		c.Schedules[name] = schedule.Declaration{Spec: spec, Since: since}
		return nil
	})
}
