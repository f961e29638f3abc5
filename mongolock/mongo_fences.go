package mongolock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/driver"
)

const (
	// fenceRetention is far longer than any transaction can stay open.
	fenceRetention = 24 * time.Hour

	// transactionPatience outlasts a transaction that a dead holder left open,
	// which MongoDB aborts within 90 seconds.
	transactionPatience = 2 * time.Minute
)

var (
	errStandalone = errors.New("a standalone server has no transactions; use mongolock.Update, or run MongoDB as a replica set, which may have one member")
	errUnseen     = errors.New("the transaction does not see the lease; its document was deleted, or WithMongoClient's client is not connected to the same deployment as the locks")
)

func (s *mongoStore) fences(client *mongo.Client) *mongo.Collection {
	return client.Database(s.coll.Database().Name()).Collection(s.coll.Name()+".fences", durable())
}

// transact writes the name's fence document and reads the claim, in fn's own
// transaction. If a successor's transaction commits first, either this one
// conflicts with it on the fence, or it started later and does not see the claim.
//
// The lock document is only read: a transaction left open by a frozen holder
// blocks writes to what it has written, which would keep the lock from moving on.
func (s *mongoStore) transact(ctx context.Context, ref claimRef, cfg transactionConfig, fn func(context.Context) error) error {
	if err := s.prepareFences(ctx); err != nil {
		return err
	}
	client := cfg.client
	if client == nil {
		client = s.coll.Database().Client()
	}
	session, err := client.StartSession()
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), commandTimeout)
		defer cancel()
		session.EndSession(ctx)
	}()

	fences, locks := s.fences(client), client.Database(s.coll.Database().Name()).Collection(s.coll.Name())
	touch := bson.D{{Key: "$inc", Value: field("transactions", int64(1))}, {Key: "$currentDate", Value: field("usedAt", true)}}
	return runTransaction(ctx, session, func(ctx context.Context) error {
		if _, err := fences.UpdateOne(ctx, field("_id", ref.name), touch, options.UpdateOne().SetUpsert(true)); err != nil {
			return err
		}
		rec, err := readRecord(ctx, locks, ref.name)
		if err != nil {
			return err
		}
		unadopted := func(c *claim) bool { return c.token == ref.token && c.id != ref.id }
		if rec.fenceToken < ref.token || slices.ContainsFunc(rec.claims, unadopted) {
			// A mongos may pick a snapshot from before the claim was made or adopted.
			return errUnseen
		}
		// The expiry does not count: the snapshot lacks the latest renewals, and
		// nobody is granted the name while the claim is there.
		rec.now = time.Time{}
		if _, why := rec.usable(ref); why != nil {
			return refusal{why}
		}
		return fn(ctx)
	})
}

// runTransaction repeats a transaction that certainly did not commit.
func runTransaction(ctx context.Context, session *mongo.Session, fn func(context.Context) error) error {
	start := time.Now()
	giveUp := start.Add(transactionPatience)
	for n := 0; ; n++ {
		err := driver.Transact(ctx, session, giveUp, fn)
		again := driver.Repeatable(err) || (errors.Is(err, errUnseen) && time.Since(start) < briefPatience)
		if !again || time.Now().After(giveUp) {
			return err
		}
		if !driver.Sleep(ctx, driver.Backoff(n, 500*time.Millisecond)) {
			return fmt.Errorf("%w (last attempt: %v)", ended(ctx), err) //nolint:errorlint // The context is the cause.
		}
	}
}

// prepareFences runs before a client's first transaction.
func (s *mongoStore) prepareFences(ctx context.Context) error {
	if s.fencesReady.Load() {
		return nil
	}
	server, err := driver.Describe(ctx, s.coll.Database())
	if err != nil {
		return err
	}
	if server.Topology == driver.Standalone {
		return errStandalone
	}
	// The index only tidies up, so transactions do without it, or with another on its field.
	_, err = driver.EnsureIndexes(ctx, s.fences(s.coll.Database().Client()), driver.Index{Keys: field("usedAt", 1), ExpireAfter: driver.Seconds(fenceRetention)})
	if err != nil && !driver.HasCode(err, driver.CodeIndexOptionsConflict, driver.CodeIndexKeySpecsConflict) {
		return err
	}
	s.fencesReady.Store(true)
	return nil
}
