package mongostore

import (
	"context"
	"time"

	"github.com/google/uuid"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/runner/internal/store"
)

func scheduleIndexes() []index {
	return []index{
		{"due", ascending("due"), options.Index()},
		{"declared", ascending("spec.stored"), options.Index().SetPartialFilterExpression(bson.M{"spec.stored": false})},
	}
}

// GetSchedule returns one schedule.
func (m *Store) GetSchedule(ctx context.Context, name string) (*store.Schedule, error) {
	return findOne[store.Schedule](ctx, m.schedules, bson.D{{Key: "_id", Value: name}}, "schedule", name)
}

func (m *Store) findSchedules(ctx context.Context, filter bson.M, opts *options.FindOptionsBuilder) ([]*store.Schedule, error) {
	return findReadable[store.Schedule](ctx, m.schedules, filter, opts, "schedule")
}

// Schedules returns those of the named schedules that exist.
func (m *Store) Schedules(ctx context.Context, names []string) ([]*store.Schedule, error) {
	return m.findSchedules(ctx, bson.M{"_id": in(names)}, options.Find())
}

// DeclaredSchedules returns every schedule that a leader has declared, dormant or not.
func (m *Store) DeclaredSchedules(ctx context.Context) ([]*store.Schedule, error) {
	return m.findSchedules(ctx, bson.M{"spec.stored": false}, options.Find())
}

// ListSchedules returns schedules in order of name, beginning after one.
func (m *Store) ListSchedules(ctx context.Context, job, after string, limit int) ([]*store.Schedule, error) {
	filter := bson.M{"_id": bson.M{"$gt": after}}
	if job != "" {
		filter["spec.job"] = job
	}
	return m.findSchedules(ctx, filter, options.Find().SetSort(ascending("_id")).SetLimit(int64(limit)))
}

// DueSchedules returns the schedules that are due by a time, earliest first.
func (m *Store) DueSchedules(ctx context.Context, by time.Time, limit int) ([]*store.Schedule, error) {
	return m.findSchedules(ctx, bson.M{"due": bson.M{"$lte": by}, "v": store.Format},
		options.Find().SetSort(ascending("due")).SetLimit(int64(limit)))
}

// NextDue returns the first time after a given one at which a schedule is due.
func (m *Store) NextDue(ctx context.Context, after time.Time) (time.Time, error) {
	next, err := findAll[store.Candidate](ctx, m.schedules, bson.M{"due": bson.M{"$gt": after}},
		options.Find().SetSort(ascending("due")).SetLimit(1).SetProjection(bson.M{"_id": 0, "due": 1}))
	if len(next) == 0 {
		return store.Never(), err
	}
	return next[0].Due, nil
}

// SaveSchedules writes each schedule if it is unchanged since it was read, and returns those that
// are known to be written. A leader gives its term, and others 0. Without edit, the spec stays.
func (m *Store) SaveSchedules(ctx context.Context, schedules []*store.Schedule, term int64, edit bool) ([]*store.Schedule, error) {
	if len(schedules) == 0 {
		return nil, nil
	}
	rev := uuid.NewString()
	models, names := make([]mongo.WriteModel, len(schedules)), make([]string, len(schedules))
	for i, s := range schedules {
		filter := bson.D{{Key: "_id", Value: s.Name}, {Key: "rev", Value: s.Rev}}
		if term != 0 {
			filter = append(filter, bson.E{Key: "leader", Value: bson.M{"$lte": term}})
		}
		created := s.Rev == ""
		s.Format, s.Rev, s.Leader, names[i] = store.Format, rev, max(s.Leader, term), s.Name
		set := bson.D{{Key: "rev", Value: rev}, {Key: "leader", Value: s.Leader}, {Key: "firing", Value: s.Firing}, {Key: "due", Value: s.Due}}
		if edit {
			s.Edit = rev
			set = append(set, bson.E{Key: "edit", Value: rev}, bson.E{Key: "spec", Value: s.Spec})
		}
		if created {
			models[i] = mongo.NewInsertOneModel().SetDocument(s)
		} else {
			models[i] = mongo.NewUpdateOneModel().SetFilter(filter).SetUpdate(bson.D{{Key: "$set", Value: set}})
		}
	}
	result, err := m.schedules.BulkWrite(detach(ctx), models, options.BulkWrite().SetOrdered(false))
	if _, err = duplicates(err); err != nil {
		return nil, err
	}
	switch result.MatchedCount + result.InsertedCount {
	case int64(len(schedules)):
		return schedules, nil
	case 0:
		return nil, nil
	}
	return m.findSchedules(ctx, bson.M{"_id": in(names), "rev": rev}, options.Find())
}

// DeleteSchedule deletes the schedule if it is unchanged since it was read.
func (m *Store) DeleteSchedule(ctx context.Context, s *store.Schedule) (bool, error) {
	result, err := m.schedules.DeleteOne(detach(ctx), bson.M{"_id": s.Name, "rev": s.Rev})
	return err == nil && result.DeletedCount == 1, err
}
