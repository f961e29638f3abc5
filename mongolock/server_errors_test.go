package mongolock_test

import (
	"context"
	"errors"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/faultnet"
	"github.com/tenure/tenure/internal/mongod"
	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/mongolock"
)

// The driver labels its "pool cleared" error as it would an aborted transaction.
func TestCommitWhoseRepeatMeetsAClearedPoolIsAppliedOnce(t *testing.T) {
	t.Parallel()
	network := faultnet.New()
	var db *mongo.Database
	var committed, cleared atomic.Bool
	var again sync.WaitGroup
	mend := make(chan struct{})
	// Another command clears the pool between the repeat's choice of a server and
	// its request for a connection, and the pool stays so until it has been asked.
	pool := &event.PoolMonitor{Event: func(e *event.PoolEvent) {
		switch {
		case e.Type == event.ConnectionCheckOutStarted && committed.CompareAndSwap(true, false):
			network.LoseReply("ping")
			network.DelayRequests(100 * time.Millisecond)
			_ = db.Client().Ping(t.Context(), nil)
		case e.Type == event.ConnectionCheckOutFailed && cleared.CompareAndSwap(false, true):
			close(mend)
		}
	}}
	first := sync.OnceFunc(func() { committed.Store(true) })
	commands := &event.CommandMonitor{Failed: func(_ context.Context, e *event.CommandFailedEvent) {
		if e.CommandName == "commitTransaction" {
			first()
		}
	}}
	uri := mongotest.URI(t)
	db = mongotest.Connect(t, uri, network.Options(), options.Client().SetPoolMonitor(pool).SetMonitor(commands).SetRetryReads(false))
	accounts := db.Collection("accounts")
	_, err := accounts.InsertOne(t.Context(), bson.M{"_id": "a", "balance": 100})
	ok(t, err)
	lease := acquire(t, dial(t, uri), "a", lasting)

	// The driver's own repeat would report the first error, so the first reply is kept until the attempt times out.
	network.HoldReply("commitTransaction")
	again.Go(func() {
		select {
		case <-mend:
			network.Heal()
		case <-t.Context().Done():
		}
	})
	t.Cleanup(again.Wait)
	ok(t, lease.Transaction(t.Context(), func(ctx context.Context) error {
		_, err := accounts.UpdateByID(ctx, "a", bson.M{"$inc": bson.M{"balance": -30}})
		return err
	}, mongolock.WithMongoClient(db.Client())))
	if balance := stored(t, accounts, "a").Lookup("balance").AsInt64(); balance != 70 || !cleared.Load() {
		t.Fatalf("the balance is %d, want 70; a command met a cleared pool: %v", balance, cleared.Load())
	}
}

func TestOverloadIsRiddenOut(t *testing.T) {
	t.Parallel()
	uri := mongotest.URI(t)
	db := mongotest.Connect(t, uri)
	a, b, coll := open(t, db), dial(t, uri), newList(t, db)
	holder, writer := acquire(t, a, "x", lasting), acquire(t, a, "list", lasting)
	waiter := enqueue(t.Context(), t, b, "x", mongolock.WithTTL(3*time.Second))
	const rateLimitExceeded = 462
	off := mongotest.FailCommand(t, db, mongotest.Failure{
		Commands:  []string{"findAndModify", "update", "find", "aggregate", "getMore"},
		ErrorCode: rateLimitExceeded, ErrorLabels: []string{"SystemOverloadedError"},
	})
	newcomer, results := start(t.Context(), b, "y"), make(chan error, 2)
	go func() { results <- holder.Release(t.Context()) }()
	go func() { results <- appendInTransaction(t.Context(), writer, coll, "a", func() {}) }()
	time.Sleep(time.Second)
	off()
	ok(t, errors.Join(<-results, <-results))
	wantHolder(t, a, waiter.granted(t))
	wantHolder(t, a, newcomer.granted(t))
	wantItems(t, coll, "a")
}

