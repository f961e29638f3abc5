package mongolock_test

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/mongod"
	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/mongolock"
)

func TestBadArgumentsAreRefused(t *testing.T) {
	t.Parallel()
	c, memory := mongolock.NewInMemory()
	memory.SetAvailable(false) // None of them may need the server.
	long := strings.Repeat("x", 1<<20)
	for _, test := range []struct {
		name    string
		opt     mongolock.Option
		mention string
	}{
		{"", lasting, "name is empty"},
		{long, lasting, "shorten it to 512"},
		{"a\x00b", lasting, "NUL"},
		{"\xff", lasting, "not UTF-8"},
		{"x", mongolock.WithTTL(0), "TTL is 0s"},
		{"x", mongolock.WithTTL(-time.Second), "TTL is -1s"},
		{"x", mongolock.WithTTL(30), "TTL is 30ns"},
		{"x", mongolock.WithTTL(1<<63 - 1), "to a year"},
		{"x", mongolock.WithOwner(long), "owner is 1048576 bytes"},
		{"x", mongolock.WithValue(long), "shorten it to 4096"},
		{"x", mongolock.WithValue("\xff"), "value is not UTF-8"},
		{"x", mongolock.WithPermits(4, 3), "ask for 1 to 3"},
		{"x", mongolock.WithPermits(0, 3), "ask for 1 to 3"},
		{"x", mongolock.WithPermits(1, 0), "size is 0"},
		{"x", mongolock.WithMaxWait(-1), "maximum wait"},
		{"x", mongolock.WithMaxHold(0), "maximum hold"},
		{"x", mongolock.WithLongHold(-1), "long-hold"},
	} {
		_, err := c.Acquire(t.Context(), test.name, test.opt)
		wantErr(t, err, mongolock.ErrInvalid, test.mention)
		wantErr(t, mongolock.Validate(test.name, test.opt), mongolock.ErrInvalid)
		if len(err.Error()) > 300 {
			t.Errorf("the error is %d bytes long", len(err.Error()))
		}
	}
	wantErr(t, c.WithLock(t.Context(), "x", nil), mongolock.ErrInvalid)
	_, err := c.IsLocked(t.Context(), "")
	wantErr(t, err, mongolock.ErrInvalid)
	_, err = c.List(t.Context(), "", mongolock.WithPageSize(0))
	wantErr(t, err, mongolock.ErrInvalid, "page size")
	_, err = mongolock.New(t.Context(), nil)
	wantErr(t, err, mongolock.ErrInvalid)
}

func TestLargestArgumentsWork(t *testing.T) {
	t.Parallel()
	c := open(t, mongotest.DB(t))
	lease := acquire(t, c, strings.Repeat("n", 512), mongolock.WithTTL(365*24*time.Hour),
		mongolock.WithOwner(strings.Repeat("o", 256)), mongolock.WithValue(strings.Repeat("v", 4096)))
	lease, err := c.Adopt(t.Context(), handOver(t, lease))
	ok(t, err)
	wantHolder(t, c, lease)
}

func TestBadTicketsChangeNothing(t *testing.T) {
	t.Parallel()
	c, _ := mongolock.NewInMemory()
	other, _ := mongolock.NewInMemory()
	ticket := handOver(t, acquire(t, closing(t, c), "x"))
	bad := []string{"", "hello", ticket + "A", strings.ToUpper(ticket), strings.Repeat(ticket, 1000), handOver(t, acquire(t, other, "x"))}
	for i := range ticket {
		bad = append(bad, ticket[:i], ticket[:i]+string(ticket[i]^1)+ticket[i+1:])
	}
	for _, text := range bad {
		_, adopt := c.Adopt(t.Context(), text)
		_, extend := c.ExtendTicket(t.Context(), text, time.Minute)
		for _, err := range []error{adopt, extend, c.ReleaseTicket(t.Context(), text)} {
			if wantErr(t, err, mongolock.ErrBadTicket); strings.Contains(err.Error(), ticket[20:40]) {
				t.Fatalf("the error shows the secret: %v", err)
			}
		}
	}
	_, err := c.Adopt(t.Context(), ticket, mongolock.Shared())
	wantErr(t, err, mongolock.ErrInvalid)
	_, err = c.Adopt(t.Context(), ticket)
	ok(t, err)
}

