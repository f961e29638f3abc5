// Package mongostore keeps the runner's documents in MongoDB. It has every query.
package mongostore

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/runner/internal/store"
)

// Store is the collections of one namespace. Only InsertInTransaction and store.Merging join
// a caller's session.
type Store struct {
	Clock *ServerClock
	// Locks is where the namespace's election and its jobs' semaphores live.
	Locks *mongo.Collection

	db                           *mongo.Database
	sharded                      bool
	runs, schedules, nodes, meta *mongo.Collection
	rates                        *mongo.Collection
	latestRuns                   *mongo.Collection // the runs, with writes that a majority may not have yet
	reports                      reportQueues
	ratesIndexed                 atomic.Bool
	indexes                      atomic.Pointer[indexNames]
	inserts                      *batcher[*store.Run, store.Inserted]
	updates                      *batcher[write, bool]
	transactions                 *transactions
	smallPool                    atomic.Bool // the client has no connection to spare for a change stream
}

var _ store.Store = (*Store)(nil)

// Open checks the namespace's format and creates the indexes that it cannot do without. A write that
// is shared between callers is given up after timeout.
func Open(ctx context.Context, db *mongo.Database, namespace string, timeout time.Duration) (*Store, error) {
	ctx = driver.WithoutSession(ctx)
	// Safety must not depend on how the caller's client is set up.
	db = db.Client().Database(db.Name(), options.Database().
		SetWriteConcern(writeconcern.Majority()).
		SetReadConcern(readconcern.Majority()).
		SetReadPreference(readpref.Primary()).
		SetRegistry(bson.NewRegistry()).
		SetBSONOptions(&options.BSONOptions{}))
	collection := func(name string) *mongo.Collection { return db.Collection("tenure_" + namespace + "_" + name) }
	m := &Store{
		Clock: &ServerClock{db: db, read: readClocks}, db: db,
		Locks: collection("locks"), runs: collection("runs"), schedules: collection("schedules"),
		nodes: collection("nodes"), meta: collection("meta"), rates: collection("rates"),
	}
	m.latestRuns = m.runs.Clone(options.Collection().SetReadConcern(readconcern.Local()))
	m.inserts = &batcher[*store.Run, store.Inserted]{flush: m.insert, timeout: timeout}
	m.updates = &batcher[write, bool]{flush: m.writeTogether, timeout: timeout}

	if err := m.Clock.Sync(ctx); err != nil {
		return nil, err
	}
	deployment, err := driver.Describe(ctx, db)
	if err != nil {
		return nil, fmt.Errorf("reach MongoDB: %w", err)
	}
	m.sharded = deployment.Topology == driver.Sharded
	m.transactions = newTransactions(m.meta, m.Clock, deployment.Topology == driver.ReplicaSet)
	if err := m.checkMeta(ctx, namespace); err != nil {
		return nil, err
	}
	return m, m.openIndexes(ctx)
}

// InTransaction reports whether ctx carries a transaction of the caller's.
func InTransaction(ctx context.Context) bool {
	session := mongo.SessionFromContext(ctx)
	return session != nil && session.TransactionRunning()
}
