package mongolock

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync"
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
	killingAll  sync.Mutex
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

// A sequence is what it takes to keep a name's failed writes from arriving after
// its next. The zero value is for a name without any.
type sequence struct {
	// The server refuses a retryable write of a session that has made a later one.
	session *mongo.Session

	// A group commit whose outcome is open is decided when its session is killed.
	abandoned []driver.SessionID
}

func (seq *sequence) end() {
	if seq.session != nil {
		seq.session.EndSession(context.Background()) // Without a transaction this sends nothing.
	}
	*seq = sequence{}
}

func (s *mongoStore) write(ctx context.Context, b batch, seq *sequence) (res result, err error) {
	client := s.coll.Database().Client()
	if err := driver.KillSessions(ctx, client, seq.abandoned...); err != nil {
		return result{}, err
	}
	if seq.abandoned = nil; seq.session == nil {
		if seq.session, err = client.StartSession(options.Session().SetCausalConsistency(false)); err != nil {
			return result{}, err
		}
	}
	if b.size() == 1 && len(b.removals) == 1 {
		res, err = s.removeOne(mongo.NewSessionContext(ctx, seq.session), b)
	} else {
		res, err = s.modify(mongo.NewSessionContext(ctx, seq.session), b)
	}
	if err == nil {
		seq.end()
	} else if driver.HasCode(err, codeNotAnObject) {
		// The pipeline tripped over a damaged document. A read says why.
		if _, why := s.read(ctx, b.name); errors.Is(why, ErrBadDocument) {
			err = why
		}
	}
	return res, err
}

// removeOne is cheaper than modify, as it needs no pipeline and no document back.
func (s *mongoStore) removeOne(ctx context.Context, b batch) (result, error) {
	res, err := s.coll.UpdateOne(ctx, field("_id", b.name), field("$unset", field("claims."+b.removals[0], "")))
	if err == nil && res.ModifiedCount == 0 {
		return result{absent: b.removals}, nil
	}
	return result{}, err
}

func (s *mongoStore) modify(ctx context.Context, b batch) (result, error) {
	opts := options.FindOneAndUpdate().SetUpsert(len(b.requests) > 0).SetReturnDocument(options.After)
	if b.size() == len(b.requests) && slices.ContainsFunc(b.requests, func(req request) bool { return req.try }) {
		opts.SetProjection(withServerTime()) // Tries that fail do not set updatedAt.
	}
	found := s.coll.FindOneAndUpdate(ctx, field("_id", b.name), writePipeline(b), opts)
	rec, err := decodeResult(b.name, found)
	if err != nil {
		return result{}, err
	}
	res := result{rec: rec}
	if raw, missing := found.Raw(); missing != nil {
		res.absent = b.removals
	} else if absent := raw.Lookup("absent"); len(b.removals) > 0 && !absent.IsZero() {
		err = absent.Unmarshal(&res.absent)
	}
	return res, err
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

func findAll[T any](ctx context.Context, coll *mongo.Collection, filter bson.D, opts ...options.Lister[options.FindOptions]) (docs []T, _ error) {
	cursor, err := coll.Find(ctx, filter, opts...)
	if err == nil {
		err = cursor.All(ctx, &docs)
	}
	return docs, err
}

func (s *mongoStore) list(ctx context.Context, sel selection) ([]*record, error) {
	filter := bson.D{
		{Key: "_id", Value: bson.D{{Key: "$gt", Value: sel.after}, {Key: "$regex", Value: "^" + regexp.QuoteMeta(sel.prefix)}}},
		{Key: "lockFormat", Value: field("$gte", formatVersion)},
		{Key: "$expr", Value: ifOurs(op("$gte", op("$size", liveClaims()), sel.minClaims))},
	}
	opts := options.Find().SetProjection(withServerTime()).SetSort(field("_id", 1)).SetLimit(int64(sel.limit))
	docs, err := findAll[bson.Raw](ctx, s.coll, filter, opts)
	if err != nil {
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
