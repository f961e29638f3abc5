package mongostore

import (
	"context"
	"errors"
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
	update     bson.Raw
}

func held(h store.Hold) bson.D {
	return bson.D{{Key: "claim", Value: h.Claim}, {Key: "claims", Value: h.Claims}, {Key: "state", Value: h.State}}
}

// writeAlone says exactly whether the conditions held.
func (m *Store) writeAlone(ctx context.Context, h store.Hold, conditions, update bson.D) (bool, error) {
	filter := slices.Concat(byID(h.ID), held(h), conditions)
	return matched(m.runs.UpdateOne(detach(ctx), filter, update, options.UpdateOne().SetHint(idIndex)))
}

func matched(result *mongo.UpdateResult, err error) (bool, error) {
	return err == nil && result.MatchedCount > 0, err
}

// writeShared sends the write with those of other callers. The server counts matches only for the
// whole, so true means "surely applied", and false may be another's fault.
func (m *Store) writeShared(ctx context.Context, h store.Hold, conditions, update bson.D) (bool, error) {
	raw, err := bson.Marshal(update)
	if err != nil {
		return false, err
	}
	return m.updates.do(ctx, write{hold: h, conditions: conditions, update: raw})
}

// writeRepeatable settles a doubtful batch by sending the write again on its own.
func (m *Store) writeRepeatable(ctx context.Context, h store.Hold, conditions, update bson.D) (bool, error) {
	if sure, err := m.writeShared(ctx, h, conditions, update); sure || err != nil && !refusedOne(err) {
		return sure, err
	}
	return m.writeAlone(ctx, h, conditions, update)
}

// refusedOne reports whether a batch's error may concern only some of its writes.
func refusedOne(err error) bool {
	_, some := errors.AsType[mongo.BulkWriteException](err)
	return some
}

// writeTogether makes one statement of writes that differ only in their run, as the ends of short
// runs from one claim do. Every statement is an updateMany, for which the server keeps no record
// against retries: the runner repeats these writes itself.
//
// On a sharded cluster each write keeps its own statement. One that spans shards can match a run
// on both sides of a chunk's migration, and the second match would pass for that of a refused write.
func (m *Store) writeTogether(ctx context.Context, writes []write) ([]bool, error) {
	type statement struct {
		write
		ids []string
	}
	type likeness struct {
		hold   store.Hold
		update string
	}
	var statements []*statement
	alike := map[likeness]*statement{}
	for _, w := range writes {
		s := &statement{write: w, ids: []string{w.hold.ID}}
		if len(w.conditions) == 0 && !m.sharded {
			key := likeness{w.hold, string(w.update)}
			key.hold.ID = ""
			if first := alike[key]; first != nil {
				first.ids = append(first.ids, w.hold.ID)
				continue
			}
			alike[key] = s
		}
		statements = append(statements, s)
	}
	models := make([]mongo.WriteModel, len(statements))
	for i, s := range statements {
		runs := byID(s.hold.ID)
		if len(s.ids) > 1 {
			runs = bson.D{{Key: "_id", Value: in(s.ids)}}
		}
		filter := slices.Concat(runs, held(s.hold), s.conditions)
		models[i] = mongo.NewUpdateManyModel().SetFilter(filter).SetUpdate(s.update).SetHint(idIndex)
	}
	result, err := m.runs.BulkWrite(ctx, models, options.BulkWrite().SetOrdered(false))
	if err != nil {
		return nil, err
	}
	return slices.Repeat([]bool{result.MatchedCount == int64(len(writes))}, len(writes)), nil
}
