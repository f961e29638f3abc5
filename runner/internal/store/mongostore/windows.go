package mongostore

import (
	"context"
	"fmt"
	"slices"

	"github.com/google/uuid"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/runner/internal/store"
)

// Windows implements store.Windows.
func (m *Store) Windows(ctx context.Context, ids []string) ([]*store.Window, error) {
	stored, err := findReadable[store.Window](ctx, m.rates, bson.M{"_id": in(ids)}, options.Find(), "rate")
	if err != nil {
		return nil, m.ratesError(err)
	}
	byID := make(map[string]*store.Window, len(stored))
	for _, w := range stored {
		byID[w.ID] = w
	}
	windows := make([]*store.Window, len(ids))
	for i, id := range ids {
		if windows[i] = byID[id]; windows[i] == nil {
			windows[i] = &store.Window{ID: id}
		}
	}
	return windows, nil
}

// SaveWindows implements store.Windows. The upsert of one that has changed meets its id.
func (m *Store) SaveWindows(ctx context.Context, windows []*store.Window) ([]bool, error) {
	// Not in Open, so that a namespace without rate limits needs no privilege on the collection.
	if !m.ratesIndexed.Load() {
		if err := ensureIndexes(driver.WithoutSession(ctx), m.rates, []driver.Index{expiryIndex()}); err != nil {
			return nil, m.ratesError(err)
		}
		m.ratesIndexed.Store(true)
	}
	models, rev := make([]mongo.WriteModel, len(windows)), uuid.NewString()
	for i, w := range windows {
		next := *w
		next.Format, next.Rev = store.Format2, rev
		models[i] = mongo.NewReplaceOneModel().SetFilter(bson.M{"_id": w.ID, "rev": w.Rev}).SetReplacement(next).SetUpsert(true)
	}
	_, err := m.rates.BulkWrite(driver.WithoutSession(ctx), models, options.BulkWrite().SetOrdered(false))
	changed, err := duplicates(err)
	if err != nil {
		return nil, m.ratesError(err)
	}
	saved := slices.Repeat([]bool{true}, len(windows))
	for _, i := range changed {
		saved[i] = false
	}
	return saved, nil
}

func (m *Store) ratesError(err error) error {
	if driver.Unauthorized(err) {
		return fmt.Errorf("a rate limit needs the privileges find, insert, update, listIndexes and createIndex on %s: %w", m.rates.Name(), err)
	}
	return err
}
