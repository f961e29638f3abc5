package schedule

import (
	"context"
	"maps"
	"slices"

	"github.com/tenure/tenure/runner/internal/store"
)

// A declarer makes the database's declared schedules those of one term's leader.
type declarer struct {
	Config
	term int64

	// applied is what the database has, and nil until that is known.
	applied *Declarations
	// shadowed has those of their names that stored schedules have taken.
	shadowed []string
}

// declare returns this process's declarations once the database has them. It sends nothing while
// they are unchanged and none is shadowed.
func (d *declarer) declare(ctx context.Context) (Declarations, error) {
	if len(d.shadowed) > 0 {
		stored, err := d.Store.Schedules(ctx, d.shadowed)
		if _, err := passOver(d.Log, "schedule", err); err != nil {
			return nil, err
		}
		if len(stored) < len(d.shadowed) {
			d.applied = nil
		}
	}
	declared := d.Declared()
	for d.applied == nil || !maps.Equal(*d.applied, declared) {
		d.applied = nil
		done, err := d.apply(ctx, declared)
		if err != nil {
			return nil, err
		}
		if done {
			d.applied = &declared
		}
	}
	return declared, nil
}

// apply reports false if another write came between.
func (d *declarer) apply(ctx context.Context, declared Declarations) (bool, error) {
	schedules, err := d.read(ctx, declared)
	if err != nil {
		return false, err
	}
	// Those that this leader lacks are written first, so that no deposed one still fires them.
	var lacked, own []*store.Schedule
	for _, s := range schedules {
		if _, has := declared[s.Name]; has {
			own = append(own, s)
		} else {
			lacked = append(lacked, s)
		}
	}
	if done, err := d.save(ctx, lacked, declared); !done || err != nil {
		return false, err
	}
	return d.save(ctx, own, succeeding(declared, lacked))
}

func (d *declarer) save(ctx context.Context, schedules []*store.Schedule, declared Declarations) (bool, error) {
	now := d.Clock.Now()
	var changed []*store.Schedule
	for _, s := range schedules {
		if s.Leader > d.term {
			return false, errDeposed
		}
		wasDormant := s.Firing.Dormant
		if reconcile(s, declared, d.term, now) {
			changed = append(changed, s)
		}
		if s.Firing.Dormant && !wasDormant {
			d.Log.Warn("a schedule that this leader lacks goes dormant", "schedule", s.Name)
		}
	}
	saved, err := d.Store.SaveSchedules(ctx, changed, d.term, true)
	return len(saved) == len(changed), err
}

// read returns the schedules that any leader has declared, and a blank one for each declaration
// whose name is free.
func (d *declarer) read(ctx context.Context, declared Declarations) ([]*store.Schedule, error) {
	schedules, err := d.Store.DeclaredSchedules(ctx)
	if _, err := passOver(d.Log, "schedule", err); err != nil {
		return nil, err
	}
	missing := maps.Clone(declared)
	for _, s := range schedules {
		delete(missing, s.Name)
	}
	others, err := d.Store.Schedules(ctx, slices.Collect(maps.Keys(missing)))
	unreadable, err := passOver(d.Log, "schedule", err)
	if err != nil {
		return nil, err
	}
	for _, name := range unreadable {
		delete(missing, name)
	}
	d.shadowed = nil
	for _, s := range others {
		if s.Spec.Stored {
			d.Log.Error("a stored schedule has the name of a declared one, and stays; delete it or rename the other", "schedule", s.Name)
			delete(missing, s.Name)
			d.shadowed = append(d.shadowed, s.Name)
		}
	}
	for name := range missing {
		schedules = append(schedules, &store.Schedule{Name: name})
	}
	return schedules, nil
}
