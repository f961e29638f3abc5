package driver_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/internal/faultnet"
	"github.com/tenure/tenure/internal/mongotest"
)

func TestMain(m *testing.M) { mongotest.Main(m) }

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func kinds(err error) (found string) {
	for _, kind := range []struct {
		name string
		is   func(error) bool
	}{
		{"transient", driver.Transient}, {"unapplied", driver.NotApplied}, {"unauthorized", driver.Unauthorized},
		{"login", driver.LoginFailed}, {"hopeless", driver.Hopeless},
	} {
		if kind.is(err) {
			found += kind.name + ";"
		}
	}
	return found
}

func TestAnswersAreClassified(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		err  error
		want string
	}{
		{mongo.CommandError{Code: 462}, "transient;"},
		{mongo.CommandError{Code: 99999, Labels: []string{"SystemOverloadedError", "NoWritesPerformed"}}, "transient;"},
		{mongo.CommandError{Code: 10107}, "transient;"},
		{mongo.WriteException{WriteErrors: mongo.WriteErrors{{Code: 365}}}, "transient;"},
		{mongo.WriteException{WriteConcernError: &mongo.WriteConcernError{Code: 64}}, "transient;"},
		{mongo.BulkWriteException{WriteConcernError: &mongo.WriteConcernError{Code: 91}}, "transient;"},
		{mongo.WriteException{WriteConcernError: &mongo.WriteConcernError{Code: 100}}, ""},
		{mongo.WriteException{WriteErrors: mongo.WriteErrors{{Code: 11000}}}, ""},
		{mongo.CommandError{Code: 13}, "unauthorized;hopeless;"},
		{mongo.CommandError{Code: 8000, Message: "user is not allowed to do action [find] on [a.b]"}, "unauthorized;hopeless;"},
		{mongo.CommandError{Code: 8000, Message: "bad auth : Authentication failed."}, "login;hopeless;"},
		{mongo.CommandError{Code: 8000, Message: "you are over your space quota"}, ""},
		{mongo.ErrClientDisconnected, "hopeless;"},
		{context.DeadlineExceeded, "transient;"},
		{context.Canceled, ""},
	} {
		if got := kinds(fmt.Errorf("acquire %q: %w", "bad auth", test.err)); got != test.want {
			t.Errorf("%#v is %q, want %q", test.err, got, test.want)
		}
	}
}

func TestTheDriversOwnErrorsAreClassified(t *testing.T) {
	t.Parallel()
	uri, network := mongotest.URI(t), faultnet.New()
	quick := options.Client().SetRetryWrites(false).SetServerSelectionTimeout(time.Second)
	insert := func(db *mongo.Database, want string) {
		t.Helper()
		if _, err := db.Collection("c").InsertOne(t.Context(), bson.D{}); kinds(err) != want {
			t.Errorf("%v is %q, want %q", err, kinds(err), want)
		}
	}
	db := mongotest.Connect(t, uri, network.Options(), quick)
	mongotest.Eventually(t, "the server", func() bool { return db.Client().Ping(t.Context(), nil) == nil })
	network.LoseReply("insert")
	insert(db, "transient;")
	network.Cut()
	insert(mongotest.Connect(t, uri, network.Options(), quick), "transient;unapplied;")
	network.Heal()

	stranger := mongotest.Connect(t, uri, options.Client().SetAuth(options.Credential{Username: "nobody", Password: "wrong"}))
	insert(stranger, "login;hopeless;")
	if _, err := driver.ListIndexes(t.Context(), stranger.Collection("c")); !driver.LoginFailed(err) {
		t.Errorf("%v is no failed login", err)
	}
}

func TestAnEquivalentIndexServesUnderAnyName(t *testing.T) {
	t.Parallel()
	var sent mongotest.Recorder
	db := mongotest.DB(t, sent.Options())
	coll, exists := db.Collection("c"), bson.D{{Key: "$exists", Value: true}}
	_, err := coll.Indexes().CreateMany(t.Context(), []mongo.IndexModel{
		{Keys: bson.D{{Key: "at", Value: 1.0}}, Options: options.Index().SetName("theirs").SetExpireAfterSeconds(60)},
		{Keys: bson.D{{Key: "slot", Value: 1}}, Options: options.Index().SetName("not unique")},
	})
	ok(t, err)
	expiry := driver.Index{Name: "expiry", Keys: bson.D{{Key: "at", Value: 1}}, Partial: bson.D{{Key: "at", Value: exists}}, ExpireAfter: driver.Seconds(time.Minute)}
	unique := driver.Index{Name: "slot", Keys: bson.D{{Key: "slot", Value: 1}}, Partial: bson.D{{Key: "slot", Value: exists}}, Unique: true}

	off := mongotest.FailCommand(t, db, mongotest.Failure{Commands: []string{"createIndexes"}, ErrorCode: 8000})
	lacking, err := driver.EnsureIndexes(t.Context(), coll, expiry, unique)
	off()
	if err != nil || len(lacking) != 1 || lacking[0].Name != "slot" {
		t.Fatalf("a user who may not create indexes lacks %v: %v", lacking, err)
	}
	sent.Reset()
	for range 2 {
		if lacking, err := driver.EnsureIndexes(t.Context(), coll, expiry, unique); err != nil || lacking != nil {
			t.Fatalf("lacking %v: %v", lacking, err)
		}
	}
	if have, err := driver.ListIndexes(t.Context(), coll); len(have) != 4 || sent.Count("createIndexes") != 1 {
		t.Fatalf("after %v there are %v: %v", sent.Names(), have, err)
	}
	expiry.ExpireAfter, expiry.Partial = driver.Seconds(time.Hour), nil
	if _, err := driver.EnsureIndexes(t.Context(), coll, expiry); !driver.HasCode(err, driver.CodeIndexOptionsConflict) {
		t.Fatalf("an index with another expiry gave %v", err)
	}
}

