package mongostore

import (
	"context"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/runner/internal/store"
)

// A write changes one run if it is as held, and meets any further conditions.
type write struct {
	hold       store.Hold
	conditions bson.D
	// A move is encoded only when it is sent, and once for all that are alike.
	move        *store.Move
	update      bson.D
	arrayFilter bson.M
	// step is set if the update stores this memo and does nothing else.
	step *store.StepWrite
}

func (w write) document() bson.D {
	if w.move != nil {
		return updateOf(*w.move)
	}
	return w.update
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
	return matched(m.runs.UpdateOne(driver.WithoutSession(ctx), slices.Concat(byID(w.hold.ID), held(w.hold), w.conditions), w.document(), opts))
}

func matched(result *mongo.UpdateResult, err error) (bool, error) {
	return err == nil && result.MatchedCount > 0, err
}

// writeRepeatable sends the write with those of other callers. The server counts matches only for
// the whole batch, so a write of a doubtful one is sent again on its own.
func (m *Store) writeRepeatable(ctx context.Context, w write) (bool, error) {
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