func TestDocumentsThatAreNotOursStayUntouched(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	c, coll := open(t, db), db.Collection("locks")
	for name, test := range map[string]struct {
		doc     bson.M
		mention string
	}{
		"plain":        {bson.M{"balance": 10}, "not a lock"},
		"look-alike":   {bson.M{"fenceToken": "7", "claims": bson.M{"a": 1}, "expiresAt": time.Now()}, "not a lock"},
		"claims array": {bson.M{"claims": bson.A{1, 2}}, "not a lock"},
		"newer":        {bson.M{"lockFormat": 2, "fenceToken": 7, "claims": bson.M{}}, "upgrade"},
		"newer array":  {bson.M{"lockFormat": 2, "claims": bson.A{}}, "upgrade"},
	} {
		test.doc["_id"] = name
		_, err := coll.InsertOne(t.Context(), test.doc)
		ok(t, err)
		before := stored(t, coll, name)
		_, wait := c.Acquire(t.Context(), name)
		_, try := c.TryAcquire(t.Context(), name)
		_, read := c.IsLocked(t.Context(), name)
		for _, err := range []error{wait, try, read, c.Revoke(t.Context(), name, 7)} {
			wantErr(t, err, mongolock.ErrBadDocument, name, test.mention)
		}
		if after := stored(t, coll, name); !bytes.Equal(before, after) {
			t.Errorf("%v became %v", before, after)
		}
	}
	if page, err := c.List(t.Context(), "claims"); err != nil || len(page.Locks) > 0 {
		t.Errorf("listed %+v, %v", page, err)
	}
	_, err := c.List(t.Context(), "")
	wantErr(t, err, mongolock.ErrBadDocument, "upgrade")
}

// What the first release stored and handed out must work in every later one.
func TestFormatOneIsRead(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	var doc bson.D
	ok(t, bson.UnmarshalExtJSON([]byte(`{
		"_id": "x", "lockFormat": 1, "fenceToken": 1798212785332003,
		"updatedAt": {"$date": "2026-01-01T00:00:00Z"}, "expiresAt": {"$date": "2200-01-01T00:00:00Z"},
		"claims": {"0f8fad5b-d9cb-469f-a165-70867728950e": {
			"token": 1798212785332003, "owner": "api-1", "weight": 2, "limit": 3, "value": "v", "renewals": 4,
			"queuedAt": {"$date": "2026-01-01T00:00:00Z"}, "acquiredAt": {"$date": "2026-01-01T00:00:01Z"},
			"expiresAt": {"$date": "2200-01-01T00:00:00Z"}, "holding": [{"name": "y", "token": 5}]}}}`), false, &doc))
	_, err := db.Collection("locks").InsertOne(t.Context(), doc)
	ok(t, err)
	c := open(t, db)
	want := mongolock.Claim{
		Owner: "api-1", Value: "v", Token: 1798212785332003, Weight: 2, Limit: 3,
		Since: time.Date(2026, 1, 1, 0, 0, 1, 0, time.UTC), ExpiresAt: time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC),
	}
	if got := inspect(t, c, "x").Holders; len(got) != 1 || got[0] != want {
		t.Fatalf("read %+v", got)
	}
	if next := acquire(t, c, "x", mongolock.WithPermits(1, 3)); next.Token() != want.Token+1 {
		t.Fatalf("the next token is %d", next.Token())
	}
}

func TestFullQueueRefuses(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	c := open(t, db)
	acquire(t, c, "x", mongolock.Shared())
	readers := bson.M{}
	for i := range 1000 - 2 {
		readers[fmt.Sprint("claims.c", i)] = bson.M{"token": i + 1, "weight": 1, "expiresAt": time.Now().Add(time.Hour)}
	}
	_, err := db.Collection("locks").UpdateByID(t.Context(), "x", bson.M{"$set": readers})
	ok(t, err)
	last := acquire(t, c, "x", mongolock.Shared())
	_, err = c.Acquire(t.Context(), "x", mongolock.Shared())
	wantErr(t, err, mongolock.ErrQueueFull, "1000")
	ok(t, last.Release(t.Context()))
	acquire(t, c, "x", mongolock.Shared())
}

func TestUnfitCollectionsAreRefused(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	for name, test := range map[string]struct {
		key     string
		opts    *options.IndexOptionsBuilder
		mention string
	}{
		"eager":  {"expiresAt", options.Index().SetExpireAfterSeconds(0).SetName("other"), "WithRetention"},
		"plain":  {"expiresAt", options.Index(), "not a TTL index"},
		"unique": {"resource", options.Index().SetUnique(true), "unique index"},
		"stale":  {"updatedAt", options.Index().SetExpireAfterSeconds(60), "would delete"},
	} {
		_, err := db.Collection(name).Indexes().CreateOne(t.Context(), mongo.IndexModel{Keys: bson.M{test.key: 1}, Options: test.opts})
		ok(t, err)
		_, err = mongolock.New(t.Context(), db.Collection(name))
		wantMention(t, err, name, test.mention)
	}
	ok(t, db.CreateCollection(t.Context(), "folded", options.CreateCollection().SetCollation(&options.Collation{Locale: "en", Strength: 2})))
	_, err := mongolock.New(t.Context(), db.Collection("folded"))
	wantMention(t, err, "collation")
	for _, retention := range []time.Duration{0, -time.Hour, 1500 * time.Millisecond} {
		_, err = mongolock.New(t.Context(), db.Collection("locks"), mongolock.WithRetention(retention))
		wantErr(t, err, mongolock.ErrInvalid, "retention")
	}
	together(8, func(int) {
		if _, err := mongolock.New(t.Context(), db.Collection("locks")); err != nil {
			t.Errorf("racing to make the index: %v", err)
		}
	})
}

