package mongostore

import (
	"context"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/runner/internal/store"
)

// meta stays in format 1, because an older program refuses the whole namespace otherwise.
type meta struct {
	Format int   `bson:"v"`
	Token  int64 `bson:"token"`
}

func metaID() bson.D { return bson.D{{Key: "_id", Value: "namespace"}} }

func (m *Store) checkMeta(ctx context.Context, namespace string) error {
	var doc meta
	err := m.meta.FindOne(ctx, metaID()).Decode(&doc)
	if errors.Is(err, mongo.ErrNoDocuments) {
		err = m.meta.FindOneAndUpdate(ctx, metaID(), bson.M{"$setOnInsert": meta{Format: store.Format1}},
			options.FindOneAndUpdate().SetUpsert(true).SetReturnDocument(options.After)).Decode(&doc)
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", m.meta.Name(), err)
	}
	return store.CheckFormat("namespace", namespace, doc.Format)
}

// Tokens implements store.Queues. The counter never lags the clock, so that it also goes on rising
// after a backup is restored.
func (m *Store) Tokens(ctx context.Context, n int) (int64, error) {
	floor := bson.M{"$multiply": bson.A{bson.M{"$toLong": "$$NOW"}, 1000}}
	take := bson.A{bson.M{"$set": bson.M{
		"v":     bson.M{"$ifNull": bson.A{"$v", store.Format1}},
		"token": bson.M{"$add": bson.A{bson.M{"$max": bson.A{"$token", floor}}, n}},
	}}}
	var doc meta
	err := m.meta.FindOneAndUpdate(ctx, metaID(), take,
		options.FindOneAndUpdate().SetUpsert(true).SetReturnDocument(options.After)).Decode(&doc)
	return doc.Token - int64(n) + 1, err
}
