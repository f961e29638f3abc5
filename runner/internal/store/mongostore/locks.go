package mongostore

import (
	"context"
	"errors"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/runner/internal/store"
)

// A lock is the queue of a key that runs lock. It is a document of the meta collection, which never
// expires one, and which is backed up together with the runs.
type lock struct {
	Queue []store.LockTicket `bson:"queue"`
}

func lockID(key string) bson.D { return bson.D{{Key: "_id", Value: "lock:" + key}} }

// JoinLock implements store.Workflows. Like LeaveLock it always raises rev, because a write that
// changes nothing does not wait for a majority.
func (m *Store) JoinLock(ctx context.Context, key string, t store.LockTicket) (bool, error) {
	present := bson.M{"$in": bson.A{bson.M{"$literal": t.ID}, orEmpty("queue.id")}}
	full := bson.M{"$gte": bson.A{bson.M{"$size": orEmpty("queue")}, store.MaxLockQueue}}
	join := bson.A{bson.M{"$set": bson.M{
		"v":     store.Format2,
		"rev":   bson.M{"$add": bson.A{bson.M{"$ifNull": bson.A{"$rev", 0}}, 1}},
		"queue": bson.M{"$cond": bson.A{bson.M{"$or": bson.A{present, full}}, "$queue", appended("queue", bson.M{"$literal": t})}},
	}}}
	var doc lock
	err := m.meta.FindOneAndUpdate(driver.WithoutSession(ctx), lockID(key), join, options.FindOneAndUpdate().SetUpsert(true).
		SetReturnDocument(options.After).SetProjection(bson.M{"queue": bson.M{"$elemMatch": bson.M{"id": t.ID}}})).Decode(&doc)
	return len(doc.Queue) > 0, err
}

// LeaveLock implements store.Workflows.
func (m *Store) LeaveLock(ctx context.Context, key, ticket string) error {
	ctx = driver.WithoutSession(ctx)
	_, err := m.meta.UpdateOne(ctx, lockID(key), bson.M{"$pull": bson.M{"queue": bson.M{"id": ticket}}, "$inc": bson.M{"rev": 1}})
	if err == nil {
		_, err = m.meta.DeleteOne(ctx, append(lockID(key), bson.E{Key: "queue", Value: bson.M{"$size": 0}}))
	}
	return err
}

// LockQueue implements store.Workflows.
func (m *Store) LockQueue(ctx context.Context, key string, limit int) ([]store.LockTicket, error) {
	doc, err := findOne[lock](ctx, m.meta, lockID(key), "lock", key, options.FindOne().SetProjection(bson.M{"queue": bson.M{"$slice": limit}}))
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return doc.Queue, nil
}
