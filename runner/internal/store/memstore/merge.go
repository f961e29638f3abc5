package memstore

import (
	"context"

	"github.com/tenure/tenure/internal/times"
	"github.com/tenure/tenure/runner/internal/store"
)

// InsertUnique implements store.Merging.
func (m *Store) InsertUnique(_ context.Context, runs []*store.Run) ([]string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	ids := make([]string, len(runs))
	for i, run := range runs {
		ids[i] = m.findOrAdd(run, func(other *store.Run) bool { return other.Slot }).ID
	}
	return ids, nil
}

// InsertDebounced implements store.Merging.
func (m *Store) InsertDebounced(_ context.Context, run *store.Run) (string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	stored := m.findOrAdd(run, func(other *store.Run) bool {
		return other.Debounce != nil && other.Claims == 0 && other.State == store.Pending
	})
	stored.Input, stored.Due = run.Input, times.Earliest(run.Due, stored.Debounce.Until)
	if stored.Turn != nil {
		stored.Queue = store.Later
	}
	return stored.ID, nil
}

// findOrAdd returns a matching unfinished run of run's group, or else stores run. The caller holds mu.
func (m *Store) findOrAdd(run *store.Run, match func(*store.Run) bool) *store.Run {
	for id := range m.queued {
		if other := m.runs[id]; other.Group == run.Group && match(other) {
			return other
		}
	}
	m.add(run)
	return m.runs[run.ID]
}
