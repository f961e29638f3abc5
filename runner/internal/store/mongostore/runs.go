package mongostore

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/runner/internal/store"
)

// byID carries the shard key, so that a sharded cluster asks one shard.
func byID(id string) bson.D {
	return bson.D{{Key: "_id", Value: id}, {Key: "group", Value: store.GroupOf(id)}}
}

// idIndex is the hint for every query that knows its ids. It spares the server a trial of the other
// indexes that the conditions mention.
const idIndex = "_id_"

// readable is the condition on "v" for a document that this code may write.
func readable() bson.M { return bson.M{"$gte": store.Format1, "$lte": store.Format} }

// Get implements store.Runs.
func (m *Store) Get(ctx context.Context, id string) (*store.Run, error) {
	return withoutGaps(findOne[store.Run](ctx, m.runs, byID(id), "run", id))
}

// GetOutcome implements store.Runs.
func (m *Store) GetOutcome(ctx context.Context, id string) (*store.Run, error) {
	small := bson.M{"input": 0, "firstInput": 0, "steps": 0, "inbox": 0, "signalKeys": 0, "progress": 0, "history": 0}
	return findOne[store.Run](ctx, m.runs, byID(id), "run", id, options.FindOne().SetProjection(small))
}

// SaveStep implements store.Runs.
func (m *Store) SaveStep(ctx context.Context, h store.Hold, s store.StepWrite) (bool, error) {
	return m.writeRepeatable(ctx, stepWrite(h, s))
}

func stepWrite(h store.Hold, s store.StepWrite) write {
	field := "steps." + s.Key
	w := write{hold: h}
	if !s.Step.Ended() && !s.Reopen {
		w.conditions = append(w.conditions, bson.E{Key: field + ".endedAt", Value: bson.M{"$exists": false}})
	}
	if s.Version != nil {
		repeated := bson.M{field + ".endedAt": s.Step.EndedAt}
		w.conditions = append(w.conditions, bson.E{Key: "$or", Value: bson.A{bson.M{"version": *s.Version}, repeated}})
	}
	if s.Step.Round != 0 {
		w.conditions = append(w.conditions, bson.E{Key: field + ".round", Value: notAbove(s.Step.Round)})
	}
	set := bson.D{{Key: field, Value: s.Step}}
	for key, memo := range s.With {
		set = append(set, bson.E{Key: "steps." + key, Value: memo})
	}
	if s.Format != 0 {
		set = append(set, bson.E{Key: "v", Value: s.Format})
	}
	var update bson.D
	switch {
	case s.Consume == "":
	case s.Compact:
		update = bson.D{{Key: "$pull", Value: bson.M{"inbox": bson.M{"id": in([]string{s.Consume, ""})}}}}
	default:
		set = append(set, bson.E{Key: "inbox.$[taken]", Value: bson.M{"id": ""}})
		w.arrayFilter = bson.M{"taken.id": s.Consume}
	}
	if len(s.Forget) > 0 {
		unset := bson.M{}
		for _, key := range s.Forget {
			unset["steps."+key] = ""
		}
		update = append(update, bson.E{Key: "$unset", Value: unset})
	}
	if len(set) == 1 && len(update) == 0 {
		w.step = &s
	}
	update = append(update, bson.E{Key: "$set", Value: set})
	w.update = update
	return w
}

// SaveProgress implements store.Runs.
func (m *Store) SaveProgress(ctx context.Context, h store.Hold, p store.Progress) (bool, error) {
	notOvertaken := bson.D{{Key: "progress.seq", Value: notAbove(p.Seq)}}
	return m.writeRepeatable(ctx, write{hold: h, conditions: notOvertaken, update: bson.D{{Key: "$set", Value: bson.M{"progress": p}}}})
}

// Move implements store.Runs.
func (m *Store) Move(ctx context.Context, move store.Move) (moved bool, err error) {
	w := moveWrite(move)
	if move.From.State == store.Running || move.Reported {
		if sure, err := m.updates.do(ctx, w); !refusedOne(err) {
			return sure, err
		}
	}
	if moved, err = m.writeAlone(ctx, w); mongo.IsDuplicateKeyError(err) {
		err = store.ErrOverlap
	}
	return moved, err
}

func moveWrite(move store.Move) write {
	w := write{hold: move.From, move: &move}
	if move.Version != nil {
		w.conditions = bson.D{{Key: "version", Value: *move.Version}}
	}
	return w
}

// movedFields is what a move sets.
type movedFields struct {
	store.Status `bson:",inline"`
	Format       int    `bson:"v,omitempty"`
	Next         bson.M `bson:",inline"`
}

func fieldsOf(move store.Move) movedFields {
	return movedFields{move.To, move.Format, continuation(move.Next)}
}

// droppedBy gives the fields that a move removes.
func droppedBy(move store.Move) (dropped []string) {
	dropIf := func(gone bool, fields ...string) {
		if gone {
			dropped = append(dropped, fields...)
		}
	}
	dropIf(move.To.Queue == "", "queue", "due")
	dropIf(!move.To.Slot, "slot")
	dropIf(move.Reported, "relay")
	dropIf(move.Reopen, "failures", "streak", "startedAt", "failure", "handled", "endedAt", "expiresAt", "cancel", "logged")
	dropIf(move.Next != nil, "failures", "streak", "startedAt", "logged", "progress")
	dropIf(move.Next != nil && len(move.Next.Steps) == 0, "steps")
	for _, key := range move.Forget {
		dropped = append(dropped, "steps."+key)
	}
	return dropped
}

func updateOf(move store.Move) bson.D {
	update := bson.D{{Key: "$set", Value: fieldsOf(move)}}
	var unset bson.D
	for _, field := range droppedBy(move) {
		unset = append(unset, bson.E{Key: field, Value: ""})
	}
	if len(unset) > 0 {
		update = append(update, bson.E{Key: "$unset", Value: unset})
	}
	if move.Reopen { // A write that is still on its way from before the run ended must not fit it again.
		update = append(update, bson.E{Key: "$inc", Value: bson.M{"claims": 1}})
	}
	if len(move.Withdraw) > 0 {
		update = append(update, bson.E{Key: "$pull", Value: bson.M{"inbox": bson.M{"id": in(move.Withdraw)}, "signalKeys": in(move.Withdraw)}})
	}
	var push bson.D
	keepLast := func(field string, n int, added bson.A) {
		push = append(push, bson.E{Key: field, Value: bson.D{{Key: "$each", Value: added}, {Key: "$slice", Value: -n}}})
	}
	if move.Attempt != nil {
		keepLast("history", store.MaxHistory, bson.A{move.Attempt})
	}
	if move.Next != nil {
		keepLast("signalKeys", store.KeptSignalKeys, bson.A{})
	}
	if len(push) > 0 {
		update = append(update, bson.E{Key: "$push", Value: push})
	}
	return update
}

// MarkRelay implements store.Runs.
func (m *Store) MarkRelay(ctx context.Context, ids []string) error {
	defer m.transactions.unblock(ctx)()
	_, err := m.runs.UpdateMany(driver.WithoutSession(ctx), bson.M{"_id": in(ids), "v": readable(), "parent": bson.M{"$exists": true}},
		bson.M{"$set": bson.M{"relay": true}}, options.UpdateMany().SetHint(idIndex))
	return err
}
