//go:build unix

package faults

import (
	"context"
	"slices"
	"sync"
	"syscall"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"

	"github.com/tenure/tenure/integration/faults/history"
	"github.com/tenure/tenure/internal/driver"
)

// What a round does about the clients of the first release.

// releasedApp is the name by which the servers know them.
const releasedApp = "first-release"

func rollingFaults() []fault {
	return []fault{{"replace", "a client replaced by another release's", theRelease, replaceClient}}
}

// replaceClient starts a client of the other release as soon as the old one is gone.
func replaceClient(s strike) (time.Time, func()) {
	old := s.victim()
	if s.random.IntN(2) == 0 {
		old.end(syscall.SIGTERM)
	} else {
		old.kill()
	}
	from := time.Now()
	s.startSuccessor(!old.released)
	return from, func() {}
}

// beginUpgrade lets released clients alone fill the database, and then replaces the first of them.
func (r *round) beginUpgrade() {
	for _, c := range r.clients {
		c.await(0, history.Result)
	}
	replaceClient(strike{round: r, random: r.random})
}

// abortUnkillable stands in for the server's limit on a transaction's lifetime, where docs/fencing.md
// says that only this helps: a released client neither names its transactions nor aborts another's.
// The round would otherwise wait for up to 90 s after every few faults.
func (r *round) abortUnkillable() {
	r.set.until("a list of open transactions", func(ctx context.Context) error {
		_, err := r.unkillable(ctx)
		return err
	})
	var watching sync.WaitGroup
	r.t.Cleanup(watching.Wait)
	watching.Go(func() {
		for driver.Sleep(r.t.Context(), time.Second/2) {
			ctx, cancel := context.WithTimeout(r.t.Context(), 2*time.Second)
			// While the servers fail, the next turn will do.
			if sessions, err := r.unkillable(ctx); err == nil {
				_ = driver.KillSessions(ctx, r.db.Client(), sessions...)
			}
			cancel()
		}
	})
}

// unkillable returns the sessions whose transactions have outlived their leases, and are either a
// released client's, or in the way of one that holds the counter's lock.
func (r *round) unkillable(ctx context.Context) ([]driver.SessionID, error) {
	admin := r.db.Client().Database("admin", options.Database().SetReadConcern(readconcern.Local()))
	cursor, err := admin.Aggregate(ctx, bson.A{
		bson.M{"$currentOp": bson.M{"idleSessions": true}},
		bson.M{"$match": bson.M{"transaction.timeOpenMicros": bson.M{"$gt": roundTTL.Microseconds()}}},
	})
	if err != nil {
		return nil, err
	}
	var open []struct {
		App     string `bson:"appName"`
		Session struct {
			ID driver.SessionID
		} `bson:"lsid"`
	}
	if err := cursor.All(ctx, &open); err != nil {
		return nil, err
	}
	var sessions []driver.SessionID
	for _, t := range open {
		notice := bson.M{"_id": bson.D{{Key: "lock", Value: "transaction"}, {Key: "session", Value: t.Session.ID}}}
		if t.App == releasedApp || r.lastHolderIsReleased("transaction") && r.db.Collection("locks.fences").FindOne(ctx, notice).Err() == nil {
			sessions = append(sessions, t.Session.ID)
		}
	}
	return sessions, nil
}

// releasedDelay is by how much a released client may have put off a run. If its wall clock jumps forward
// while it cannot ask the server for the time, it adds the jump to the retries and sleeps that it stores.
func (r *round) releasedDelay() time.Duration {
	for _, e := range r.all() {
		if _, released := r.releasedClients.Load(e.Value); released && e.Kind == history.Fault && e.Name == "clock" {
			return clockStep
		}
	}
	return 0
}

func (r *round) lastHolderIsReleased(name string) bool {
	for _, e := range slices.Backward(r.all()) {
		if e.Kind == history.Grant && e.Name == name {
			_, released := r.releasedClients.Load(e.Client)
			return released
		}
	}
	return false
}
