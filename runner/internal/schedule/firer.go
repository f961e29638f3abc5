package schedule

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/wake"
)

// maxFiring is the most schedules that are fired together.
const maxFiring = 256

var errDeposed = errors.New("a later leader has taken over")

// A Term is one period of leadership.
type Term interface {
	// Token is higher than every earlier term's.
	Token() int64
	// Err is nil while the term lasts.
	Err() error
}

// FirerConfig is what a Firer needs.
type FirerConfig struct {
	Config
	// Scope gives the schedules to fire now. The others are left for the next leader to catch up.
	Scope func() store.Scope
	// Cancel asks a run to stop. A run that has ended or is gone is no error.
	Cancel func(ctx context.Context, id string) error
	// Count is told how many of a job's ticks were "fired", "skipped" or "dropped".
	Count func(ctx context.Context, job, outcome string, n int64)
	// Poller runs the loop.
	Poller *wake.Poller
}

// A Firer fires a namespace's ticks while its node leads.
type Firer struct {
	cfg     FirerConfig
	alarm   *wake.Alarm
	blocked blockedSet
}

// NewFirer returns one that does nothing until Run.
func NewFirer(cfg FirerConfig) *Firer { return &Firer{cfg: cfg, alarm: wake.NewAlarm()} }

// Run applies the declared schedules and fires ticks until ctx ends, which it must with the term.
// Call it once for each term, and for one at a time.
func (f *Firer) Run(ctx context.Context, term Term) {
	defer f.blocked.clear()
	d := &declarer{Config: f.cfg.Config, term: term.Token()}
	f.Wake()
	f.cfg.Poller.Loop(ctx, "fire ticks", f.alarm, f.cfg.Poller.Idle, func(ctx context.Context) error { return f.look(ctx, term, d) })
}

// Wake asks for a look at once: the declarations have changed, or events may have been lost.
func (f *Firer) Wake() { f.alarm.Ring() }

// Hear takes any event, at any time, and ignores those that do not concern firing.
func (f *Firer) Hear(e store.Event) {
	switch {
	case e.Schedule:
		f.alarm.Set(e.Due)
	case e.SlotFreed && f.blocked.free(store.GroupOf(e.ID)):
		f.Wake()
	}
}

// look fires one batch of what is due, and sets the alarm for the next.
func (f *Firer) look(ctx context.Context, term Term, d *declarer) error {
	var declared Declarations
	var err error
	scope := f.cfg.Scope()
	if scope != store.StoredSchedules {
		if declared, err = d.declare(ctx); err != nil {
			return err
		}
	}
	now := f.cfg.Clock.Now()
	due, err := f.due(ctx, now, scope)
	if err != nil {
		return err
	}
	if len(due) == 0 {
		next, err := f.cfg.Store.NextDue(ctx, now)
		f.alarm.Set(next)
		return err
	}
	defer f.Wake()
	b := batch{FirerConfig: &f.cfg, term: term, blocked: &f.blocked, now: now, firings: make(map[string]*firing, len(due))}
	return b.fire(ctx, due, declared)
}

// due returns the schedules that are due, or whose blocking run has ended.
func (f *Firer) due(ctx context.Context, now time.Time, scope store.Scope) ([]*store.Schedule, error) {
	due, err := f.cfg.Store.DueSchedules(ctx, now, maxFiring, scope)
	if _, err := passOver(f.cfg.Log, "schedule", err); err != nil {
		return nil, err
	}
	for _, s := range due {
		f.blocked.remove(s.Name)
	}
	freed := f.blocked.takeFreed()
	if len(freed) == 0 {
		return due, nil
	}
	more, err := f.cfg.Store.Schedules(ctx, freed)
	_, err = passOver(f.cfg.Log, "schedule", err)
	return append(due, slices.DeleteFunc(more, func(s *store.Schedule) bool { return !scope.Has(s) })...), err
}

// A blockedSet has the schedules whose ticks wait for a run to end.
type blockedSet struct {
	mu    sync.Mutex
	freed map[string]bool // true once a run of the schedule has ended
}

func (b *blockedSet) add(schedule string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.freed == nil {
		b.freed = map[string]bool{}
	}
	b.freed[schedule] = false
}

func (b *blockedSet) remove(schedule string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.freed, schedule)
}

func (b *blockedSet) clear() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.freed = nil
}

// free notes that a schedule's run has ended, and reports whether a tick waits for that.
func (b *blockedSet) free(schedule string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	_, waits := b.freed[schedule]
	if waits {
		b.freed[schedule] = true
	}
	return waits
}

func (b *blockedSet) takeFreed() (schedules []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.freed, func(name string, freed bool) bool {
		if freed {
			schedules = append(schedules, name)
		}
		return freed
	})
	return schedules
}