func TestStreamOpensAgainAfterADropAndTellsOfARefusal(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	coll, opened, closed, ids := db.Collection("c"), make(chan bool, 100), make(chan error, 100), make(chan string, 100)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	defer func() { cancel(); <-done }()
	go func() {
		defer close(done)
		driver.Stream{
			Collection: coll, Pipeline: bson.A{bson.M{"$match": bson.M{"operationType": "insert"}}},
			Opened: func() { opened <- true },
			Closed: func(err error) { closed <- err },
			Event:  func(e bson.Raw) { ids <- e.Lookup("documentKey", "_id").StringValue() },
		}.Follow(ctx)
	}()
	insert := func(id string) (arrived func() bool) {
		_, err := coll.InsertOne(t.Context(), bson.M{"_id": id})
		ok(t, err)
		_, err = db.Collection("other").InsertOne(t.Context(), bson.M{}) // so that no later stream starts at it
		ok(t, err)
		return func() bool { return len(ids) > 0 && <-ids == id }
	}
	mongotest.Receive(t, "the stream", opened)
	mongotest.Eventually(t, "the event", insert("before"))
	ok(t, coll.Drop(t.Context()))
	if err := mongotest.Receive(t, "the stream's end", closed); err == nil || errors.Is(err, driver.ErrNoStreams) {
		t.Fatalf("a drop ended it with %v", err)
	}
	// A new stream starts at the last committed write. While that is the drop, it ends again at once.
	for n, seen := 0, false; !seen; n++ {
		mongotest.Receive(t, "a new stream", opened)
		arrived := insert(fmt.Sprint("after ", n))
		mongotest.Eventually(t, "the event, or the stream's end", func() bool {
			seen = arrived()
			return seen || len(closed) > 0 && <-closed != nil
		})
	}
	mongotest.FailCommand(t, db, mongotest.Failure{Commands: []string{"getMore", "aggregate"}, ErrorCode: 8000})
	mongotest.Eventually(t, "the refusal", func() bool { return len(closed) > 0 && errors.Is(<-closed, driver.ErrNoStreams) })
}

func TestOnlyAnAbortedTransactionIsRepeatable(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	coll := db.Collection("c")
	ok(t, db.CreateCollection(t.Context(), "c"))
	session, err := db.Client().StartSession()
	ok(t, err)
	defer session.EndSession(t.Context())
	transact := func(limit time.Duration, then func()) error {
		return driver.Transact(t.Context(), session, time.Now().Add(limit), func(ctx context.Context) error {
			defer then()
			_, err := coll.InsertOne(ctx, bson.D{})
			return err
		})
	}
	ok(t, transact(time.Minute, func() { ok(t, driver.KillSessions(t.Context(), db.Client())) }))
	if err := transact(time.Minute, func() { ok(t, driver.KillSessions(t.Context(), db.Client(), driver.IDOf(session))) }); !driver.Repeatable(err) {
		t.Fatalf("a killed transaction gave %v", err)
	}

	const lockTimeout = 24
	mislabelled := mongotest.Failure{Commands: []string{"commitTransaction"}, Times: 1, ErrorCode: lockTimeout, ErrorLabels: []string{"TransientTransactionError"}}
	mongotest.FailCommand(t, db, mislabelled)
	ok(t, transact(time.Minute, func() {}))
	mongotest.FailCommand(t, db, mislabelled)
	if err := transact(0, func() {}); !errors.Is(err, driver.ErrCommitUnknown) || driver.Repeatable(err) {
		t.Fatalf("a commit without an answer gave %v", err)
	}
	if n, err := coll.CountDocuments(t.Context(), bson.D{}); n != 2 {
		t.Fatalf("%d transactions were committed, want 2: %v", n, err)
	}
	ok(t, driver.KillSessions(t.Context(), db.Client(), driver.IDOf(session))) // It would hold up the database's drop.
}
