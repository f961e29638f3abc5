package runner_test

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// examined returns how many index keys and documents of the runs the server examines during work.
// A change stream examines the oplog, which other tests fill, so it does not count.
func examined(t *testing.T, db *mongo.Database, work func()) (total int64) {
	t.Helper()
	ctx, profile := t.Context(), db.Collection("system.profile")
	setLevel := func(level int) { check(t, db.RunCommand(ctx, bson.D{{Key: "profile", Value: level}}).Err()) }
	check(t, profile.Drop(ctx))
	check(t, db.CreateCollection(ctx, profile.Name(), options.CreateCollection().SetCapped(true).SetSizeInBytes(256<<20)))
	setLevel(2)
	work()
	setLevel(0)
	var entries []bson.Raw
	check(t, must(profile.Find(ctx, bson.M{"ns": db.Name() + "." + runsOf(db).Name()}))(t).All(ctx, &entries))
	for _, entry := range entries {
		if !bytes.Contains(entry, []byte("$changeStream")) {
			keys, _ := entry.Lookup("keysExamined").AsInt64OK()
			docs, _ := entry.Lookup("docsExamined").AsInt64OK()
			total += keys + docs
		}
	}
	if len(entries) == 0 {
		t.Fatal("the profiler saw nothing")
	}
	return total
}

// oplogBytes returns the size of the oplog's entries for the runs of db, in transactions or not.
func oplogBytes(t *testing.T, db *mongo.Database) int64 {
	t.Helper()
	ns := db.Name() + "." + runsOf(db).Name()
	var sums []struct{ Bytes int64 }
	check(t, must(db.Client().Database("local").Collection("oplog.rs").Aggregate(t.Context(), bson.A{
		bson.M{"$match": bson.M{"$or": bson.A{bson.M{"ns": ns}, bson.M{"o.applyOps.ns": ns}}}},
		bson.M{"$group": bson.M{"_id": nil, "bytes": bson.M{"$sum": bson.M{"$bsonSize": "$$ROOT"}}}},
	}))(t).All(t.Context(), &sums))
	if len(sums) == 0 {
		t.Fatal("the oplog has nothing of the runs")
	}
	return sums[0].Bytes
}

// A link counts the bytes that a client reads, and can limit their rate over all its connections.
type link struct {
	bytesPerSecond int64 // 0 is no limit
	read           atomic.Int64

	mu        sync.Mutex
	busyUntil time.Time
}

func (l *link) options() *options.ClientOptions { return options.Client().SetDialer(l) }

func (l *link) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return linkConn{conn, l}, nil
}

// carry returns when n more bytes have had the time to pass.
func (l *link) carry(n int) {
	if l.read.Add(int64(n)); l.bytesPerSecond == 0 {
		return
	}
	l.mu.Lock()
	if now := time.Now(); l.busyUntil.Before(now) {
		l.busyUntil = now
	}
	l.busyUntil = l.busyUntil.Add(time.Duration(int64(n) * int64(time.Second) / l.bytesPerSecond))
	wait := time.Until(l.busyUntil)
	l.mu.Unlock()
	time.Sleep(wait)
}

type linkConn struct {
	net.Conn
	link *link
}

func (c linkConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p[:min(len(p), 128<<10)])
	c.link.carry(n)
	return n, err
}

// atMost fails the test if got is more than limit times base, and logs the ratio in any case.
func atMost(t *testing.T, what string, got, base int64, limit float64) {
	t.Helper()
	report := t.Logf
	if float64(got) > limit*float64(base) {
		report = t.Errorf
	}
	report("%s: %d against %d is %.2f times, and the limit is %v", what, got, base, float64(got)/float64(base), limit)
}
