// Package memstore keeps the runner's documents in memory.
package memstore

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/tenure/tenure/internal/times"
	"github.com/tenure/tenure/runner/internal/store"
)

// schedules implements store.Schedules. Its zero value is empty.
type schedules struct {
	schedulesMu sync.Mutex
	byName      map[string]*store.Schedule
}

func cloneSchedule(s *store.Schedule) *store.Schedule {
	c := *s
	c.Firing.Pending, c.Begun = slices.Clone(c.Firing.Pending), slices.Clone(c.Begun)
	return &c
}

// findSchedules returns copies of those that match, in order of name.
func (m *schedules) findSchedules(match func(*store.Schedule) bool) []*store.Schedule {
	m.schedulesMu.Lock()
	defer m.schedulesMu.Unlock()
	var found []*store.Schedule
	for _, s := range m.byName {
		if match(s) {
			found = append(found, cloneSchedule(s))
		}
	}
	slices.SortFunc(found, func(a, b *store.Schedule) int { return cmp.Compare(a.Name, b.Name) })
	return found
}

// GetSchedule implements store.Schedules.
func (m *schedules) GetSchedule(_ context.Context, name string) (*store.Schedule, error) {
	m.schedulesMu.Lock()
	defer m.schedulesMu.Unlock()
	if s := m.byName[name]; s != nil {
		return cloneSchedule(s), nil
	}
	return nil, store.ErrNotFound
}

// Schedules implements store.Schedules.
func (m *schedules) Schedules(_ context.Context, names []string) ([]*store.Schedule, error) {
	return m.findSchedules(func(s *store.Schedule) bool { return slices.Contains(names, s.Name) }), nil
}

// DeclaredSchedules implements store.Schedules.
func (m *schedules) DeclaredSchedules(context.Context) ([]*store.Schedule, error) {
	return m.findSchedules(func(s *store.Schedule) bool { return !s.Spec.Stored }), nil
}

// ListSchedules implements store.Schedules.
func (m *schedules) ListSchedules(_ context.Context, job, after string, limit int) ([]*store.Schedule, error) {
	found := m.findSchedules(func(s *store.Schedule) bool { return s.Name > after && (job == "" || s.Spec.Job == job) })
	return found[:min(len(found), limit)], nil
}

// DueSchedules implements store.Schedules.
func (m *schedules) DueSchedules(_ context.Context, by time.Time, limit int, scope store.Scope) ([]*store.Schedule, error) {
	found := m.findSchedules(func(s *store.Schedule) bool { return !s.Due.After(by) && scope.Has(s) })
	slices.SortStableFunc(found, func(a, b *store.Schedule) int { return a.Due.Compare(b.Due) })
	return found[:min(len(found), limit)], nil
}

// NextDue implements store.Schedules.
func (m *schedules) NextDue(_ context.Context, after time.Time) (time.Time, error) {
	next := store.Never()
	for _, s := range m.findSchedules(func(s *store.Schedule) bool { return s.Due.After(after) }) {
		next = times.Earliest(next, s.Due)
	}
	return next, nil
}

// SaveSchedules implements store.Schedules.
func (m *schedules) SaveSchedules(_ context.Context, schedules []*store.Schedule, term int64, edit bool) ([]*store.Schedule, error) {
	m.schedulesMu.Lock()
	defer m.schedulesMu.Unlock()
	if m.byName == nil {
		m.byName = map[string]*store.Schedule{}
	}
	rev := uuid.NewString()
	var saved []*store.Schedule
	for _, s := range schedules {
		old := m.byName[s.Name]
		fits := old == nil && s.Rev == "" || old != nil && old.Rev == s.Rev && (term == 0 || old.Leader <= term)
		if s.Stamp(rev, term, edit); !fits {
			continue
		}
		next := cloneSchedule(s)
		if old != nil {
			next.Begun = slices.DeleteFunc(old.Begun, func(tick time.Time) bool { return !s.Firing.IsPending(tick) })
			if !edit {
				next.Edit, next.Spec = old.Edit, old.Spec
			}
		}
		m.byName[s.Name], saved = next, append(saved, s)
	}
	return saved, nil
}

// MarkBegun implements store.Schedules.
func (m *schedules) MarkBegun(_ context.Context, ticks []store.ScheduleTick) error {
	m.schedulesMu.Lock()
	defer m.schedulesMu.Unlock()
	for _, tick := range ticks {
		if s := m.byName[tick.Schedule]; s != nil && s.Firing.IsPending(tick.At) && !slices.ContainsFunc(s.Begun, tick.At.Equal) {
			s.Begun = append(s.Begun, tick.At)
		}
	}
	return nil
}

// DeleteSchedule implements store.Schedules.
func (m *schedules) DeleteSchedule(_ context.Context, s *store.Schedule) (bool, error) {
	m.schedulesMu.Lock()
	defer m.schedulesMu.Unlock()
	if old := m.byName[s.Name]; old == nil || old.Rev != s.Rev {
		return false, nil
	}
	delete(m.byName, s.Name)
	return true, nil
}
