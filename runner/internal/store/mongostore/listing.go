package mongostore

import (
	"cmp"
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/runner/internal/store"
)

// outlineFields leaves out the parts of a run that can be large.
func outlineFields() bson.M {
	return bson.M{"input": 0, "output": 0, "steps": 0, "history": 0, "inbox": 0, "signalKeys": 0, "progress": 0, "firstInput": 0, "queries": 0}
}

func outline() *options.FindOptionsBuilder { return options.Find().SetProjection(outlineFields()) }

// ListRuns implements store.Listing.
func (m *Store) ListRuns(ctx context.Context, q store.RunQuery) ([]*store.Run, error) {
	var raws []bson.Raw
	for _, part := range partsOf(q) {
		page, err := distinctPage(part, func(q store.RunQuery) ([]bson.Raw, error) { return m.page(ctx, q) })
		if err != nil {
			return nil, err
		}
		raws = append(raws, page...)
	}
	return firstOf(q, raws)
}

// firstOf makes the query's page out of those of its parts. A run that changed its state meanwhile can be in two.
func firstOf(q store.RunQuery, raws []bson.Raw) ([]*store.Run, error) {
	compare := func(a, b bson.Raw) int { return q.Compare(placeOf(a), placeOf(b)) }
	slices.SortFunc(raws, compare)
	raws = slices.CompactFunc(raws, func(a, b bson.Raw) bool { return compare(a, b) == 0 })
	return decodeReadable[store.Run](raws[:min(len(raws), q.Limit)], "run")
}

// placeOf gives as much of a run, readable or not, as its order depends on.
func placeOf(raw bson.Raw) *store.Run {
	var run store.Run
	run.ID, _ = raw.Lookup("_id").StringValueOK()
	run.CreatedAt, _ = raw.Lookup("createdAt").TimeOK()
	return &run
}

func (m *Store) page(ctx context.Context, q store.RunQuery) ([]bson.Raw, error) {
	return hinted(m.hintFor(q), func(hint string) ([]bson.Raw, error) {
		opts := outline().SetSort(orderOf(q)).SetLimit(int64(q.Limit))
		if hint != "" {
			opts.SetHint(hint)
		}
		return findAll[bson.Raw](ctx, m.runs, filterOf(q), opts)
	})
}

// LastRuns implements store.Listing in one query, which reads only the runs that it returns.
func (m *Store) LastRuns(ctx context.Context, schedules []string, n int) ([]*store.Run, error) {
	raws, err := aggregate[bson.Raw](ctx, m.schedules, idIndex,
		bson.M{"$match": bson.M{"_id": in(schedules)}},
		bson.M{"$project": bson.M{"_id": 1}},
		bson.M{"$lookup": bson.M{
			"from": m.runs.Name(), "localField": "_id", "foreignField": "origin.schedule", "as": "run",
			"pipeline": bson.A{bson.M{"$sort": orderOf(store.RunQuery{})}, bson.M{"$limit": n}, bson.M{"$project": outlineFields()}},
		}},
		bson.M{"$unwind": "$run"},
		bson.M{"$replaceWith": "$run"})
	if err != nil {
		return nil, err
	}
	return decodeReadable[store.Run](raws, "run")
}

// CountRuns implements store.Listing. States between which runs move are counted in one query, since
// two would not show which runs both had counted.
func (m *Store) CountRuns(ctx context.Context, q store.RunQuery) ([]store.RunCount, error) {
	parts := []store.RunQuery{q}
	if !moving(q) {
		parts = partsOf(q)
	}
	var counts []store.RunCount
	for _, part := range parts {
		pipeline := []bson.M{{"$match": filterOf(part)}}
		if only(part, store.Running) { // The scan meets a run again after its renewal.
			pipeline = append(pipeline, bson.M{"$group": bson.M{"_id": "$_id", "job": bson.M{"$first": "$job"}, "state": bson.M{"$first": "$state"}}})
		}
		pipeline = append(pipeline,
			bson.M{"$group": bson.M{"_id": bson.M{"job": "$job", "state": "$state"}, "runs": bson.M{"$sum": 1}}},
			bson.M{"$project": bson.M{"_id": 0, "job": "$_id.job", "state": "$_id.state", "runs": 1}})
		more, err := hinted(m.hintFor(part), func(hint string) ([]store.RunCount, error) {
			return aggregate[store.RunCount](ctx, m.runs, hint, pipeline...)
		})
		if err != nil {
			return nil, err
		}
		counts = append(counts, more...)
	}
	slices.SortFunc(counts, func(a, b store.RunCount) int { return cmp.Or(cmp.Compare(a.Job, b.Job), cmp.Compare(a.State, b.State)) })
	return counts, nil
}

// RecentFailures returns up to n runs that have failed since a time, in outline, the last to end first.
func (m *Store) RecentFailures(ctx context.Context, since time.Time, n int) ([]*store.Run, error) {
	filter := bson.M{"state": store.Failed, "endedAt": bson.M{"$gte": store.Ceil(since)}, "failure.code": bson.M{"$exists": true}}
	return findReadable[store.Run](ctx, m.runs, filter, outline().SetSort(bson.M{"endedAt": -1}).SetLimit(int64(n)), "run")
}

// Backlogs implements store.Listing. It walks the index of due runs from job to job, and reads
// no document. Each query stops after store.MaxBacklog due runs, so one is enough unless there are more.
func (m *Store) Backlogs(ctx context.Context, by time.Time) (all []store.Backlog, _ error) {
	for jobs := (bson.M{"$gte": ""}); ; {
		found, err := aggregate[store.Backlog](ctx, m.runs, m.index("due"),
			bson.M{"$match": bson.M{"queue": in(store.UnclaimedQueues()), "job": jobs, "due": bson.M{"$lte": by}}},
			bson.M{"$sort": ascending("job", "due")},
			bson.M{"$limit": store.MaxBacklog},
			bson.M{"$group": bson.M{"_id": "$job", "runs": bson.M{"$sum": 1}, "since": bson.M{"$min": "$due"}}},
			bson.M{"$sort": ascending("_id")})
		var counted int
		for _, backlog := range found {
			counted += backlog.Runs
		}
		if counted < store.MaxBacklog {
			return append(all, found...), err
		}
		if last := len(found) - 1; last == 0 {
			all, jobs = append(all, found[0]), bson.M{"$gt": found[0].Job}
		} else { // The last job has not had a whole count.
			all, jobs = append(all, found[:last]...), bson.M{"$gte": found[last].Job}
		}
	}
}

// Outlines implements store.ScheduledRuns.
func (m *Store) Outlines(ctx context.Context, ids []string) ([]*store.Run, error) {
	return findReadable[store.Run](ctx, m.runs, bson.M{"_id": in(ids)}, outline(), "run")
}

// SlotHolders implements store.ScheduledRuns.
func (m *Store) SlotHolders(ctx context.Context, schedules []string) ([]*store.Run, error) {
	return findReadable[store.Run](ctx, m.runs, bson.M{"group": in(schedules), "slot": true}, outline(), "run")
}

// UnfinishedRuns implements store.ScheduledRuns. The server can choose between the index of the
// schedules' runs and that of all unfinished ones.
func (m *Store) UnfinishedRuns(ctx context.Context, schedules []string) ([]*store.Run, error) {
	filter := unfinished(bson.M{"origin.schedule": in(schedules), "endedAt": bson.M{"$exists": false}})
	return findReadable[store.Run](ctx, m.runs, filter, outline(), "run")
}
