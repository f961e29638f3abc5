package mongostore

import (
	"cmp"
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/runner/internal/store"
)

// turnsIndex has the unfinished runs that have a turn. Every query of it names a priority, or the
// server could not use it.
func turnsIndex() driver.Index {
	return driver.Index{Name: "turns", Keys: turnOrder(), Partial: having("queue", "turn.priority")}
}

func turnOrder() bson.D {
	return slices.Concat(ascending("queue", "job"), bson.D{{Key: "turn.priority", Value: -1}}, ascending("turn.key", "turn.at", "turn.seq"))
}

// inTurns is aggregate on that index.
func inTurns[T any](ctx context.Context, m *Store, pipeline ...bson.M) ([]T, error) {
	return hinted(m.index("turns"), func(hint string) ([]T, error) { return aggregate[T](ctx, m.runs, hint, pipeline...) })
}

// Occupied implements store.Turns. The server reads one key of the index for each queue.
func (m *Store) Occupied(ctx context.Context, queues []store.Queue) ([]store.Queue, error) {
	groups, err := aggregate[struct {
		Queue store.Queue `bson:"_id"`
	}](ctx, m.runs, m.index("due"), bson.M{"$match": bson.M{"queue": in(queues)}}, bson.M{"$group": bson.M{"_id": "$queue"}})
	occupied := make([]store.Queue, len(groups))
	for i, group := range groups {
		occupied[i] = group.Queue
	}
	return occupied, err
}

// Wake implements store.Turns.
func (m *Store) Wake(ctx context.Context, ids []string, by time.Time) error {
	refused, err := updateEach(ctx, m, ids, bson.M{"queue": store.Later, "due": bson.M{"$lte": by}, "v": readable()}, bson.A{bson.M{"$set": bson.M{
		"queue":          bson.M{"$cond": bson.A{"$origin.leaderOnly", store.LeaderTurn, store.AnyTurn}},
		"turn.at":        bson.M{"$cond": bson.A{"$turn.postponed", "$turn.at", "$due"}},
		"turn.postponed": "$$REMOVE",
	}}})
	if err == nil && len(refused.IDs) > 0 {
		return refused
	}
	return err
}

// Postpone implements store.Turns.
func (m *Store) Postpone(ctx context.Context, until map[string]time.Time) error {
	var models []mongo.WriteModel
	for id, due := range until {
		filter := append(byID(id), bson.E{Key: "queue", Value: in([]store.Queue{store.AnyTurn, store.LeaderTurn})},
			bson.E{Key: "cancel", Value: bson.M{"$ne": true}})
		update := bson.M{"$set": bson.M{"queue": store.Later, "due": due, "turn.postponed": true}}
		models = append(models, mongo.NewUpdateManyModel().SetFilter(filter).SetUpdate(update).SetHint(idIndex))
	}
	if len(models) == 0 {
		return nil
	}
	return m.transactions.batch(ctx, len(models), func(ctx context.Context) error {
		_, err := m.runs.BulkWrite(ctx, models, options.BulkWrite().SetOrdered(false))
		return err
	})
}

// Levels implements store.Turns. The server reads one key of the index for each job that it finds.
func (m *Store) Levels(ctx context.Context, queue store.Queue, jobs []string, below int) ([]store.Level, error) {
	if m.sharded {
		return m.seekLevels(ctx, queue, jobs, below)
	}
	match := bson.M{"$match": bson.M{"queue": queue, "job": in(jobs), "turn.priority": bson.M{"$lt": below}}}
	tops, err := inTurns[struct {
		Job      string `bson:"_id"`
		Priority int    `bson:"priority"`
	}](ctx, m, match, bson.M{"$sort": turnOrder()}, bson.M{"$group": bson.M{"_id": "$job", "priority": bson.M{"$first": "$turn.priority"}}})
	levels := make([]store.Level, len(tops))
	for i, top := range tops {
		levels[i] = store.Level{Queue: queue, Job: top.Job, Priority: top.Priority}
	}
	return levels, err
}

// seekLevels sends a query for each job that it finds, because shards pass every run to a $group.
func (m *Store) seekLevels(ctx context.Context, queue store.Queue, jobs []string, below int) (levels []store.Level, _ error) {
	for after := ""; ; {
		filter := bson.M{"queue": queue, "job": bson.M{"$in": in(jobs)["$in"], "$gt": after}, "turn.priority": bson.M{"$lt": below}}
		first, err := inTurns[store.Candidate](ctx, m, firstInTurn(filter, turnOrder(), 1)...)
		if err != nil || len(first) == 0 {
			return levels, err
		}
		levels, after = append(levels, first[0].Level()), first[0].Job
	}
}

func firstInTurn(filter bson.M, order bson.D, limit int) []bson.M {
	return []bson.M{{"$match": filter}, {"$sort": order}, {"$limit": limit}, {"$project": candidateFields()}}
}

