package memstore

import (
	"context"
	"maps"
	"sync"

	"github.com/tenure/tenure/runner/internal/store"
)

// pauses implements store.Pauses. The zero value has none.
type pauses struct {
	mu    sync.Mutex
	byJob map[string]store.Pause
}

// PauseJob implements store.Pauses.
func (m *pauses) PauseJob(_ context.Context, p store.Pause) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if old, paused := m.byJob[p.Job]; paused {
		p.Since = old.Since
	} else if m.byJob == nil {
		m.byJob = map[string]store.Pause{}
	}
	m.byJob[p.Job] = p
	return nil
}

// ResumeJob implements store.Pauses.
func (m *pauses) ResumeJob(_ context.Context, job string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.byJob, job)
	return nil
}

// PausedJobs implements store.Pauses.
func (m *pauses) PausedJobs(context.Context) (map[string]store.Pause, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.byJob), nil
}
