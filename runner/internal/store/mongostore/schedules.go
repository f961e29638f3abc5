package mongostore

import (
	"context"
	"slices"
	"time"

	"github.com/google/uuid"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/runner/internal/store"
)

// GetSchedule implements store.Schedules.
func (m *Store) GetSchedule(ctx context.Context, name string) (*store.Schedule, error) {
	return findOne[store.Schedule](ctx, m.schedules, bson.D{{Key: "_id", Value: name}}, "schedule", name)
}

func (m *Store) findSchedules(ctx context.Context, filter bson.M, opts *options.FindOptionsBuilder) ([]*store.Schedule, error) {
	return findReadable[store.Schedule](ctx, m.schedules, filter, opts, "schedule")
}

// Schedules implements store.Schedules.
func (m *Store) Schedules(ctx context.Context, names []string) ([]*store.Schedule, error) {
	return m.findSchedules(ctx, bson.M{"_id": in(names)}, options.Find())
}

// DeclaredSchedules implements store.Schedules.
func (m *Store) DeclaredSchedules(ctx context.Context) ([]*store.Schedule, error) {
	return m.findSchedules(ctx, bson.M{"spec.stored": false}, options.Find())
}

// ListSchedules implements store.Schedules.
func (m *Store) ListSchedules(ctx context.Context, job, after string, limit int) ([]*store.Schedule, error) {
	filter := bson.M{"_id": bson.M{"$gt": after}}
	if job != "" {
		filter["spec.job"] = job
	}
	return m.findSchedules(ctx, filter, options.Find().SetSort(ascending("_id")).SetLimit(int64(limit)))
}

// DueSchedules implements store.Schedules.
func (m *Store) DueSchedules(ctx context.Context, by time.Time, limit int, scope store.Scope) ([]*store.Schedule, error) {
	filter := bson.M{"due": bson.M{"$lte": by}, "v": readable()}
	switch scope {
	case store.AnyNodeSchedules:
		filter["spec.anyNode"] = true
	case store.StoredSchedules:
		filter["spec.stored"] = true
	}
	return m.findSchedules(ctx, filter, options.Find().SetSort(ascending("due")).SetLimit(int64(limit)))
}

// NextDue implements store.Schedules.
func (m *Store) NextDue(ctx context.Context, after time.Time) (time.Time, error) {
	next, err := findAll[store.Candidate](ctx, m.schedules, bson.M{"due": bson.M{"$gt": after}},
		options.Find().SetSort(ascending("due")).SetLimit(1).SetProjection(bson.M{"_id": 0, "due": 1}))
	if len(next) == 0 {
		return store.Never(), err
	}
	return next[0].Due, nil
}

// SaveSchedules implements store.Schedules.
func (m *Store) SaveSchedules(ctx context.Context, schedules []*store.Schedule, term int64, edit bool) ([]*store.Schedule, error) {
	if len(schedules) == 0 {
		return nil, nil
	}
	rev := uuid.NewString()
	models := m.scheduleStatements(schedules, rev, term, edit)
	var result *mongo.BulkWriteResult
	err := m.transactions.batch(ctx, len(schedules), func(ctx context.Context) (err error) {
		result, err = m.schedules.BulkWrite(ctx, models, options.BulkWrite().SetOrdered(false))
		return err
	})
	if _, err = duplicates(err); err != nil {
		return nil, err
	}
	switch written := result.MatchedCount + result.InsertedCount; {
	case written == int64(len(schedules)):
		return schedules, nil
	case len(schedules) == 1: // More may have been written by a transaction whose answer was lost.
		return nil, nil
	}
	return m.findSchedules(ctx, bson.M{"_id": in(mapped(schedules, nameOf)), "rev": rev}, options.Find())
}

func nameOf(s *store.Schedule) string { return s.Name }

