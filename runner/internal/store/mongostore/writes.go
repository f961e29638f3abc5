package mongostore

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/runner/internal/store"
)

// A write changes one run if it is as held, and meets any further conditions.
type write struct {
	hold       store.Hold
	conditions bson.D
	// The update is encoded only when it is sent, and once for all the moves that are alike.
	update      bson.D
	move        *store.Move
	arrayFilter bson.M
}

func (w write) document() bson.D {
	if w.move != nil {
		return updateOf(*w.move)
	}
	return w.update
}

// like reports whether two moves differ only in their run.
func like(a, b store.Move) bool {
	a.From.ID = b.From.ID
	return reflect.DeepEqual(a, b)
}

func held(h store.Hold) bson.D {
	return bson.D{{Key: "claim", Value: h.Claim}, {Key: "claims", Value: h.Claims}, {Key: "state", Value: h.State}}
}

// writeAlone says exactly whether the conditions held.
func (m *Store) writeAlone(ctx context.Context, w write) (bool, error) {
	opts := options.UpdateOne().SetHint(idIndex)
	if w.arrayFilter != nil {
		opts.SetArrayFilters([]any{w.arrayFilter})
	}
	defer m.transactions.unblock(ctx)()
	return matched(m.runs.UpdateOne(detach(ctx), slices.Concat(byID(w.hold.ID), held(w.hold), w.conditions), w.document(), opts))
}

func matched(result *mongo.UpdateResult, err error) (bool, error) {
	return err == nil && result.MatchedCount > 0, err
}

// writeRepeatable sends the write with those of other callers. The server counts matches only for
// the whole batch, so a write of a doubtful one is sent again on its own.
func (m *Store) writeRepeatable(ctx context.Context, w write, update bson.D) (bool, error) {
	w.update = update
	if sure, err := m.updates.do(ctx, w); sure || err != nil && !refusedOne(err) {
		return sure, err
	}
	return m.writeAlone(ctx, w)
}

// refusedOne reports whether a batch's error may concern only some of its writes.
func refusedOne(err error) bool {
	_, some := errors.AsType[mongo.BulkWriteException](err)
	return some
}

// writeTogether reports true for all the writes if all were surely applied, and otherwise false.
func (m *Store) writeTogether(ctx context.Context, writes []write) ([]bool, error) {
	models := m.statements(writes)
	var result *mongo.BulkWriteResult
	err := m.transactions.batch(ctx, len(writes), func(ctx context.Context) (err error) {
		result, err = m.runs.BulkWrite(ctx, models, options.BulkWrite().SetOrdered(false))
		return err
	})
	if err != nil {
		return nil, err
	}
	return slices.Repeat([]bool{result.MatchedCount == int64(len(writes))}, len(writes)), nil
}

// statements makes one statement of writes that differ only in their run, as the ends of short runs
// from one claim do. Every statement is an updateMany, for which the server keeps no record against
// retries: the runner repeats these writes itself.
//
// On a sharded cluster each write keeps its own statement. One that spans shards can match a run
// on both sides of a chunk's migration, and the second match would pass for that of a refused write.
func (m *Store) statements(writes []write) []mongo.WriteModel {
	type statement struct {
		write
		ids []string
	}
	type likeness struct {
		claim, output string
		due, endedAt  int64
	}
	var statements []*statement
	latest := map[likeness]*statement{}
	for _, w := range writes {
		s := &statement{w, []string{w.hold.ID}}
		if w.move != nil && !m.sharded {
			key := likeness{w.hold.Claim, w.move.To.Output, w.move.To.Due.UnixMilli(), w.move.To.EndedAt.UnixMilli()}
			if other := latest[key]; other != nil && like(*other.move, *w.move) {
				other.ids = append(other.ids, w.hold.ID)
				continue
			}
			latest[key] = s
		}
		statements = append(statements, s)
	}
	models := make([]mongo.WriteModel, len(statements))
	for i, s := range statements {
		runs := byID(s.hold.ID)
		if len(s.ids) > 1 {
			runs = bson.D{{Key: "_id", Value: in(s.ids)}}
		}
		model := mongo.NewUpdateManyModel().SetFilter(slices.Concat(runs, held(s.hold), s.conditions)).SetUpdate(s.document()).SetHint(idIndex)
		if s.arrayFilter != nil {
			model.SetArrayFilters([]any{s.arrayFilter})
		}
		models[i] = model
	}
	return models
}