// Unkeyed implements store.Turns.
func (m *Store) Unkeyed(ctx context.Context, s store.Search, priority int) ([]store.Candidate, error) {
	filter := claimable(bson.M{"queue": in(s.Queues), "job": in(s.Jobs), "turn.priority": priority, "turn.key": ""}, s.By, s.Except)
	return inTurns[store.Candidate](ctx, m, firstInTurn(filter, ascending("turn.at", "turn.seq"), s.Limit)...)
}

func keysOf(s store.KeySearch) bson.M {
	keys := bson.M{"$gt": s.After}
	if s.Keys != nil {
		keys["$in"] = s.Keys
	}
	return bson.M{"queue": s.Queue, "job": s.Job, "turn.priority": s.Priority, "turn.key": keys}
}

// Heads implements store.Turns. The server skips from key to key, but only if the filter has nothing
// but fields of the index. So a first run that cannot be claimed is replaced afterwards.
func (m *Store) Heads(ctx context.Context, s store.KeySearch) (page store.HeadPage, _ error) {
	if m.sharded || m.index("turns") == "" {
		return m.seekHeads(ctx, s)
	}
	heads, err := aggregate[struct {
		Key string   `bson:"_id"`
		Run bson.Raw `bson:"run"`
	}](ctx, m.runs, m.index("turns"), bson.M{"$match": keysOf(s)}, bson.M{"$sort": turnOrder()},
		bson.M{"$group": bson.M{"_id": "$turn.key", "run": bson.M{"$first": bson.M{
			"_id": "$_id", "v": "$v", "job": "$job", "queue": "$queue", "due": "$due", "turn": "$turn", "size": bson.M{"$bsonSize": "$$ROOT"},
		}}}},
		bson.M{"$limit": s.Limit})
	if driver.HasCode(err, codeBadHint) {
		return m.seekHeads(ctx, s)
	} else if err != nil {
		return page, err
	}
	for i, head := range heads {
		if i > 0 && head.Key < heads[i-1].Key { // The server did not skip, and so chose any keys.
			return m.seekHeads(ctx, s)
		}
		if run, err := decode[store.Candidate](head.Run, "run", ""); err == nil && !run.Due.After(s.By) && !slices.Contains(s.Except, run.ID) {
			page.Runs = append(page.Runs, *run)
			continue
		}
		next, err := m.Fronts(ctx, store.KeySearch{Level: s.Level, Keys: []string{head.Key}, By: s.By, Except: s.Except, Limit: 1})
		if err != nil {
			return page, err
		}
		page.Runs = append(page.Runs, next...)
	}
	if len(heads) == s.Limit {
		page.Next = heads[len(heads)-1].Key
	}
	return page, nil
}

// seekHeads sends a query for each key that has many runs, where the server cannot skip them.
func (m *Store) seekHeads(ctx context.Context, s store.KeySearch) (page store.HeadPage, _ error) {
	const most = 16 // runs of one key that are read in vain
	for len(page.Runs) < s.Limit {
		limit := min(s.Limit-len(page.Runs), most)
		runs, err := inTurns[store.Candidate](ctx, m, firstInTurn(claimable(keysOf(s), s.By, s.Except), turnOrder(), limit)...)
		for _, run := range runs {
			if run.Turn.Key != s.After {
				page.Runs, s.After = append(page.Runs, run), run.Turn.Key
			}
		}
		if err != nil || len(runs) < limit {
			return page, err
		}
	}
	page.Next = s.After
	return page, nil
}

// Fronts implements store.Turns.
func (m *Store) Fronts(ctx context.Context, s store.KeySearch) (all []store.Candidate, _ error) {
	const maxUnions = 100
	for keys := range slices.Chunk(s.Keys, maxUnions) {
		var pipeline []bson.M
		for _, key := range keys {
			filter := bson.M{"queue": s.Queue, "job": s.Job, "turn.priority": s.Priority, "turn.key": key}
			front := firstInTurn(claimable(filter, s.By, s.Except), ascending("turn.at", "turn.seq"), s.Limit)
			if pipeline != nil {
				front = []bson.M{{"$unionWith": bson.M{"coll": m.runs.Name(), "pipeline": front}}}
			}
			pipeline = append(pipeline, front...)
		}
		runs, err := inTurns[store.Candidate](ctx, m, pipeline...)
		if err != nil {
			return nil, err
		}
		all = append(all, runs...)
	}
	// A union promises no order.
	slices.SortStableFunc(all, func(a, b store.Candidate) int {
		return cmp.Or(cmp.Compare(a.Turn.Key, b.Turn.Key), a.Turn.Compare(b.Turn))
	})
	return all, nil
}

// Holders implements store.Turns.
func (m *Store) Holders(ctx context.Context, jobs, keys []string) ([]store.Candidate, error) {
	filter := bson.M{"queue": store.Held, "job": in(jobs), "turn.priority": bson.M{"$lte": store.MaxPriority}, "turn.key": in(keys)}
	return inTurns[store.Candidate](ctx, m, bson.M{"$match": filter}, bson.M{"$project": ascending("job", "queue", "turn")})
}