// scheduleStatements stamps the schedules, and gives the writes that store those that nobody has changed.
func (m *Store) scheduleStatements(schedules []*store.Schedule, rev string, term int64, edit bool) []mongo.WriteModel {
	read := make(map[string]string, len(schedules))
	var models []mongo.WriteModel
	var stored []*store.Schedule
	for _, s := range schedules {
		read[s.Name] = s.Rev
		if s.Stamp(rev, term, edit); read[s.Name] == "" {
			models = append(models, mongo.NewInsertOneModel().SetDocument(s))
		} else {
			stored = append(stored, s)
		}
	}
	const maxTicks = 16 // With a note, they are about maxRowBytes.
	large := func(s *store.Schedule) bool { return len(s.Firing.Pending) > maxTicks }
	if len(stored) >= minTable && !slices.ContainsFunc(stored, large) && term != 0 && !edit && !m.sharded {
		t := tableOf(stored, nameOf)
		unchanged := bson.M{"$eq": bson.A{"$rev", column(t, func(s *store.Schedule) string { return read[s.Name] })}}
		stillPending := those(orEmpty("begun"), bson.M{"$in": bson.A{"$$this", column(t, pendingTicks)}})
		return append(models, t.update(bson.M{"$and": bson.A{unchanged, bson.M{"$lte": bson.A{"$leader", term}}}},
			overwrite(column(t, firedFields), bson.M{"begun": bson.M{"$cond": bson.A{"$begun", stillPending, "$$REMOVE"}}})))
	}
	for _, s := range stored {
		filter, set := bson.D{{Key: "_id", Value: s.Name}, {Key: "rev", Value: read[s.Name]}}, firedFields(s)
		if term != 0 {
			filter = append(filter, bson.E{Key: "leader", Value: bson.M{"$lte": term}})
		}
		if edit {
			set = append(set, bson.E{Key: "edit", Value: s.Edit}, bson.E{Key: "spec", Value: s.Spec})
		}
		update := bson.M{"$set": set, "$pull": bson.M{"begun": bson.M{"$nin": pendingTicks(s)}}}
		models = append(models, mongo.NewUpdateOneModel().SetFilter(filter).SetUpdate(update))
	}
	return models
}

// firedFields is what every save of a schedule sets.
func firedFields(s *store.Schedule) bson.D {
	return bson.D{
		{Key: "v", Value: s.Format}, {Key: "rev", Value: s.Rev}, {Key: "leader", Value: s.Leader},
		{Key: "firing", Value: s.Firing}, {Key: "due", Value: s.Due}, {Key: "slotless", Value: s.Slotless},
	}
}

func pendingTicks(s *store.Schedule) []time.Time {
	pending := make([]time.Time, len(s.Firing.Pending))
	for i, tick := range s.Firing.Pending {
		pending[i] = tick.At
	}
	return pending
}

// MarkBegun implements store.Schedules, with one statement for all the schedules that share a tick.
func (m *Store) MarkBegun(ctx context.Context, ticks []store.ScheduleTick) error {
	names := map[bson.DateTime][]string{}
	for _, tick := range ticks {
		at := bson.NewDateTimeFromTime(tick.At)
		names[at] = append(names[at], tick.Schedule)
	}
	var models []mongo.WriteModel
	for at, names := range names {
		models = append(models, mongo.NewUpdateManyModel().
			SetFilter(bson.M{"_id": in(names), "firing.pending.at": at}).SetUpdate(bson.M{"$addToSet": bson.M{"begun": at}}))
	}
	if len(models) == 0 {
		return nil
	}
	return m.transactions.batch(ctx, len(ticks), func(ctx context.Context) error {
		_, err := m.schedules.BulkWrite(ctx, models, options.BulkWrite().SetOrdered(false))
		return err
	})
}

// DeleteSchedule implements store.Schedules.
func (m *Store) DeleteSchedule(ctx context.Context, s *store.Schedule) (bool, error) {
	defer m.transactions.unblock(ctx)()
	result, err := m.schedules.DeleteOne(driver.WithoutSession(ctx), bson.M{"_id": s.Name, "rev": s.Rev})
	return err == nil && result.DeletedCount == 1, err
}
