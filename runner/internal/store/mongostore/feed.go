package mongostore

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/runner/internal/store"
)

const (
	changed = "updateDescription.updatedFields."
	removed = "updateDescription.removedFields"

	// awaitTime is how long the server may hold an empty reply, and so how often an idle stream speaks.
	awaitTime = 10 * time.Second
)

// An interest is the changes of one collection that a listener wants.
type interest struct {
	coll  *mongo.Collection
	anyOf bson.A
}

// WatchWork implements store.Feed. One stream on the database takes one connection, but needs a
// privilege on all its collections. A user who has that only on ours gets a stream for each.
func (m *Store) WatchWork(ctx context.Context, l store.Listener) {
	ready, exists := in(store.UnclaimedQueues()), bson.M{"$exists": true}
	interests := []interest{
		{m.runs, bson.A{
			bson.M{"operationType": "insert", "fullDocument.queue": ready},
			bson.M{changed + "queue": ready},
			bson.M{changed + "version": exists},
			bson.M{removed: "slot"},
			bson.M{changed + "claim": bson.M{"$regex": "^" + store.Announced}},
			bson.M{"operationType": "replace"}, // how the server may log a message to a small run
		}},
		{m.schedules, bson.A{bson.M{"operationType": "insert"}, bson.M{changed + "edit": exists}}},
		{m.nodes, bson.A{bson.M{"operationType": in([]string{"insert", "delete"})}}},
	}
	whole, narrow := context.WithCancel(ctx)
	defer narrow()
	wide := l
	wide.Refused = func(err error) {
		if driver.Unauthorized(err) {
			narrow()
		} else if l.Refused != nil {
			l.Refused(err)
		}
	}
	if m.follow(whole, wide, interests...); ctx.Err() != nil {
		return
	}
	// Nodes that come and go are not worth a connection of their own.
	var streams sync.WaitGroup
	for i, each := range split(l, 2) {
		streams.Go(func() { m.follow(ctx, each, interests[i]) })
	}
	streams.Wait()
}

// split makes listeners for n streams, which call l one at a time. l is live while all are.
func split(l store.Listener, n int) []store.Listener {
	var mu sync.Mutex
	open := map[int]bool{}
	listeners := make([]store.Listener, n)
	for i := range listeners {
		listeners[i] = l
		listeners[i].Live = func(live bool) {
			mu.Lock()
			defer mu.Unlock()
			if delete(open, i); live {
				open[i] = true
			}
			l.Live(len(open) == n)
		}
	}
	return listeners
}

// WatchEnds implements store.Feed.
func (m *Store) WatchEnds(ctx context.Context, l store.Listener) {
	m.follow(ctx, l, interest{m.runs, bson.A{bson.M{changed + "endedAt": bson.M{"$exists": true}}}})
}

func (m *Store) follow(ctx context.Context, l store.Listener, interests ...interest) {
	if m.smallPool.Load() {
		<-ctx.Done()
		return
	}
	var wanted bson.A
	for _, i := range interests {
		wanted = append(wanted, bson.M{"ns.coll": i.coll.Name(), "$or": i.anyOf})
	}
	live := false
	driver.Stream{
		Collection: interests[0].coll, WholeDatabase: len(interests) > 1, Await: awaitTime,
		Pipeline: bson.A{bson.M{"$match": bson.M{"$or": wanted}}, bson.M{"$project": m.event()}},
		Opened:   func() { live = true; l.Live(true) },
		Event: func(raw bson.Raw) {
			var e store.Event
			if bson.Unmarshal(raw, &e) == nil {
				l.Event(e)
			}
		},
		Closed: func(reason error) {
			if live {
				live = false
				l.Live(false)
			}
			if errors.Is(reason, driver.ErrSmallPool) {
				m.smallPool.Store(true)
			}
			if l.Refused != nil && (driver.Unsupported(reason) || errors.Is(reason, driver.ErrSmallPool)) {
				l.Refused(reason)
			}
		},
	}.Follow(ctx)
}

// event makes a store.Event of a change.
func (m *Store) event() bson.M {
	written := func(field string) bson.M {
		return bson.M{"$ifNull": bson.A{"$" + changed + field, "$fullDocument." + field}}
	}
	return bson.M{
		"id":        "$documentKey._id",
		"schedule":  bson.M{"$eq": bson.A{"$ns.coll", m.schedules.Name()}},
		"node":      bson.M{"$eq": bson.A{"$ns.coll", m.nodes.Name()}},
		"job":       "$fullDocument.job",
		"queue":     written("queue"),
		"due":       written("due"),
		"posted":    bson.M{"$gt": bson.A{written("version"), 0}},
		"slotFreed": bson.M{"$in": bson.A{"slot", orEmpty(removed)}},
		"claimed":   bson.M{"$gt": bson.A{"$" + changed + "claim", nil}},
		"ended":     bson.M{"$gt": bson.A{written("endedAt"), nil}},
	}
}
