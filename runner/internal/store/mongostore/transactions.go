package mongostore

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/runner/internal/store"
)

const (
	// minTransaction is the smallest batch that gains by a transaction.
	minTransaction = 4
	// maxBlocked is how long a write waits before it ends whatever transaction may be in its way.
	maxBlocked = 500 * time.Millisecond
	// A node advertises its sessions anew after advertAge, and others delete a much older advert.
	advertAge, staleAdvertAge = 10 * time.Minute, time.Hour
)

// transactions sends batches of updates in transactions, which a replica set applies several times
// faster: they make one entry of the oplog.
//
// The transaction of a node that freezes blocks its documents for a minute. So a node advertises its
// sessions before it uses them, and any process whose write hangs kills all that are advertised. That
// is safe at any time, because a batch whose transaction fails is sent again without one.
type transactions struct {
	adverts    *mongo.Collection
	clock      store.Clock
	replicaSet bool
	allowed    atomic.Bool

	// The sessions are never ended. They would go back to the client's pool, where a kill could strike
	// the application's own commands.
	idle chan *mongo.Session

	mu         sync.Mutex
	advert     advert
	advertised reading
}

// An advert is a document of the meta collection, which every process may read.
type advert struct {
	ID       string             `bson:"_id"`
	Sessions []driver.SessionID `bson:"sessions"`
	At       time.Time          `bson:"at"`
}

func newTransactions(meta *mongo.Collection, clock store.Clock, replicaSet bool) *transactions {
	const others = 3 // for claims, renewals and schedules, beside the shared writes
	return &transactions{adverts: meta, clock: clock, replicaSet: replicaSet, idle: make(chan *mongo.Session, maxFlushes+others)}
}

// batch calls send, which must be safe to repeat, in a transaction if that is of use.
func (t *transactions) batch(ctx context.Context, size int, send func(context.Context) error) error {
	ctx = driver.WithoutSession(ctx)
	if size >= minTransaction && t.allowed.Load() && t.advertise(ctx) == nil {
		select {
		case session := <-t.idle:
			committed := transact(ctx, session, send)
			if t.idle <- session; committed {
				return nil
			}
		default:
		}
	}
	defer t.unblock(ctx)()
	return send(ctx)
}

// transact tries again after a conflict, which is mostly with another batch that is about to commit.
func transact(ctx context.Context, session *mongo.Session, send func(context.Context) error) (committed bool) {
	const tries = 3
	for try := range tries {
		err := driver.Transact(ctx, session, time.Now(), send)
		if session.TransactionRunning() { // Its commit timed out, and it could start no other.
			_ = session.AbortTransaction(ctx)
		}
		if !driver.HasCode(err, driver.CodeWriteConflict) || try == tries-1 || !driver.Sleep(ctx, driver.Backoff(try+1, maxBlocked)) {
			return err == nil
		}
	}
	return false
}

func (t *transactions) advertise(ctx context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, age := readClocks().since(t.advertised); age < advertAge {
		return nil
	}
	for len(t.advert.Sessions) < cap(t.idle) {
		session, err := t.adverts.Database().Client().StartSession()
		if err != nil {
			return err
		}
		t.advert.ID, t.advert.Sessions = "sessions "+uuid.NewString(), append(t.advert.Sessions, driver.IDOf(session))
		t.idle <- session
	}
	sent := readClocks()
	t.advert.At = t.clock.Now()
	_, err := t.adverts.BulkWrite(ctx, []mongo.WriteModel{
		mongo.NewReplaceOneModel().SetFilter(bson.M{"_id": t.advert.ID}).SetReplacement(t.advert).SetUpsert(true),
		mongo.NewDeleteManyModel().SetFilter(bson.M{"at": bson.M{"$lt": t.advert.At.Add(-staleAdvertAge)}}),
	})
	if err == nil {
		t.advertised = sent
	}
	return err
}

// unblock kills the advertised sessions every so often, until done is called.
func (t *transactions) unblock(ctx context.Context) (done func()) {
	if !t.replicaSet {
		return func() {}
	}
	ctx, cancel := context.WithCancel(driver.WithoutSession(ctx))
	stopped := make(chan struct{})
	timer := time.AfterFunc(maxBlocked, func() {
		defer close(stopped)
		for t.killAll(ctx); driver.Sleep(ctx, maxBlocked); {
			t.killAll(ctx)
		}
	})
	return func() {
		if cancel(); !timer.Stop() {
			<-stopped
		}
	}
}

// killAll ignores errors: the write that hangs meets the same.
func (t *transactions) killAll(ctx context.Context) {
	adverts, _ := findAll[advert](ctx, t.adverts, bson.M{"sessions": bson.M{"$exists": true}}, options.Find())
	var sessions []driver.SessionID
	for _, a := range adverts {
		sessions = append(sessions, a.Sessions...)
	}
	_ = driver.KillSessions(ctx, t.adverts.Database().Client(), sessions...)
}

// BatchGroup implements store.Nodes. Only its own user can kill a session.
func (m *Store) BatchGroup(ctx context.Context) (string, error) {
	if !m.transactions.replicaSet {
		return "", nil
	}
	nobody := uuid.New()
	err := driver.KillSessions(ctx, m.db.Client(), driver.SessionID{Subtype: bson.TypeBinaryUUID, Data: nobody[:]})
	var status bson.Raw
	if err == nil {
		status, err = m.db.RunCommand(driver.WithoutSession(ctx), bson.D{{Key: "connectionStatus", Value: 1}}).Raw()
	}
	if driver.Transient(err) {
		return "", err
	} else if err != nil {
		return "", nil
	}
	user := sha256.Sum256(status.Lookup("authInfo", "authenticatedUsers").Value)
	return hex.EncodeToString(user[:8]), nil
}

// AllowTransactions implements store.Nodes.
func (m *Store) AllowTransactions(allowed bool) { m.transactions.allowed.Store(allowed) }
