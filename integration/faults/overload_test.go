//go:build unix

package faults

import (
	"context"
	"crypto/rand"
	"strings"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// overload floods the primary, or a shard, with queries that burn its CPU and with writes.
func overload(s strike) (time.Time, func()) {
	const readers, writers = 48, 16
	var coll *mongo.Collection
	s.set.until("a server to overload", func(ctx context.Context) error {
		if s.set.routers != nil {
			coll = s.set.probes[oneOf(s.random, s.set.server.Members())]
		} else {
			coll = s.set.probes[s.set.primary()]
		}
		_, err := coll.InsertOne(ctx, bson.M{})
		return err
	})
	sum := bson.A{bson.M{"$limit": 1}, bson.M{"$project": bson.M{"sum": bson.M{"$reduce": bson.M{
		"input": bson.M{"$range": bson.A{bson.M{"$size": bson.M{"$objectToArray": "$$ROOT"}}, 200_000}}, "initialValue": 0,
		"in": bson.M{"$add": bson.A{"$$value", "$$this"}},
	}}}}}

	ctx, stop := context.WithCancel(s.t.Context())
	var flood sync.WaitGroup
	answered := make(chan struct{})
	answer := sync.OnceFunc(func() { close(answered) })
	for i := range readers + writers {
		flood.Go(func() {
			// The server may fail any of these, and may even lose an election over them.
			for ctx.Err() == nil {
				if i < writers {
					_, _ = coll.ReplaceOne(ctx, bson.M{"_id": i}, bson.M{"text": strings.Repeat(rand.Text(), 100)}, options.Replace().SetUpsert(true))
				} else if _, err := coll.Aggregate(ctx, sum); err == nil {
					answer()
				}
			}
		})
	}
	outlastLeases(time.Now())
	select {
	case <-answered:
	case <-time.After(patience):
		s.t.Error("the server has answered none of the queries that were to overload it")
	}
	stop()
	flood.Wait()
	return time.Now(), func() {}
}

// shedLoad has the servers turn away a third of the clients' commands, as a server does that limits its rate.
func shedLoad(s strike) (time.Time, func()) {
	const ingressRequestRateLimitExceeded = 462
	servers := s.set.members
	if s.set.routers != nil {
		servers = s.set.routers
	}
	// configure returns how many commands have been refused so far.
	configure := func(mode bson.E) (refused int64) {
		for _, m := range servers {
			reply, err := m.Command(s.t.Context(), bson.D{{Key: "configureFailPoint", Value: "failCommand"}, mode, {Key: "data", Value: bson.M{
				"failCommands": bson.A{"find", "aggregate", "getMore", "insert", "update", "delete", "findAndModify", "commitTransaction", "abortTransaction", "killSessions"},
				"errorCode":    ingressRequestRateLimitExceeded,
				"errorLabels":  bson.A{"SystemOverloadedError", "RetryableError"},
			}}})
			must(s.t, err)
			refused += reply.Lookup("count").AsInt64()
		}
		return refused
	}
	before := configure(bson.E{Key: "mode", Value: bson.M{"activationProbability": 1.0 / 3}})
	outlastLeases(time.Now())
	if configure(bson.E{Key: "mode", Value: "off"}) == before {
		s.t.Error("the servers have refused no command")
	}
	return time.Now(), func() {}
}