func TestUnreachableServerIsNamed(t *testing.T) {
	t.Parallel()
	// A listener that never answers, so that the port stays this test's own.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	ok(t, err)
	defer listener.Close()
	client, err := mongo.Connect(options.Client().ApplyURI("mongodb://app:hunter2@" + listener.Addr().String() + "/?serverSelectionTimeoutMS=200"))
	ok(t, err)
	defer func() { _ = client.Disconnect(context.Background()) }()
	_, err = mongolock.New(t.Context(), client.Database("app").Collection("locks"))
	if wantMention(t, err, "unavailable", "check the address", listener.Addr().String()); strings.Contains(err.Error(), "hunter2") {
		t.Fatalf("the error shows the password: %v", err)
	}
}

// One private server serves all that needs settings of its own.
func TestOnServerWithLoginsAndQuickTTLMonitor(t *testing.T) {
	t.Parallel()
	server := mongotest.Start(t, mongod.WithAuth(), mongod.WithArgs("--setParameter", "ttlMonitorSleepSecs=1"))
	loginAs := func(t *testing.T, uri, password string, actions ...string) *mongo.Database {
		client, err := mongo.Connect(options.Client().ApplyURI(loginWith(t, uri, password, actions...)))
		ok(t, err)
		t.Cleanup(func() { _ = client.Disconnect(context.Background()) })
		return client.Database(mongotest.Connect(t, uri).Name())
	}

	t.Run("least privilege", func(t *testing.T) {
		uri := mongotest.URIOn(t, server)
		db := loginAs(t, uri, "right", "find", "insert", "update", "remove")
		a, b := open(t, db), open(t, db)
		waitersAreServedInOrder(t, a, b)
		ok(t, acquire(t, a, "y").Transaction(t.Context(), func(ctx context.Context) error {
			_, err := db.Collection("orders").InsertOne(ctx, bson.M{})
			return err
		}))
	})
	t.Run("no rights", func(t *testing.T) {
		_, err := mongolock.New(t.Context(), loginAs(t, mongotest.URIOn(t, server), "right", "collStats").Collection("locks"))
		wantMention(t, err, "find, insert, update and remove")
	})
	t.Run("wrong password", func(t *testing.T) {
		_, err := mongolock.New(t.Context(), loginAs(t, mongotest.URIOn(t, server), "hunter2", "find").Collection("locks"))
		if wantMention(t, err, "check the user name"); strings.Contains(err.Error(), "hunter2") {
			t.Fatalf("the error shows the password: %v", err)
		}
	})
	t.Run("tokens rise after the TTL index deletes a name", func(t *testing.T) {
		db := mongotest.Connect(t, mongotest.URIOn(t, server))
		c, coll := open(t, db, mongolock.WithRetention(time.Second)), db.Collection("locks")
		_, err := coll.InsertOne(t.Context(), bson.M{"_id": "not a lock", "expiresAt": time.Now().Add(-time.Hour)})
		ok(t, err)
		held := acquire(t, c, "held", lasting, mongolock.Shared())
		acquire(t, c, "held", append(lapsing, mongolock.Shared())...)
		first := acquire(t, c, "idle", lapsing...)
		mongotest.Eventually(t, "the deletion", func() bool { return coll.FindOne(t.Context(), bson.M{"_id": "idle"}).Err() != nil })
		if second := acquire(t, c, "idle"); second.Token() <= first.Token() {
			t.Fatalf("token %d follows %d", second.Token(), first.Token())
		}
		wantHolder(t, c, held)
		stored(t, coll, "not a lock")
	})
}

func TestCappedCollectionIsRefused(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	ok(t, db.CreateCollection(t.Context(), "capped", options.CreateCollection().SetCapped(true).SetSizeInBytes(4096)))
	_, err := mongolock.New(t.Context(), db.Collection("capped"))
	wantMention(t, err, "it is capped", "ordinary collection")
	open(t, db) // Its neighbours are not.
}

func TestNilOptionsAreSkipped(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	c := open(t, db, nil)
	lease := acquire(t, c, "x", nil)
	ok(t, lease.Transaction(t.Context(), func(context.Context) error { return nil }, nil))
	ok(t, mongolock.Update(t.Context(), lease, newList(t, db), theList, func(list) (bson.M, error) { return bson.M{}, nil }, nil))
	_, err := c.List(t.Context(), "", nil)
	ok(t, err)
}

func TestTransactionOnAnotherClientNamesTheCure(t *testing.T) {
	t.Parallel()
	uri := mongotest.URI(t)
	lease, coll := acquire(t, dial(t, uri), "x"), newList(t, mongotest.Connect(t, uri))
	err := lease.Transaction(t.Context(), func(ctx context.Context) error { return coll.FindOne(ctx, theList).Err() })
	wantErr(t, err, mongo.ErrWrongClient, "WithMongoClient")
}
