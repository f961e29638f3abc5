package mongostore

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/runner/internal/store"
)

// Claim implements store.Queues.
func (m *Store) Claim(ctx context.Context, c store.Claim) ([]*store.Run, error) {
	filter := bson.M{"queue": in(c.Queues), "due": bson.M{"$lte": c.Lease.ClaimedAt}, "v": readable()}
	set := bson.M{"claim": c.Lease.Claim, "due": c.Until}
	update := bson.M{"$set": set}
	if c.Queues[0] != store.Held {
		set["queue"], set["state"] = store.Held, store.Running
		set["node"], set["term"], set["claimedAt"] = c.Lease.Node, c.Lease.Term, c.Lease.ClaimedAt
		update["$inc"] = bson.M{"claims": 1}
	}
	refused, err := updateEach(ctx, m, c.IDs, filter, update)
	if err != nil {
		return nil, err
	}
	runs, err := m.readClaimed(ctx, c)
	unreadable, other := store.PassedOver(err)
	if other != nil || len(unreadable)+len(refused.IDs) == 0 {
		return runs, other
	}
	return runs, store.PassedOverError{Err: cmp.Or(refused.Err, err), IDs: append(refused.IDs, unreadable...)}
}

func (m *Store) readClaimed(ctx context.Context, c store.Claim) ([]*store.Run, error) {
	var whole, rest []string
	for _, id := range c.IDs {
		if _, known := c.Known[id]; known {
			rest = append(rest, id)
		} else {
			whole = append(whole, id)
		}
	}
	var raws, rests []bson.Raw
	var err error
	if len(whole) > 0 {
		raws, err = findAll[bson.Raw](ctx, m.runs, bson.M{"_id": in(whole), "claim": c.Lease.Claim},
			options.Find().SetHint(idIndex).SetProjection(bson.M{"history": 0, "signalKeys": 0}))
	}
	if len(rest) > 0 && err == nil {
		rests, err = m.rests(ctx, bson.M{"_id": in(rest), "claim": c.Lease.Claim}, c.Known)
	}
	if err != nil {
		return nil, err
	}
	runs, err := decodeReadable[store.Run](append(raws, rests...), "run")
	for _, run := range runs {
		_, _ = withoutGaps(run, nil)
	}
	return runs, err
}

// updateEach makes a repeatable update to those of the runs that meet the conditions. One that the
// server refuses to write stops an updateMany, so then each gets a statement of its own.
func updateEach[U bson.M | bson.A](ctx context.Context, m *Store, ids []string, conditions bson.M, update U) (refused store.PassedOverError, err error) {
	filter := maps.Clone(conditions)
	filter["_id"] = in(ids)
	err = m.transactions.batch(ctx, len(ids), func(ctx context.Context) error {
		_, err := m.runs.UpdateMany(ctx, filter, update, options.UpdateMany().SetHint(idIndex))
		return err
	})
	if exception, ok := errors.AsType[mongo.WriteException](err); !ok || len(exception.WriteErrors) == 0 || driver.Transient(err) {
		return refused, err
	}
	models := make([]mongo.WriteModel, len(ids))
	for i, id := range ids {
		filter := maps.Clone(conditions)
		filter["_id"] = id
		models[i] = mongo.NewUpdateManyModel().SetFilter(filter).SetUpdate(update).SetHint(idIndex)
	}
	_, err = m.runs.BulkWrite(driver.WithoutSession(ctx), models, options.BulkWrite().SetOrdered(false))
	bulk, ok := errors.AsType[mongo.BulkWriteException](err)
	if !ok || bulk.WriteConcernError != nil || driver.Transient(err) {
		return refused, err
	}
	for _, refusal := range bulk.WriteErrors {
		refused = store.PassedOverError{Err: refusal.WriteError, IDs: append(refused.IDs, ids[refusal.Index])}
	}
	return refused, nil
}

// Renew implements store.Queues.
func (m *Store) Renew(ctx context.Context, holds []store.Hold, until time.Time) ([]*store.Standing, error) {
	ids, claims := make([]string, len(holds)), make([]string, len(holds))
	for i, h := range holds {
		ids[i], claims[i] = h.ID, h.Claim
	}
	_, err := updateEach(ctx, m, ids, bson.M{"claim": in(claims), "queue": store.Held}, bson.M{"$max": bson.M{"due": until}})
	if err != nil {
		return nil, err
	}
	return m.Standings(ctx, ids)
}

// Standings implements store.Queues.
func (m *Store) Standings(ctx context.Context, ids []string) ([]*store.Standing, error) {
	standings, err := findReadable[store.Standing](ctx, m.runs, bson.M{"_id": in(ids)},
		options.Find().SetProjection(ascending("v", "claim", "claims", "queue", "due", "version")), "run")
	_, err = store.PassedOver(err)
	return standings, err
}
