// Package mongostore keeps the runner's documents in MongoDB.
package mongostore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/tenure/tenure/runner/internal/store"
)

// Store is the collections of one namespace. Only InsertInTransaction joins a caller's session.
type Store struct {
	Clock *ServerClock
	// Locks is where the namespace's election and its jobs' semaphores live.
	Locks *mongo.Collection

	db                           *mongo.Database
	sharded                      bool
	runs, schedules, nodes, meta *mongo.Collection
	inserts                      *batcher[*store.Run, store.Inserted]
	updates                      *batcher[write, bool]
}

// Open checks the namespace's format and creates the indexes that it lacks. A write that is shared
// between callers is given up after timeout.
func Open(ctx context.Context, db *mongo.Database, namespace string, timeout time.Duration) (*Store, error) {
	ctx = detach(ctx)
	// Safety must not depend on how the caller's client is set up.
	db = db.Client().Database(db.Name(), options.Database().
		SetWriteConcern(writeconcern.Majority()).
		SetReadConcern(readconcern.Majority()).
		SetReadPreference(readpref.Primary()).
		SetRegistry(bson.NewRegistry()).
		SetBSONOptions(&options.BSONOptions{}))
	collection := func(name string) *mongo.Collection { return db.Collection("tenure_" + namespace + "_" + name) }
	m := &Store{
		Clock: &ServerClock{db: db}, db: db,
		Locks: collection("locks"), runs: collection("runs"), schedules: collection("schedules"),
		nodes: collection("nodes"), meta: collection("meta"),
	}
	m.inserts = &batcher[*store.Run, store.Inserted]{flush: m.insert, timeout: timeout}
	m.updates = &batcher[write, bool]{flush: m.writeTogether, timeout: timeout}

	if err := m.Clock.Sync(ctx); err != nil {
		return nil, err
	}
	hello, err := db.RunCommand(ctx, bson.D{{Key: "hello", Value: 1}}).Raw()
	if err != nil {
		return nil, fmt.Errorf("reach MongoDB: %w", err)
	}
	role, _ := hello.Lookup("msg").StringValueOK()
	m.sharded = role == "isdbgrid"
	if err := m.checkMeta(ctx, namespace); err != nil {
		return nil, err
	}
	return m, errors.Join(
		ensureIndexes(ctx, m.runs, runIndexes()),
		ensureIndexes(ctx, m.schedules, scheduleIndexes()),
		ensureIndexes(ctx, m.nodes, []index{expiryIndex()}))
}

// detach leaves the caller's session, whose transaction would otherwise take our writes with it.
func detach(ctx context.Context) context.Context { return mongo.NewSessionContext(ctx, nil) }

// InTransaction reports whether ctx carries a transaction of the caller's.
func InTransaction(ctx context.Context) bool {
	session := mongo.SessionFromContext(ctx)
	return session != nil && session.TransactionRunning()
}

// Hopeless reports whether trying again cannot mend err.
func Hopeless(err error) bool {
	const unauthorized, authenticationFailed = 13, 18
	return errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrUnreadable) || errors.Is(err, mongo.ErrClientDisconnected) ||
		hasCode(err, unauthorized, authenticationFailed)
}

func hasCode(err error, codes ...int) bool {
	server, ok := errors.AsType[mongo.ServerError](err)
	return ok && slices.ContainsFunc(codes, server.HasErrorCode)
}

type meta struct {
	Format int   `bson:"v"`
	Token  int64 `bson:"token"`
}

func metaID() bson.D { return bson.D{{Key: "_id", Value: "namespace"}} }

func (m *Store) checkMeta(ctx context.Context, namespace string) error {
	var doc meta
	err := m.meta.FindOne(ctx, metaID()).Decode(&doc)
	if errors.Is(err, mongo.ErrNoDocuments) {
		err = m.meta.FindOneAndUpdate(ctx, metaID(), bson.M{"$setOnInsert": meta{Format: store.Format}},
			options.FindOneAndUpdate().SetUpsert(true).SetReturnDocument(options.After)).Decode(&doc)
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", m.meta.Name(), err)
	}
	return store.CheckFormat("namespace", namespace, doc.Format)
}

// Tokens takes n fence tokens, all higher than any taken before, and returns the first. The counter
// never lags the clock, so that it also goes on rising after a backup is restored.
func (m *Store) Tokens(ctx context.Context, n int) (int64, error) {
	floor := bson.M{"$multiply": bson.A{bson.M{"$toLong": "$$NOW"}, 1000}}
	take := bson.A{bson.M{"$set": bson.M{
		"v":     bson.M{"$ifNull": bson.A{"$v", store.Format}},
		"token": bson.M{"$add": bson.A{bson.M{"$max": bson.A{"$token", floor}}, n}},
	}}}
	var doc meta
	err := m.meta.FindOneAndUpdate(ctx, metaID(), take,
		options.FindOneAndUpdate().SetUpsert(true).SetReturnDocument(options.After)).Decode(&doc)
	return doc.Token - int64(n) + 1, err
}

