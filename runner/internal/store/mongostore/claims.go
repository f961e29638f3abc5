package mongostore

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/runner/internal/store"
)

// Candidates lists the runs of the jobs that are due in the queues by a time, earliest first.
func (m *Store) Candidates(ctx context.Context, queues []store.Queue, jobs []string, by time.Time, limit int) ([]store.Candidate, error) {
	filter := bson.M{"queue": in(queues), "job": in(jobs), "due": bson.M{"$lte": by}, "v": store.Format, "_id": bson.M{"$type": "string"}}
	return findAll[store.Candidate](ctx, m.runs, filter, options.Find().SetHint("due").
		SetSort(ascending("due")).SetLimit(int64(limit)).SetProjection(ascending("job", "due")))
}

// Claim takes those of the runs that are still due, and returns them. From the Held queue it takes
// over a lapsed attempt in order to settle it, and leaves the record of who made that attempt.
func (m *Store) Claim(ctx context.Context, c store.Claim) ([]*store.Run, error) {
	filter := bson.M{"_id": in(c.IDs), "queue": in(c.Queues), "due": bson.M{"$lte": c.Lease.ClaimedAt}}
	set := bson.M{"claim": c.Lease.Claim, "due": c.Until}
	update := bson.M{"$set": set}
	if c.Queues[0] != store.Held {
		set["queue"], set["state"] = store.Held, store.Running
		set["node"], set["term"], set["claimedAt"] = c.Lease.Node, c.Lease.Term, c.Lease.ClaimedAt
		update["$inc"] = bson.M{"claims": 1}
	}
	if _, err := m.runs.UpdateMany(ctx, filter, update, options.UpdateMany().SetHint(idIndex)); err != nil {
		return nil, err
	}
	return findReadable[store.Run](ctx, m.runs, bson.M{"_id": in(c.IDs), "claim": c.Lease.Claim},
		options.Find().SetProjection(bson.M{"history": 0}), "run")
}

// Renew moves the leases forward to until. Only what it reads back confirms a renewal.
func (m *Store) Renew(ctx context.Context, holds []store.Hold, until time.Time) ([]*store.Standing, error) {
	ids, claims := make([]string, len(holds)), make([]string, len(holds))
	for i, h := range holds {
		ids[i], claims[i] = h.ID, h.Claim
	}
	filter := bson.M{"_id": in(ids), "claim": in(claims), "queue": store.Held}
	_, err := m.runs.UpdateMany(ctx, filter, bson.M{"$max": bson.M{"due": until}}, options.UpdateMany().SetHint(idIndex))
	if err != nil {
		return nil, err
	}
	return m.Standings(ctx, ids)
}

// Standings reads how those of the runs stand that exist and can be read.
func (m *Store) Standings(ctx context.Context, ids []string) ([]*store.Standing, error) {
	standings, err := findReadable[store.Standing](ctx, m.runs, bson.M{"_id": in(ids)},
		options.Find().SetProjection(ascending("v", "claim", "claims", "queue", "due", "version")), "run")
	_, err = store.PassedOver(err)
	return standings, err
}
