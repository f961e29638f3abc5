package mongostore

import (
	"context"
	"errors"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/runner/internal/store"
)

// Insert implements store.Runs.
func (m *Store) Insert(ctx context.Context, runs []*store.Run) ([]store.Inserted, error) {
	if len(runs) != 1 {
		return m.insert(driver.WithoutSession(ctx), runs)
	}
	result, err := m.inserts.do(ctx, runs[0])
	if refusedOne(err) { // It may have been another caller's.
		return m.insert(driver.WithoutSession(ctx), runs)
	}
	return []store.Inserted{result}, err
}

func (m *Store) insert(ctx context.Context, runs []*store.Run) ([]store.Inserted, error) {
	results := make([]store.Inserted, len(runs))
	_, err := m.runs.InsertMany(ctx, runs, options.InsertMany().SetOrdered(false))
	refused, err := duplicates(err)
	if err != nil || len(refused) == 0 {
		return results, err
	}
	ids := make([]string, len(refused))
	for i, at := range refused {
		ids[i] = runs[at].ID
	}
	existing, err := m.byIDs(ctx, ids)
	if err != nil {
		return nil, err
	}
	for _, at := range refused {
		switch run := runs[at]; {
		case existing[run.ID] != nil:
			results[at].Existing = existing[run.ID]
		case run.Slot:
			results[at].Blocked = true
		default: // The run that had the id has expired since.
			again, err := m.insert(ctx, runs[at:at+1])
			if err != nil {
				return nil, err
			}
			results[at] = again[0]
		}
	}
	return results, nil
}

// duplicates gives the positions that a unique index refused, or err if more than that went wrong.
func duplicates(err error) ([]int, error) {
	bulk, ok := errors.AsType[mongo.BulkWriteException](err)
	if !ok || bulk.WriteConcernError != nil {
		return nil, err
	}
	positions := make([]int, len(bulk.WriteErrors))
	for i, refusal := range bulk.WriteErrors {
		if !mongo.IsDuplicateKeyError(refusal.WriteError) {
			return nil, err
		}
		positions[i] = refusal.Index
	}
	return positions, nil
}

// InsertInTransaction is Insert inside the transaction that ctx carries. It upserts, because a
// duplicate key would abort the transaction.
func (m *Store) InsertInTransaction(ctx context.Context, runs []*store.Run) ([]store.Inserted, error) {
	models := make([]mongo.WriteModel, len(runs))
	for i, run := range runs {
		models[i] = mongo.NewUpdateOneModel().SetFilter(byID(run.ID)).SetUpdate(bson.M{"$setOnInsert": run}).SetUpsert(true)
	}
	written, err := m.runs.BulkWrite(ctx, models)
	if err != nil {
		return nil, err
	}
	results := make([]store.Inserted, len(runs))
	for i, run := range runs {
		if _, created := written.UpsertedIDs[int64(i)]; created {
			continue
		}
		raw, err := m.runs.FindOne(ctx, byID(run.ID)).Raw()
		if err == nil {
			results[i].Existing, err = decode[store.Run](raw, "run", run.ID)
		}
		if err != nil {
			return nil, err
		}
	}
	return results, nil
}

// byIDs gives an unreadable run as one that has nothing but its id, and so equals no other.
func (m *Store) byIDs(ctx context.Context, ids []string) (map[string]*store.Run, error) {
	runs, err := findReadable[store.Run](ctx, m.runs, bson.M{"_id": in(ids)}, options.Find(), "run")
	found := make(map[string]*store.Run, len(runs))
	for _, run := range runs {
		found[run.ID] = run
	}
	unreadable, err := store.PassedOver(err)
	for _, id := range unreadable {
		found[id] = &store.Run{ID: id}
	}
	return found, err
}
