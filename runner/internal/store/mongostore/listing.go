package mongostore

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/runner/internal/store"
)

// outlineFields leaves out the parts of a run that can be large.
func outlineFields() bson.M {
	return bson.M{"input": 0, "output": 0, "steps": 0, "history": 0, "inbox": 0, "signalKeys": 0, "progress": 0}
}

func outline() *options.FindOptionsBuilder { return options.Find().SetProjection(outlineFields()) }

func newestFirst() bson.D { return bson.D{{Key: "createdAt", Value: -1}, {Key: "_id", Value: -1}} }

// ListRuns returns runs in outline.
func (m *Store) ListRuns(ctx context.Context, q store.RunQuery) ([]*store.Run, error) {
	filter, created := bson.M{}, bson.M{}
	if q.Job != "" {
		filter["job"] = q.Job
	}
	if q.Schedule != "" {
		filter["origin.schedule"] = q.Schedule
	}
	if len(q.States) > 0 {
		filter["state"] = in(q.States)
		if !slices.ContainsFunc(q.States, func(s string) bool { return s == store.Succeeded || s == store.Failed || s == store.Cancelled }) {
			// This says the same again, in terms of the index that holds only unfinished runs.
			var queues []store.Queue
			if slices.Contains(q.States, store.Running) {
				queues = append(queues, store.Held)
			}
			if slices.Contains(q.States, store.Pending) || slices.Contains(q.States, store.Waiting) {
				queues = append(queues, store.AnyNode, store.Leader)
			}
			filter["queue"] = in(queues)
		}
	}
	if !q.Since.IsZero() {
		created["$gte"] = q.Since
	}
	if !q.Until.IsZero() {
		created["$lt"] = q.Until
	}
	if q.AfterID != "" {
		created["$lte"] = q.AfterTime
		filter["$nor"] = bson.A{bson.M{"createdAt": q.AfterTime, "_id": bson.M{"$gte": q.AfterID}}}
	}
	if len(created) > 0 {
		filter["createdAt"] = created
	}
	return findReadable[store.Run](ctx, m.runs, filter, outline().SetSort(newestFirst()).SetLimit(int64(q.Limit)), "run")
}

// LastRuns implements store.Listing in one query, which reads only the runs that it returns.
func (m *Store) LastRuns(ctx context.Context, schedules []string, n int) ([]*store.Run, error) {
	return aggregateRuns(ctx, m.schedules, bson.A{
		bson.M{"$match": bson.M{"_id": in(schedules)}},
		bson.M{"$project": bson.M{"_id": 1}},
		bson.M{"$lookup": bson.M{
			"from": m.runs.Name(), "localField": "_id", "foreignField": "origin.schedule", "as": "run",
			"pipeline": bson.A{bson.M{"$sort": newestFirst()}, bson.M{"$limit": n}, bson.M{"$project": outlineFields()}},
		}},
		bson.M{"$unwind": "$run"},
		bson.M{"$replaceWith": "$run"},
	})
}

// aggregateRuns returns the runs that a pipeline gives, and fails if one is unreadable.
func aggregateRuns(ctx context.Context, coll *mongo.Collection, pipeline bson.A) ([]*store.Run, error) {
	ctx = detach(ctx)
	cursor, err := coll.Aggregate(ctx, pipeline, options.Aggregate().SetBatchSize(10_000))
	if err != nil {
		return nil, err
	}
	var raws []bson.Raw
	err = cursor.All(ctx, &raws)
	runs := make([]*store.Run, len(raws))
	for i := 0; i < len(raws) && err == nil; i++ {
		id, _ := raws[i].Lookup("_id").StringValueOK()
		runs[i], err = decode[store.Run](raws[i], "run", id)
	}
	return runs, err
}

// Outlines returns those of the runs that exist, in outline.
func (m *Store) Outlines(ctx context.Context, ids []string) ([]*store.Run, error) {
	return findReadable[store.Run](ctx, m.runs, bson.M{"_id": in(ids)}, outline(), "run")
}

// SlotHolders returns the unfinished run of each of the schedules that has one, in outline.
func (m *Store) SlotHolders(ctx context.Context, schedules []string) ([]*store.Run, error) {
	return findReadable[store.Run](ctx, m.runs, bson.M{"group": in(schedules), "slot": true}, outline(), "run")
}

// UnfinishedRuns implements store.ScheduledRuns. It names the queue so that the server can choose
// between the index of the schedules' runs and that of all unfinished ones.
func (m *Store) UnfinishedRuns(ctx context.Context, schedules []string) ([]*store.Run, error) {
	filter := bson.M{"origin.schedule": in(schedules), "queue": bson.M{"$exists": true}, "endedAt": bson.M{"$exists": false}}
	return findReadable[store.Run](ctx, m.runs, filter, outline(), "run")
}
