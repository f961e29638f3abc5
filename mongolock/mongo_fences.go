package mongolock

import (
	"cmp"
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

	// transactionRetryTime outlasts an abandoned transaction that cannot be
	// killed, which MongoDB aborts within 90 seconds.
	transactionRetryTime = 2 * time.Minute
)

var (
	errStandalone = errors.New("a standalone server has no transactions; use mongolock.Update, or run MongoDB as a replica set, which may have one member")
	errUnseen     = errors.New("the transaction does not see the lease; its document was deleted, or WithMongoClient's client is not connected to the same deployment as the locks")
)

func (s *mongoStore) fences(client *mongo.Client) *mongo.Collection {
	return client.Database(s.coll.Database().Name()).Collection(s.coll.Name()+".fences", durable().SetRegistry(s.registry))
}

// A fencedTransaction is one call of [Lease.Transaction].
type fencedTransaction struct {
	claimRef
	store         *mongoStore
	fences, locks *mongo.Collection // on the session's client
	session       *mongo.Session

	blocked       bool // the last attempt met another transaction on the fence, which aborted it
	deletesNotice bool // the last attempt does, if it commits
}

func (s *mongoStore) transact(ctx context.Context, ref claimRef, cfg transactionConfig, fn func(context.Context) error) error {
	if err := retryWithin(ctx, time.Now().Add(transactionRetryTime), s.prepareFences); err != nil {
		return err
	}
	client := cmp.Or(cfg.client, s.coll.Database().Client())
	session, err := client.StartSession()
	if err != nil {
		return err
	}
	t := &fencedTransaction{
		claimRef: ref, store: s, session: session,
		fences: s.fences(client), locks: client.Database(s.coll.Database().Name()).Collection(s.coll.Name()),
	}
	// In the session, so that a mongos picks no snapshot from before it.
	if err := s.postNotice(mongo.NewSessionContext(ctx, session), t.fences, ref, driver.IDOf(session)); err != nil {
		return err
	}
	err = t.run(ctx, fn)
	t.close(ctx, err, cfg.held)
	return err
}

// run repeats a transaction that certainly did not commit.
func (t *fencedTransaction) run(ctx context.Context, fn func(context.Context) error) error {
	start := time.Now()
	giveUp := start.Add(transactionRetryTime)
	for n := 0; ; n++ {
		err := driver.Transact(ctx, t.session, giveUp, func(ctx context.Context) error {
			if err := t.fence(ctx); err != nil {
				return err
			}
			return fn(ctx)
		})
		again := driver.Repeatable(err) || (errors.Is(err, errUnseen) && time.Since(start) < briefRetryTime)
		if !again || time.Now().After(giveUp) {
			return err
		}
		// On a sharded cluster, a transaction can be left on a shard that has the caller's data and not the fence.
		if driver.HasCode(err, driver.CodeWriteConflict) {
			_ = t.store.killAbandoned(ctx, t.fences, t.name) // Failing that, MongoDB aborts it in the end.
		} else if driver.Repeatable(err) {
			t.store.killAllAbandoned(ctx, t.fences)
		}
		if !driver.Sleep(ctx, driver.Backoff(n, maxBackoff)) {
			return fmt.Errorf("%w (last attempt: %v)", ended(ctx), err) //nolint:errorlint // The context is the cause.
		}
	}
}

// fence writes the name's fence document and reads the claim, in the caller's
// transaction. If a successor's transaction commits first, either this one
// conflicts with it on the fence, or it started later and does not see the claim.
//
// The lock document is only read: a transaction left open by a frozen holder
// blocks writes to what it has written, which would keep the lock from moving on.
func (t *fencedTransaction) fence(ctx context.Context) error {
	touch := bson.D{{Key: "$inc", Value: field("transactions", int64(1))}, {Key: "$currentDate", Value: field("usedAt", true)}}
	_, err := t.fences.UpdateOne(ctx, field("_id", t.name), touch, options.UpdateOne().SetUpsert(true))
	t.deletesNotice = false
	if t.blocked = driver.HasCode(err, driver.CodeWriteConflict); err != nil {
		return err
	}
	rec, err := readRecord(ctx, t.locks, t.name)
	if err != nil {
		return err
	}
	unadopted := func(c *claim) bool { return c.token == t.token && c.id != t.id }
	if rec.fenceToken < t.token || slices.ContainsFunc(rec.claims, unadopted) {
		// A mongos may pick a snapshot from before the claim was made or adopted.
		return errUnseen
	}
	// The expiry does not count: the snapshot lacks the latest renewals, and
	// nobody is granted the name while the claim is there.
	rec.now = time.Time{}
	if _, why := rec.usable(t.claimRef); why != nil {
		return refusal{why}
	}
	t.deletesNotice, err = deleteNotice(ctx, t.fences, t.name, driver.IDOf(t.session))
	return err
}

// close gives the session back to the driver's pool if nobody can kill it any
// more: its notice is gone, and went while the lease was valid. Otherwise the
// session is dropped, and the server forgets it in half an hour.
func (t *fencedTransaction) close(ctx context.Context, outcome error, held func() bool) {
	ctx, cancel := driver.Outliving(ctx, context.WithoutCancel(ctx), commandTimeout)
	defer cancel()
	switch {
	case errors.Is(outcome, driver.ErrCommitUnknown):
		_ = t.session.AbortTransaction(ctx) // It may still be open, so the notice stays.
		return
	case outcome != nil && !t.blocked && !t.deletesNotice:
		// Its abort may have failed, or have overtaken its first write, and nothing would show that.
		return
	case outcome != nil || !t.deletesNotice:
		// This waits for a transaction that could not be aborted, and so fails.
		if _, err := deleteNotice(ctx, t.fences, t.name, driver.IDOf(t.session)); err != nil {
			return
		}
	}
	if _, refused := errors.AsType[refusal](outcome); !refused && held() {
		t.session.EndSession(ctx)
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
