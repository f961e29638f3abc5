package mongostore

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/runner/internal/store"
)

func having(fields ...string) bson.D {
	filter := make(bson.D, len(fields))
	for i, field := range fields {
		filter[i] = bson.E{Key: field, Value: bson.D{{Key: "$exists", Value: true}}}
	}
	return filter
}

func expiryIndex() driver.Index {
	return driver.Index{Name: "expiry", Keys: ascending("expiresAt"), Partial: having("expiresAt"), ExpireAfter: driver.Seconds(0)}
}

// runIndexes are those of format 1, without which nothing works.
func runIndexes() []driver.Index {
	return []driver.Index{
		{Name: "due", Keys: ascending("queue", "job", "due"), Partial: having("queue")},
		{Name: "no_overlap", Keys: ascending("group", "slot"), Partial: having("slot"), Unique: true},
		expiryIndex(),
		{Name: "by_time", Keys: ascending("createdAt", "_id")},
		{Name: "by_job", Keys: ascending("job", "createdAt", "_id")},
		{Name: "by_schedule", Keys: ascending("origin.schedule", "createdAt", "_id"), Partial: having("origin.schedule")},
		{Name: "failed", Keys: ascending("state", "createdAt", "_id"), Partial: bson.D{{Key: "state", Value: store.Failed}}},
	}
}

// laterRunIndexes came after format 1. A collection may have millions of runs by then, and its user
// no right to create an index, so the store opens without them.
func laterRunIndexes() []driver.Index {
	return append([]driver.Index{
		{Name: "cancelling", Keys: ascending("cancel", "due"), Partial: having("cancel", "due")},
		{Name: "unwinding", Keys: ascending("due", "job"), Partial: having("failure", "due")},
		{Name: "relay", Keys: ascending("relay", "endedAt"), Partial: having("relay")},
		turnsIndex(),
		debounceIndex(),
	}, listingIndexes()...)
}

func scheduleIndexes() []driver.Index {
	return []driver.Index{
		{Name: "due", Keys: ascending("due")},
		{Name: "declared", Keys: ascending("spec.stored"), Partial: bson.D{{Key: "spec.stored", Value: false}}},
	}
}

// indexNames gives, by our name for an index of the runs, the name of the one that serves for it.
type indexNames map[string]string

// index returns the hint for an index of the runs, and "" if there is none yet.
func (m *Store) index(name string) string { return (*m.indexes.Load())[name] }

func (m *Store) openIndexes(ctx context.Context) error {
	present, err := m.findIndexes(ctx)
	if err != nil {
		return err
	}
	wanted := runIndexes()
	if m.index("due") == "" { // The collection is new, so that any index is built at once.
		wanted = append(wanted, laterRunIndexes()...)
	}
	if !slices.ContainsFunc(wanted, func(want driver.Index) bool { return serving(present, want) == "" }) {
		wanted = nil
	}
	for _, c := range []struct {
		coll   *mongo.Collection
		wanted []driver.Index
	}{{m.runs, wanted}, {m.schedules, scheduleIndexes()}, {m.nodes, []driver.Index{expiryIndex()}}} {
		if err := ensureIndexes(ctx, c.coll, c.wanted); err != nil {
			return err
		}
	}
	if wanted != nil {
		_, err = m.findIndexes(ctx)
	}
	return err
}

// findIndexes notes which indexes the runs have.
func (m *Store) findIndexes(ctx context.Context) ([]driver.Index, error) {
	present, err := listIndexes(ctx, m.runs)
	if err != nil {
		return nil, err
	}
	names := indexNames{}
	for _, want := range slices.Concat(runIndexes(), laterRunIndexes()) {
		names[want.Name] = serving(present, want)
	}
	m.indexes.Store(&names)
	return present, nil
}

func serving(present []driver.Index, want driver.Index) string {
	if i := slices.IndexFunc(present, func(x driver.Index) bool { return x.Serves(want) }); i >= 0 {
		return present[i].Name
	}
	return ""
}

func listIndexes(ctx context.Context, coll *mongo.Collection) ([]driver.Index, error) {
	present, err := driver.ListIndexes(ctx, coll)
	if err != nil {
		return nil, fmt.Errorf("list the indexes of %s: %w", coll.Name(), err)
	}
	if slices.ContainsFunc(present, func(x driver.Index) bool { return x.Name == idIndex && x.Collated() }) {
		return nil, fmt.Errorf("collection %s has a collation, under which different ids can be equal; create it without one", coll.Name())
	}
	return present, nil
}

func ensureIndexes(ctx context.Context, coll *mongo.Collection, wanted []driver.Index) error {
	if len(wanted) == 0 {
		return nil
	}
	present, err := listIndexes(ctx, coll)
	if err != nil || !slices.ContainsFunc(wanted, func(want driver.Index) bool { return serving(present, want) == "" }) {
		return err
	}
	lacking, err := driver.EnsureIndexes(ctx, coll, wanted...)
	if len(lacking) > 0 {
		return fmt.Errorf("the index %q is missing, and the MongoDB user may not createIndex on %s.%s; grant that, or start once as a user with the readWrite role",
			lacking[0].Name, coll.Database().Name(), coll.Name())
	}
	return err
}

// BuildIndexes implements store.Store.
func (m *Store) BuildIndexes(ctx context.Context) error {
	later := laterRunIndexes()
	if !slices.ContainsFunc(later, func(want driver.Index) bool { return m.index(want.Name) == "" }) {
		return nil
	}
	built := ensureIndexes(ctx, m.runs, later)
	_, err := m.findIndexes(ctx)
	return errors.Join(built, err)
}
