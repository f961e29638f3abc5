package mongostore

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/runner/internal/store"
)

// search need not wait for a majority, because a claim checks everything again. So it passes over the
// runs of a claim that is still being replicated.
func (m *Store) search(ctx context.Context, s store.Search, filter bson.M, opts *options.FindOptionsBuilder) ([]store.Candidate, error) {
	return findAll[store.Candidate](ctx, m.latestRuns, claimable(filter, s.By, s.Except), opts.SetLimit(int64(s.Limit)).SetProjection(candidateFields()))
}

// claimable narrows a filter to the runs that this code can claim by a time.
func claimable(filter bson.M, by time.Time, except []string) bson.M {
	id := bson.M{"$type": "string"}
	if len(except) > 0 {
		id["$nin"] = except
	}
	filter["_id"], filter["v"], filter["due"] = id, readable(), bson.M{"$lte": by}
	return filter
}

func candidateFields() bson.D {
	return append(ascending("job", "queue", "due", "turn"), bson.E{Key: "size", Value: bson.M{"$bsonSize": "$$ROOT"}})
}

// Candidates implements store.Queues.
func (m *Store) Candidates(ctx context.Context, s store.Search) ([]store.Candidate, error) {
	return m.search(ctx, s, bson.M{"queue": in(s.Queues), "job": in(s.Jobs)}, options.Find().SetHint(m.index("due")).SetSort(ascending("due")))
}

// FirstDue implements store.Queues. The server reads one key of the index for each job that it finds.
func (m *Store) FirstDue(ctx context.Context, queue store.Queue, jobs []string) (map[string]time.Time, error) {
	firsts, err := aggregate[struct {
		Job string        `bson:"_id"`
		Due bson.RawValue `bson:"due"`
	}](ctx, m.runs, m.index("due"),
		bson.M{"$match": bson.M{"queue": queue, "job": in(jobs)}},
		bson.M{"$sort": ascending("queue", "job", "due")},
		bson.M{"$group": bson.M{"_id": "$job", "due": bson.M{"$first": "$due"}}})
	due := make(map[string]time.Time, len(firsts))
	for _, first := range firsts {
		due[first.Job], _ = first.Due.TimeOK() // A damaged run counts as due, and hides no other.
	}
	return due, err
}

// Lapsing implements store.Queues.
func (m *Store) Lapsing(ctx context.Context, s store.Search) ([]store.Candidate, error) {
	ours := bson.A{bson.M{"job": in(s.Jobs)}, bson.M{"cancel": true}, bson.M{"endedAt": bson.M{"$exists": true}}}
	// In $nor twice, the jobs stay out of the index's bounds, which then cost the same for any number.
	filter := bson.M{"queue": store.Held, "$nor": bson.A{bson.M{"$nor": ours}}}
	return m.search(ctx, s, filter, options.Find().SetHint(m.index("due")))
}

// Abandoned implements store.Queues. It finds none until its indexes are built.
func (m *Store) Abandoned(ctx context.Context, s store.Search) (runs []store.Candidate, _ error) {
	unattended := bson.A{bson.M{"job": bson.M{"$nin": append([]string{}, s.Jobs...)}}, bson.M{"turn": bson.M{"$exists": true}}}
	for name, filter := range map[string]bson.M{
		"cancelling": {"cancel": true},
		"unwinding":  {"failure": bson.M{"$exists": true}, "cancel": bson.M{"$ne": true}},
	} {
		if m.index(name) == "" {
			continue
		}
		filter["queue"], filter["$or"] = in(s.Queues), unattended
		found, err := m.search(ctx, s, filter, options.Find().SetHint(m.index(name)))
		if err != nil {
			return nil, err
		}
		runs = append(runs, found...)
	}
	return runs, nil
}

// Unrelayed implements store.Queues. Without its index it must scan, so it does only if asked to.
func (m *Store) Unrelayed(ctx context.Context, limit int, scan bool) ([]string, error) {
	opts := options.Find().SetLimit(int64(limit)).SetProjection(ascending("_id"))
	if index := m.index("relay"); index != "" {
		opts.SetHint(index)
	} else if !scan {
		return nil, nil
	}
	runs, err := findAll[store.Candidate](ctx, m.runs, bson.M{"relay": true, "endedAt": bson.M{"$gt": time.Time{}}, "v": readable()}, opts)
	ids := make([]string, len(runs))
	for i, run := range runs {
		ids[i] = run.ID
	}
	return ids, err
}
