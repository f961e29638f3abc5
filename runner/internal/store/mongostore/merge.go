package mongostore

import (
	"context"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/runner/internal/store"
)

// These writes are upserts, because a duplicate key would abort a caller's transaction. Two upserts
// that race outside of one can still meet in the index, and then the loser goes again.

// joined keeps a transaction of the caller's, and leaves any other session.
func joined(ctx context.Context) context.Context {
	if InTransaction(ctx) {
		return ctx
	}
	return driver.WithoutSession(ctx)
}

// InsertUnique implements store.Merging.
func (m *Store) InsertUnique(ctx context.Context, runs []*store.Run) ([]string, error) {
	ctx = joined(ctx)
	holders := make(map[string]string, len(runs)) // by group
	for {
		var open []*store.Run
		for _, run := range runs {
			if _, known := holders[run.Group]; !known {
				open, holders[run.Group] = append(open, run), ""
			}
		}
		if len(open) == 0 {
			break
		}
		if err := m.takeSlots(ctx, open, holders); err != nil {
			return nil, err
		}
	}
	ids := make([]string, len(runs))
	for i, run := range runs {
		ids[i] = holders[run.Group]
	}
	return ids, nil
}

// takeSlots notes who holds each run's slot. It leaves out a group whose holder has ended meanwhile.
func (m *Store) takeSlots(ctx context.Context, runs []*store.Run, holders map[string]string) error {
	models := make([]mongo.WriteModel, len(runs))
	for i, run := range runs {
		models[i] = mongo.NewUpdateOneModel().SetFilter(bson.M{"group": run.Group, "slot": true}).
			SetUpdate(bson.M{"$setOnInsert": run}).SetUpsert(true)
	}
	written, err := m.runs.BulkWrite(ctx, models, options.BulkWrite().SetOrdered(false))
	if _, other := duplicates(err); other != nil || err != nil && InTransaction(ctx) {
		return err
	}
	var taken []string
	for i, run := range runs {
		if _, created := written.UpsertedIDs[int64(i)]; created {
			holders[run.Group] = run.ID
		} else {
			delete(holders, run.Group)
			taken = append(taken, run.Group)
		}
	}
	if len(taken) == 0 {
		return nil
	}
	cursor, err := m.runs.Find(ctx, bson.M{"group": in(taken), "slot": true}, options.Find().SetProjection(ascending("_id")).SetBatchSize(batchSize))
	if err != nil {
		return err
	}
	var found []store.Candidate
	err = cursor.All(ctx, &found)
	for _, run := range found {
		holders[store.GroupOf(run.ID)] = run.ID
	}
	return err
}

// unclaimedDebounce matches the runs that later starts may still change. A claim or a cancel by a
// program of any format takes a run out.
func unclaimedDebounce() bson.D {
	return append(having("debounce.key"), bson.E{Key: "claims", Value: 0}, bson.E{Key: "state", Value: store.Pending})
}

func debounceIndex() driver.Index {
	return driver.Index{Name: "debounce", Keys: ascending("group", "debounce.key"), Partial: unclaimedDebounce(), Unique: true}
}

// InsertDebounced implements store.Merging.
func (m *Store) InsertDebounced(ctx context.Context, run *store.Run) (string, error) {
	if err := m.needDebounceIndex(ctx); err != nil {
		return "", err
	}
	filter := bson.M{"group": run.Group, "debounce.key": run.Debounce.Key, "claims": 0, "state": store.Pending}
	// An upsert begins with the fields of its filter, so only a stored run has a job.
	isNew := bson.M{"$eq": bson.A{bson.M{"$type": "$job"}, "missing"}}
	changes := bson.M{"input": bson.M{"$literal": run.Input}, "due": bson.M{"$min": bson.A{run.Due, "$debounce.until"}}}
	changes["queue"] = bson.M{"$cond": bson.A{"$turn", store.Later, "$queue"}} // It may have been woken already.
	update := bson.A{bson.M{"$replaceWith": bson.M{"$cond": bson.A{isNew, bson.M{"$literal": run}, bson.M{"$mergeObjects": bson.A{"$$ROOT", changes}}}}}}
	opts := options.FindOneAndUpdate().SetUpsert(true).SetReturnDocument(options.After).SetProjection(ascending("_id"))
	defer m.transactions.unblock(ctx)()
	for {
		var stored store.Candidate
		err := m.runs.FindOneAndUpdate(joined(ctx), filter, update, opts).Decode(&stored)
		if !mongo.IsDuplicateKeyError(err) || InTransaction(ctx) {
			return stored.ID, err
		}
	}
}

// needDebounceIndex builds the index if no node has yet. A build would wait for the caller's own
// transaction, so inside one it only looks.
func (m *Store) needDebounceIndex(ctx context.Context) error {
	name := debounceIndex().Name
	if m.index(name) != "" {
		return nil
	}
	var built error
	if !InTransaction(ctx) {
		built = ensureIndexes(driver.WithoutSession(ctx), m.runs, []driver.Index{debounceIndex()})
	}
	if _, err := m.findIndexes(driver.WithoutSession(ctx)); m.index(name) != "" || built != nil || err != nil {
		return errors.Join(built, err)
	}
	return fmt.Errorf("%s lacks the index %q, which a node builds when it starts if its user has the privilege createIndex", m.runs.Name(), name)
}
