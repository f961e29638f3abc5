package mongostore

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/runner/internal/store"
)

// GetRest implements store.Runs.
func (m *Store) GetRest(ctx context.Context, id string, known store.Known) (*store.Run, error) {
	raws, err := m.rests(ctx, bson.M{"_id": id, "group": store.GroupOf(id)}, map[string]store.Known{id: known})
	if err != nil {
		return nil, err
	}
	if len(raws) == 0 {
		return nil, store.ErrNotFound
	}
	return decode[store.Run](raws[0], "run", id)
}

// rests reads runs without what is known of each. The conditions are those of store.Known.
func (m *Store) rests(ctx context.Context, filter bson.M, known map[string]store.Known) ([]bson.Raw, error) {
	var ids []string
	var knowns []bson.M
	for id, k := range known {
		ids, knowns = append(ids, id), append(knowns, bson.M{"claims": k.Claims, "version": k.Version})
	}
	ofThisRun := bson.M{"$arrayElemAt": bson.A{knowns, bson.M{"$indexOfArray": bson.A{bson.M{"$literal": ids}, "$_id"}}}}
	lacksMemo := bson.M{"$or": bson.A{
		bson.M{"$gte": bson.A{"$$this.v.claims", "$known.claims"}},
		bson.M{"$gt": bson.A{"$$this.v.version", "$known.version"}},
		bson.M{"$not": bson.M{"$or": bson.A{"$$this.v.claims", "$$this.v.version"}}},
	}}
	lacksSignal := bson.M{"$or": bson.A{bson.M{"$gt": bson.A{"$$this.version", "$known.version"}}, bson.M{"$not": "$$this.version"}}}
	return aggregate[bson.Raw](ctx, m.runs, idIndex,
		bson.M{"$match": filter},
		bson.M{"$set": bson.M{"known": ofThisRun}},
		bson.M{"$set": bson.M{
			"steps": bson.M{"$arrayToObject": those(memos(), lacksMemo)},
			"inbox": those(unread(), lacksSignal),
			"whole": bson.M{"steps": bson.M{"$size": memos()}, "signals": bson.M{"$size": unread()}},
		}},
		bson.M{"$unset": bson.A{"known", "history", "signalKeys"}})
}

// withoutGaps leaves the places of signals that were taken out of the inbox.
func withoutGaps(run *store.Run, err error) (*store.Run, error) {
	if run != nil {
		run.Inbox = slices.DeleteFunc(run.Inbox, func(s store.Signal) bool { return s.ID == "" })
	}
	return run, err
}
