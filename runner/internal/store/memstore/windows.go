package memstore

import (
	"context"
	"slices"
	"sync"

	"github.com/google/uuid"

	"github.com/tenure/tenure/runner/internal/store"
)

// windows implements store.Windows. The zero value has none.
type windows struct {
	mu   sync.Mutex
	byID map[string]store.Window
}

// Windows implements store.Windows.
func (m *windows) Windows(_ context.Context, ids []string) (found []*store.Window, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, id := range ids {
		w := m.byID[id]
		w.ID, w.Uses = id, slices.Clone(w.Uses)
		found = append(found, &w)
	}
	return found, nil
}

// SaveWindows implements store.Windows.
func (m *windows) SaveWindows(_ context.Context, changed []*store.Window) ([]bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byID == nil {
		m.byID = map[string]store.Window{}
	}
	saved := make([]bool, len(changed))
	for i, w := range changed {
		if saved[i] = m.byID[w.ID].Rev == w.Rev; saved[i] {
			m.byID[w.ID] = store.Window{Format: store.Format2, Rev: uuid.NewString(), Uses: slices.Clone(w.Uses), ExpiresAt: w.ExpiresAt}
		}
	}
	return saved, nil
}