// loginWith makes a user who may only take the actions in uri's database, and
// returns uri with that user's name and the given password, which is "right".
func loginWith(t *testing.T, uri, password string, actions ...string) string {
	t.Helper()
	admin := mongotest.Connect(t, uri)
	ok(t, admin.RunCommand(t.Context(), bson.D{{Key: "createRole", Value: "app"}, {Key: "roles", Value: bson.A{}}, {Key: "privileges", Value: bson.A{
		bson.M{"resource": bson.M{"db": admin.Name(), "collection": ""}, "actions": actions},
	}}}).Err())
	ok(t, admin.RunCommand(t.Context(), bson.D{{Key: "createUser", Value: "app"}, {Key: "pwd", Value: "right"}, {Key: "roles", Value: bson.A{"app"}}}).Err())
	u, err := url.Parse(uri)
	ok(t, err)
	query := u.Query()
	query.Set("authSource", admin.Name())
	u.User, u.RawQuery = url.UserPassword("app", password), query.Encode()
	return u.String()
}

func TestSuccessorAbortsAnAbandonedTransaction(t *testing.T) {
	t.Parallel()
	for name, serve := range map[string]func(*testing.T) string{
		"shared server": func(t *testing.T) string { return mongotest.URI(t) },
		"mongos": func(t *testing.T) string {
			uri := mongotest.URIOn(t, mongotest.Start(t, mongod.WithShards(2)))
			db := mongotest.Connect(t, uri)
			for _, coll := range []string{"locks", "locks.fences", "lists"} {
				shard := bson.D{{Key: "shardCollection", Value: db.Name() + "." + coll}, {Key: "key", Value: bson.M{"_id": "hashed"}}}
				ok(t, db.Client().Database("admin").RunCommand(t.Context(), shard).Err())
			}
			return uri
		},
		"least privilege": func(t *testing.T) string {
			return loginWith(t, mongotest.URIOn(t, mongotest.Start(t, mongod.WithAuth())), "right", "find", "insert", "update", "remove")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			uri := serve(t)
			first, second := mongotest.Connect(t, uri), mongotest.Connect(t, uri)
			coll, next := newList(t, first), open(t, second)
			frozen := acquire(t, open(t, first), "list", mongolock.WithTTL(2*time.Second), mongolock.WithoutRenewal())
			err := frozen.Transaction(t.Context(), func(ctx context.Context) error {
				if err := appendUnfenced(ctx, frozen, coll, "frozen", func() {}); err != nil {
					return err
				}
				// MongoDB by itself would not abort this transaction within a minute.
				limit, cancel := context.WithTimeout(t.Context(), 45*time.Second)
				defer cancel()
				if err := appendInTransaction(limit, acquire(t, next, "list"), second.Collection("lists"), "successor", func() {}); err != nil {
					t.Errorf("the successor: %v", err)
				}
				return nil
			})
			wantErr(t, err, mongolock.ErrFenced)
			wantItems(t, coll, "successor")
		})
	}
}

// succeedSoon fails unless a successor commits sooner than MongoDB would abort what is in its way.
func succeedSoon(t *testing.T, c *mongolock.Client, coll *mongo.Collection) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 45*time.Second)
	defer cancel()
	ok(t, appendInTransaction(ctx, acquire(t, c, "list"), coll, "successor", func() {}))
	wantItems(t, coll, "successor")
}

// The abort finds nothing to abort, and the transaction begins after its holder has given up on it.
func TestSuccessorAbortsATransactionWhoseFirstWriteCameLate(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	lease, coll := acquire(t, r.shaky, "list", lasting), newList(t, r.db)
	ctx, cancel := context.WithCancel(t.Context())
	notice, fence := r.network.HoldRequest("update locks.fences"), r.network.HoldRequest("update locks.fences")
	result := make(chan error, 1)
	go func() { result <- lease.Transaction(ctx, func(context.Context) error { return nil }) }()
	mongotest.Receive(t, "the notice", notice.Caught())
	notice.Release()
	mongotest.Receive(t, "the write to the fence", fence.Caught())
	cancel()
	wantErr(t, mongotest.Receive(t, "Transaction to return", result), context.Canceled)
	fence.Release()
	mongotest.Receive(t, "the late write's answer", fence.Answered())
	ok(t, lease.Release(t.Context()))
	succeedSoon(t, r.steady, coll)
}

func TestSuccessorAbortsATransactionWhoseAbortWasRefused(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	c, coll := open(t, db), newList(t, db)
	revoked := acquire(t, c, "list", lasting)
	_, err := db.Collection("locks").UpdateByID(t.Context(), "list", bson.M{"$set": bson.M{"claims": bson.M{}}})
	ok(t, err)
	const rateLimitExceeded = 462
	off := mongotest.FailCommand(t, db, mongotest.Failure{Commands: []string{"abortTransaction"}, ErrorCode: rateLimitExceeded})
	wantErr(t, appendInTransaction(t.Context(), revoked, coll, "revoked", func() {}), mongolock.ErrFenced)
	off()
	succeedSoon(t, open(t, db), coll)
}

