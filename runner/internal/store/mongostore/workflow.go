package mongostore

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/runner/internal/store"
)

// SaveQuery implements store.Workflows.
func (m *Store) SaveQuery(ctx context.Context, h store.Hold, q store.Query) (bool, error) {
	field := "queries." + store.KeyOf(q.Name)
	notOvertaken := bson.D{{Key: field + ".seq", Value: notAbove(q.Seq)}}
	return m.writeRepeatable(ctx, write{hold: h, conditions: notOvertaken, update: bson.D{{Key: "$set", Value: bson.M{field: q}}}})
}

func notAbove[N int | int64](n N) bson.M { return bson.M{"$not": bson.M{"$gt": n}} }

func memos() bson.M { return bson.M{"$objectToArray": bson.M{"$ifNull": bson.A{"$steps", bson.M{}}}} }

// GetTicket implements store.Workflows.
func (m *Store) GetTicket(ctx context.Context, id, ticket string) (*store.Run, error) {
	is := func(field string) bson.M { return bson.M{"$eq": bson.A{field, bson.M{"$literal": ticket}}} }
	raws, err := aggregate[bson.Raw](ctx, m.runs, idIndex,
		bson.M{"$match": byID(id)},
		bson.M{"$set": bson.M{
			"steps": bson.M{"$arrayToObject": those(memos(), is("$$this.v.ticket"))},
			"inbox": those(orEmpty("inbox"), is("$$this.id")),
		}},
		bson.M{"$unset": bson.A{"input", "firstInput", "signalKeys", "progress", "history", "queries"}})
	if err != nil {
		return nil, err
	}
	if len(raws) == 0 {
		return nil, store.ErrNotFound
	}
	return decode[store.Run](raws[0], "run", id)
}

// Replace implements store.Workflows.
func (m *Store) Replace(ctx context.Context, h store.Hold, run *store.Run) (bool, error) {
	if !InTransaction(ctx) {
		defer m.transactions.unblock(ctx)()
		ctx = driver.WithoutSession(ctx)
	}
	return matched(m.runs.ReplaceOne(ctx, append(byID(h.ID), held(h)...), run))
}

// continuation gives the fields that a move to the next generation sets.
func continuation(next *store.Continuation) bson.M {
	if next == nil {
		return nil
	}
	fields := bson.M{"generation": next.Generation, "input": next.Input, "firstInput": next.FirstInput}
	if len(next.Steps) > 0 {
		fields["steps"] = next.Steps
	}
	return fields
}
