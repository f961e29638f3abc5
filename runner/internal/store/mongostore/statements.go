package mongostore

import (
	"reflect"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/runner/internal/store"
)

// statements makes few statements of many writes. Every one is an updateMany, for which the server keeps
// no record against retries: the runner repeats these writes itself.
func (m *Store) statements(writes []write) []mongo.WriteModel {
	var models []mongo.WriteModel
	groups, seen := map[shape][]write{}, map[string]bool{}
	for _, w := range writes {
		// A statement writes a run once, and parallel steps write theirs several times.
		if s, shares := shapeOf(w); shares && w.size() <= maxRowBytes && !m.sharded && !seen[w.hold.ID] {
			groups[s], seen[w.hold.ID] = append(groups[s], w), true
		} else {
			models = append(models, sameForAll(w))
		}
	}
	for s, group := range groups {
		var rest []write
		for _, set := range alike(group) {
			if len(set) >= minTable {
				models = append(models, sameForAll(set...))
			} else {
				rest = append(rest, set...)
			}
		}
		if len(rest) >= minTable {
			models = append(models, s.table(rest))
			continue
		}
		for _, w := range rest {
			models = append(models, sameForAll(w))
		}
	}
	return models
}

// A shape is what the writes of one table have in common: they differ only in their values.
type shape struct {
	// memo is the key of a step. Without it, the writes are moves.
	memo                            string
	queued, slot, logged, versioned bool
}

func shapeOf(w write) (_ shape, shares bool) {
	if w.step != nil {
		return shape{memo: w.step.Key}, len(w.conditions) == 0
	}
	m := w.move
	if m == nil || m.Reopen || m.Reported || m.Next != nil || len(m.Forget)+len(m.Withdraw) > 0 {
		return shape{}, false
	}
	return shape{queued: m.To.Queue != "", slot: m.To.Slot, logged: m.Attempt != nil, versioned: m.Version != nil}, true
}

// size is about what a step or a move adds to a table, apart from its fields of a fixed size.
func (w write) size() int {
	const columns, keyBytes = 4, 64
	size := columns * len(w.hold.ID)
	if w.step != nil {
		return size + w.step.Step.Size()
	}
	to := w.move.To
	size += len(to.Output) + to.Failure.Size()
	if to.Handled != nil {
		size += keyBytes * len(to.Handled.Keys)
	}
	if to.Rewind != nil {
		size += keyBytes * len(to.Rewind.Kept)
	}
	if a := w.move.Attempt; a != nil {
		size += len(a.Progress) + a.Failure.Size()
	}
	return size
}

// alike puts those moves together that differ only in their run, as the ends of short runs from one claim do.
func alike(writes []write) (sets [][]write) {
	type likeness struct {
		claim, output string
		due, endedAt  int64
	}
	latest := map[likeness]int{}
	for _, w := range writes {
		if w.move != nil {
			key := likeness{w.hold.Claim, w.move.To.Output, w.move.To.Due.UnixMilli(), w.move.To.EndedAt.UnixMilli()}
			if at, found := latest[key]; found && like(*sets[at][0].move, *w.move) {
				sets[at] = append(sets[at], w)
				continue
			}
			latest[key] = len(sets)
		}
		sets = append(sets, []write{w})
	}
	return sets
}

func like(a, b store.Move) bool {
	a.From.ID = b.From.ID
	return reflect.DeepEqual(a, b)
}

// sameForAll is the statement of one write, or of several that are alike.
func sameForAll(writes ...write) mongo.WriteModel {
	w := writes[0]
	runs := byID(w.hold.ID)
	if len(writes) > 1 {
		runs = bson.D{{Key: "_id", Value: in(mapped(writes, write.id))}}
	}
	model := mongo.NewUpdateManyModel().SetFilter(slices.Concat(runs, held(w.hold), w.conditions)).SetUpdate(w.document()).SetHint(idIndex)
	if w.arrayFilter != nil {
		model.SetArrayFilters([]any{w.arrayFilter})
	}
	return model
}

func (w write) id() string { return w.hold.ID }

// table does for each write what its own statement would.
func (s shape) table(writes []write) mongo.WriteModel {
	t := tableOf(writes, write.id)
	stored := bson.A{"$claim", "$claims", "$state"}
	if s.versioned {
		stored = append(stored, "$version")
	}
	asHeld := bson.M{"$eq": bson.A{stored, column(t, func(w write) bson.A {
		wanted := bson.A{w.hold.Claim, w.hold.Claims, w.hold.State}
		if s.versioned {
			wanted = append(wanted, *w.move.Version)
		}
		return wanted
	})}}
	if s.memo != "" {
		return t.update(asHeld, bson.M{"$set": bson.M{"steps." + s.memo: column(t, func(w write) *store.Step { return &w.step.Step })}})
	}
	fields := []bson.M{column(t, func(w write) movedFields { return fieldsOf(*w.move) })}
	if s.logged {
		history := appended("history", column(t, func(w write) *store.Attempt { return w.move.Attempt }))
		fields = append(fields, bson.M{"history": bson.M{"$slice": bson.A{history, -store.MaxHistory}}})
	}
	stages := []bson.M{overwrite(fields...)}
	if dropped := droppedBy(*writes[0].move); len(dropped) > 0 {
		stages = append(stages, bson.M{"$unset": dropped})
	}
	return t.update(asHeld, stages...)
}
