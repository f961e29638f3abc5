package mongolock

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/tenure/tenure/internal/driver"
)

// A mongoStore is the store on a MongoDB collection.
type mongoStore struct {
	coll        *mongo.Collection
	registry    *bson.Registry // in place of the caller's
	namespace   string
	fencesReady atomic.Bool
}

func newMongoStore(coll *mongo.Collection) *mongoStore {
	registry := bson.NewRegistry()
	return &mongoStore{
		coll:      coll.Clone(durable().SetRegistry(registry)),
		registry:  registry,
		namespace: coll.Database().Name() + "." + coll.Name(),
	}
}

// durable keeps a collection from showing or confirming what a failover could undo.
func durable() *options.CollectionOptionsBuilder {
	return options.Collection().
		SetWriteConcern(writeconcern.Majority()).
		SetReadConcern(readconcern.Majority()).
		SetReadPreference(readpref.Primary())
}

// detach keeps only the values of ctx, and of those not its session.
func detach(ctx context.Context) context.Context {
	return context.WithoutCancel(driver.WithoutSession(ctx))
}

func (s *mongoStore) identity() string { return s.namespace }

// sequence relies on retryable writes: the server refuses a write of a session
// that has already made a later one.
func (s *mongoStore) sequence(ctx context.Context) (context.Context, func()) {
	session, err := s.coll.Database().Client().StartSession(options.Session().SetCausalConsistency(false))
	if err != nil {
		return ctx, func() {} // The client is disconnected, as the first write will say.
	}
	return mongo.NewSessionContext(ctx, session), func() { session.EndSession(ctx) }
}

func (s *mongoStore) enqueue(ctx context.Context, req request) (*record, error) {
	opts := options.FindOneAndUpdate().SetUpsert(true).SetReturnDocument(options.After)
	if req.try {
		opts.SetProjection(withServerTime()) // A try that fails does not set updatedAt.
	}
	rec, err := decodeResult(req.name, s.coll.FindOneAndUpdate(ctx, field("_id", req.name), enqueuePipeline(req), opts))
	if driver.HasCode(err, codeNotAnObject) {
		// The pipeline tripped over a document that is not ours. A read says why.
		if _, why := s.read(ctx, req.name); errors.Is(why, ErrBadDocument) {
			return nil, why
		}
	}
	return rec, err
}

func (s *mongoStore) extend(ctx context.Context, ext extension) (*record, error) {
	opts := options.FindOneAndUpdate().SetReturnDocument(options.After)
	return decodeResult(ext.name, s.coll.FindOneAndUpdate(ctx, extendFilter(ext), extendPipeline(ext), opts))
}

func (s *mongoStore) release(ctx context.Context, name, id string) (bool, error) {
	res, err := s.coll.UpdateOne(ctx, field("_id", name), field("$unset", field("claims."+id, "")))
	return err == nil && res.ModifiedCount > 0, err
}

func (s *mongoStore) revoke(ctx context.Context, key claimKey) (bool, error) {
	res, err := s.coll.UpdateOne(ctx, revokeFilter(key), revokePipeline(key.Token))
	return err == nil && res.MatchedCount > 0, err
}

func (s *mongoStore) read(ctx context.Context, name string) (*record, error) {
	return readRecord(ctx, s.coll, name)
}

func readRecord(ctx context.Context, coll *mongo.Collection, name string) (*record, error) {
	return decodeResult(name, coll.FindOne(ctx, field("_id", name), options.FindOne().SetProjection(withServerTime())))
}

func decodeResult(name string, res *mongo.SingleResult) (*record, error) {
	raw, err := res.Raw()
	if errors.Is(err, mongo.ErrNoDocuments) {
		return &record{name: name}, nil
	}
	if err != nil {
		return nil, err
	}
	rec, err := decodeRecord(raw)
	if err == nil && rec.name != name {
		// New refuses such a collection, if the user may list its indexes.
		return nil, fmt.Errorf("%w: the collection takes it for %q; use a collection without a collation", ErrBadDocument, rec.name)
	}
	return rec, err
}

func (s *mongoStore) list(ctx context.Context, sel selection) ([]*record, error) {
	filter := bson.D{
		{Key: "_id", Value: bson.D{{Key: "$gt", Value: sel.after}, {Key: "$regex", Value: "^" + regexp.QuoteMeta(sel.prefix)}}},
		{Key: "lockFormat", Value: field("$gte", formatVersion)},
		{Key: "$expr", Value: ifOurs(op("$gte", op("$size", liveClaims()), sel.minClaims))},
	}
	opts := options.Find().SetProjection(withServerTime()).SetSort(field("_id", 1)).SetLimit(int64(sel.limit))
	cursor, err := s.coll.Find(ctx, filter, opts)
	if err != nil {
		return nil, err
	}
	var docs []bson.Raw
	if err := cursor.All(ctx, &docs); err != nil {
		return nil, err
	}
	recs := make([]*record, len(docs))
	for i, doc := range docs {
		if recs[i], err = decodeRecord(doc); err != nil {
			name, _ := doc.Lookup("_id").StringValueOK()
			return nil, failed("lock", name, err)
		}
	}
	return recs, nil
}