type index struct {
	name    string
	keys    bson.D
	options *options.IndexOptionsBuilder
}

func ascending(fields ...string) bson.D {
	keys := make(bson.D, len(fields))
	for i, field := range fields {
		keys[i] = bson.E{Key: field, Value: 1}
	}
	return keys
}

func having(field string) *options.IndexOptionsBuilder {
	return options.Index().SetPartialFilterExpression(bson.M{field: bson.M{"$exists": true}})
}

func expiryIndex() index {
	return index{"expiry", ascending("expiresAt"), having("expiresAt").SetExpireAfterSeconds(0)}
}

// ensureIndexes looks before it creates, so that a user who may not create indexes can work once
// they exist.
func ensureIndexes(ctx context.Context, coll *mongo.Collection, wanted []index) error {
	var present []struct {
		Name      string   `bson:"name"`
		Collation bson.Raw `bson:"collation"`
	}
	cursor, err := coll.Indexes().List(ctx)
	if err == nil {
		err = cursor.All(ctx, &present)
	}
	if err != nil {
		return fmt.Errorf("list the indexes of %s: %w", coll.Name(), err)
	}
	for _, have := range present {
		if have.Name == "_id_" && have.Collation != nil {
			return fmt.Errorf("collection %s has a collation, under which different ids can be equal; create it without one", coll.Name())
		}
		wanted = slices.DeleteFunc(wanted, func(want index) bool { return want.name == have.Name })
	}
	if len(wanted) == 0 {
		return nil
	}
	models := make([]mongo.IndexModel, len(wanted))
	for i, want := range wanted {
		models[i] = mongo.IndexModel{Keys: want.keys, Options: want.options.SetName(want.name)}
	}
	if _, err := coll.Indexes().CreateMany(ctx, models); err != nil {
		return fmt.Errorf("create the indexes of %s (start once as a user with the readWrite role, and drop any index that conflicts): %w", coll.Name(), err)
	}
	return nil
}

// findAll decodes everything that a query finds.
func findAll[T any](ctx context.Context, coll *mongo.Collection, filter bson.M, opts *options.FindOptionsBuilder) ([]T, error) {
	ctx = detach(ctx)
	// Without a batch size the first reply stops at 101 documents and costs another round trip.
	cursor, err := coll.Find(ctx, filter, opts.SetBatchSize(10_000))
	if err != nil {
		return nil, err
	}
	var docs []T
	err = cursor.All(ctx, &docs)
	return docs, err
}

// findOne decodes the document that filter names.
func findOne[T any](ctx context.Context, coll *mongo.Collection, filter bson.D, what, id string) (*T, error) {
	raw, err := coll.FindOne(detach(ctx), filter).Raw()
	if errors.Is(err, mongo.ErrNoDocuments) {
		return nil, store.ErrNotFound
	} else if err != nil {
		return nil, err
	}
	return decode[T](raw, what, id)
}

// decode looks at the format first, since a newer document may not fit T.
func decode[T any](raw bson.Raw, what, id string) (*T, error) {
	format, _ := raw.Lookup("v").AsInt64OK()
	if err := store.CheckFormat(what, id, int(format)); err != nil {
		return nil, err
	}
	doc := new(T)
	if err := bson.Unmarshal(raw, doc); err != nil {
		return nil, fmt.Errorf("%w: %s %q: %w", store.ErrUnreadable, what, id, err)
	}
	return doc, nil
}

// findReadable is findAll for work in bulk, where one damaged document must not hold up the rest.
// It returns those that it can read, and an ErrUnreadable, for PassedOver, if there were others.
func findReadable[T any](ctx context.Context, coll *mongo.Collection, filter bson.M, opts *options.FindOptionsBuilder, what string) ([]*T, error) {
	raws, err := findAll[bson.Raw](ctx, coll, filter, opts)
	if err != nil {
		return nil, err
	}
	docs := make([]*T, 0, len(raws))
	var damaged store.PassedOverError
	for _, raw := range raws {
		id, _ := raw.Lookup("_id").StringValueOK()
		if doc, err := decode[T](raw, what, id); err != nil {
			damaged = store.PassedOverError{Err: err, IDs: append(damaged.IDs, id)}
		} else {
			docs = append(docs, doc)
		}
	}
	if damaged.Err != nil {
		return docs, damaged
	}
	return docs, nil
}

func in[T any](values []T) bson.M { return bson.M{"$in": append([]T{}, values...)} }
