package mongostore

import (
	"context"
	"errors"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/runner/internal/store"
)

func runIndexes() []index {
	return []index{
		{"due", ascending("queue", "job", "due"), having("queue")},
		{"no_overlap", ascending("group", "slot"), having("slot").SetUnique(true)},
		expiryIndex(),
		{"by_time", ascending("createdAt", "_id"), options.Index()},
		{"by_job", ascending("job", "createdAt", "_id"), options.Index()},
		{"by_schedule", ascending("origin.schedule", "createdAt", "_id"), having("origin.schedule")},
		{"failed", ascending("state", "createdAt", "_id"), options.Index().SetPartialFilterExpression(bson.M{"state": store.Failed})},
	}
}

// byID carries the shard key, so that a sharded cluster asks one shard.
func byID(id string) bson.D {
	return bson.D{{Key: "_id", Value: id}, {Key: "group", Value: store.GroupOf(id)}}
}

// idIndex is the hint for every query that knows its ids. It spares the server a trial of the other
// indexes that the conditions mention.
const idIndex = "_id_"

// Get implements Runs.
func (m *Store) Get(ctx context.Context, id string) (*store.Run, error) {
	return findOne[store.Run](ctx, m.runs, byID(id), "run", id)
}

// Insert implements Runs.
func (m *Store) Insert(ctx context.Context, runs []*store.Run) ([]store.Inserted, error) {
	if len(runs) != 1 {
		return m.insert(detach(ctx), runs)
	}
	result, err := m.inserts.do(ctx, runs[0])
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

// SaveStep implements Runs.
func (m *Store) SaveStep(ctx context.Context, h store.Hold, w store.StepWrite) (bool, error) {
	field := "steps." + w.Key
	var filter bson.D
	if !w.Step.Ended() {
		filter = append(filter, bson.E{Key: field + ".endedAt", Value: bson.M{"$exists": false}})
	}
	if w.Version != nil {
		repeated := bson.M{field + ".endedAt": w.Step.EndedAt}
		filter = append(filter, bson.E{Key: "$or", Value: bson.A{bson.M{"version": *w.Version}, repeated}})
	}
	update := bson.D{{Key: "$set", Value: bson.D{{Key: field, Value: w.Step}}}}
	if w.Consume != "" {
		update = append(update, bson.E{Key: "$pull", Value: bson.M{"inbox": bson.M{"id": w.Consume}}})
	}
	return m.writeRepeatable(ctx, h, filter, update)
}

// SaveProgress implements Runs.
func (m *Store) SaveProgress(ctx context.Context, h store.Hold, p store.Progress) (bool, error) {
	filter := bson.D{{Key: "progress.seq", Value: bson.M{"$not": bson.M{"$gt": p.Seq}}}}
	return m.writeRepeatable(ctx, h, filter, bson.D{{Key: "$set", Value: bson.M{"progress": p}}})
}

// Move implements Runs.
func (m *Store) Move(ctx context.Context, move store.Move) (bool, error) {
	var filter bson.D
	if move.Version != nil {
		filter = append(filter, bson.E{Key: "version", Value: *move.Version})
	}
	status, err := bson.Marshal(move.To)
	if err != nil {
		return false, err
	}
	var unset bson.D
	drop := func(field string) { unset = append(unset, bson.E{Key: field, Value: ""}) }
	fields := []string{"queue", "due", "slot"}
	update := bson.D{{Key: "$set", Value: bson.Raw(status)}}
	if move.Reopen {
		fields = append(fields, "failures", "startedAt", "failure", "endedAt", "expiresAt", "cancel")
		for _, key := range move.Forget {
			drop("steps." + key)
		}
		// A write that is still on its way from before the run ended must not fit it again.
		update = append(update, bson.E{Key: "$inc", Value: bson.M{"claims": 1}})
	}
	for _, field := range fields {
		if bson.Raw(status).Lookup(field).IsZero() {
			drop(field)
		}
	}
	if len(unset) > 0 {
		update = append(update, bson.E{Key: "$unset", Value: unset})
	}
	if move.Attempt != nil {
		last := bson.D{{Key: "$each", Value: []*store.Attempt{move.Attempt}}, {Key: "$slice", Value: -store.MaxHistory}}
		update = append(update, bson.E{Key: "$push", Value: bson.D{{Key: "history", Value: last}}})
	}
	if move.From.State == store.Running {
		if sure, err := m.writeShared(ctx, move.From, filter, update); !refusedOne(err) {
			return sure, err
		}
	}
	moved, err := m.writeAlone(ctx, move.From, filter, update)
	if mongo.IsDuplicateKeyError(err) {
		err = store.ErrOverlap
	}
	return moved, err
}

// Post implements Runs.
func (m *Store) Post(ctx context.Context, id string, msg store.Message) (bool, error) {
	filter := append(byID(id), bson.E{Key: "v", Value: store.Format}, bson.E{Key: "endedAt", Value: bson.M{"$exists": false}})
	require := func(field string, condition bson.M) { filter = append(filter, bson.E{Key: field, Value: condition}) }
	hasRoom := bson.M{"$lt": bson.A{bson.M{"$bsonSize": "$$ROOT"}, store.MaxPostedBytes}}
	set := bson.M{"version": bson.M{"$add": bson.A{"$version", 1}}}
	wakes := []string{store.Waiting}
	switch {
	case msg.Cancel:
		set["cancel"] = true
		wakes = append(wakes, store.Pending)
	case msg.Signal != nil:
		set["inbox"] = appended("inbox", msg.Signal)
		require("$expr", bson.M{"$and": bson.A{hasRoom, bson.M{"$lt": bson.A{bson.M{"$size": orEmpty("inbox")}, store.MaxInbox}}}})
		if msg.SignalKey != "" {
			set["signalKeys"] = appended("signalKeys", msg.SignalKey)
			require("signalKeys", bson.M{"$ne": msg.SignalKey})
		}
	default:
		set["steps."+msg.ResultKey] = bson.M{"$literal": msg.Result}
		require("steps."+msg.ResultKey, bson.M{"$exists": false})
		if msg.Result.Output != "" {
			require("$expr", hasRoom)
		}
	}
	set["due"] = bson.M{"$cond": bson.A{bson.M{"$in": bson.A{"$state", wakes}}, bson.M{"$min": bson.A{"$due", msg.At}}, "$due"}}
	return matched(m.runs.UpdateOne(detach(ctx), filter, bson.A{bson.M{"$set": set}}, options.UpdateOne().SetHint(idIndex)))
}

func orEmpty(field string) bson.M { return bson.M{"$ifNull": bson.A{"$" + field, bson.A{}}} }

// appended is an array field with one more value, which stays data even if it begins with "$".
func appended[T any](field string, value T) bson.M {
	return bson.M{"$concatArrays": bson.A{orEmpty(field), bson.M{"$literal": []T{value}}}}
}