// A shard that restarts forgets its part of a transaction, and the other shard keeps its own.
func TestSuccessorAbortsATransactionThatIsLeftOnlyOnTheShardWithTheData(t *testing.T) {
	t.Parallel()
	server := mongotest.Start(t, mongod.WithShards(2))
	uri := mongotest.URIOn(t, server)
	db := mongotest.Connect(t, uri)
	data := db.Client().Database("data")
	for name, shard := range map[string]string{db.Name(): "shard0", data.Name(): "shard1"} {
		ok(t, db.Client().Database("admin").RunCommand(t.Context(), bson.D{{Key: "enableSharding", Value: name}, {Key: "primaryShard", Value: shard}}).Err())
	}
	c, coll := open(t, db), newList(t, data)
	frozen := acquire(t, c, "list", lasting)
	err := frozen.Transaction(t.Context(), func(ctx context.Context) error {
		ok(t, appendUnfenced(ctx, frozen, coll, "frozen", func() {}))
		_, err := server.Members()[0].Command(t.Context(), bson.D{{Key: "killAllSessions", Value: bson.A{}}})
		ok(t, err)
		ok(t, frozen.Release(t.Context()))
		succeedSoon(t, c, coll)
		return nil
	})
	wantErr(t, err, mongolock.ErrFenced)
}

func TestTransactionsOfValidLeasesAreLeftAloneAndLeaveOnlyTheFence(t *testing.T) {
	t.Parallel()
	var sent mongotest.Recorder
	db := mongotest.DB(t, sent.Options())
	c, coll := open(t, db), newList(t, db)
	declined, earlier := errors.New("declined"), acquire(t, c, "list")
	ok(t, appendInTransaction(t.Context(), earlier, coll, "a", func() {}))
	wantErr(t, earlier.Transaction(t.Context(), func(context.Context) error { return declined }), declined)
	ok(t, earlier.Release(t.Context()))

	one, other, done := acquire(t, c, "list", mongolock.Shared()), acquire(t, c, "list", mongolock.Shared()), make(chan error, 1)
	ok(t, appendInTransaction(t.Context(), one, coll, "b", sync.OnceFunc(func() {
		before := sent.Count("abortTransaction")
		go func() { done <- appendInTransaction(t.Context(), other, coll, "c", func() {}) }()
		mongotest.Eventually(t, "two conflicts", func() bool { return sent.Count("abortTransaction") >= before+2 })
	})))
	ok(t, <-done)
	wantItems(t, coll, "a", "b", "c")
	left, err := db.Collection("locks.fences").CountDocuments(t.Context(), bson.M{})
	if kills, open := sent.Count("killSessions"), db.Client().NumberSessionsInProgress(); err != nil || left != 1 || kills+open > 0 {
		t.Fatalf("%d documents among the fences, %d kills and %d sessions not ended: %v", left, kills, open, err)
	}
}

func TestAnyIndexOnTheFencesServes(t *testing.T) {
	t.Parallel()
	for _, seconds := range []int32{86400, 7 * 86400} {
		db := mongotest.DB(t)
		_, err := db.Collection("locks.fences").Indexes().CreateOne(t.Context(), mongo.IndexModel{
			Keys: bson.M{"usedAt": 1}, Options: options.Index().SetName("by an administrator").SetExpireAfterSeconds(seconds),
		})
		ok(t, err)
		ok(t, appendInTransaction(t.Context(), acquire(t, open(t, db), "list"), newList(t, db), "a", func() {}))
	}
}

func TestAtlasRefusalsTakeTheFallbacks(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	const atlasError = 8000
	mongotest.FailCommand(t, db, mongotest.Failure{Commands: []string{"listCollections", "listIndexes", "createIndexes", "aggregate"}, ErrorCode: atlasError})
	c := open(t, db)
	holder := acquire(t, c, "list")
	waiter := enqueue(t.Context(), t, open(t, db), "list")
	ok(t, appendInTransaction(t.Context(), holder, newList(t, db), "a", func() {}))
	ok(t, holder.Release(t.Context()))
	waiter.granted(t)
}
