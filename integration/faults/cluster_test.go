//go:build unix

package faults

import (
	"context"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/mongod"
	"github.com/tenure/tenure/internal/mongotest"
)

// A shardKey is the hashed key of a collection, as docs/sharding.md gives it.
type shardKey struct{ namespace, field string }

func shardKeys() []shardKey {
	return []shardKey{
		{"round.locks", "_id"},
		{"round.locks.fences", "_id"},
		{"round.tenure_default_locks", "_id"},
		{"round.tenure_default_schedules", "_id"},
		{"round.tenure_default_rates", "_id"},
		{"round.tenure_default_runs", "group"},
	}
}

// newCluster starts two shards of one member each behind two routers, and shards the round's collections.
func newCluster(t *testing.T) *set {
	t.Helper()
	// A chunk cannot return to a shard until that has deleted its old copy, by default after 15 minutes or more.
	s := setOf(t, mongotest.Start(t, mongod.WithShards(2), mongod.WithRouters(2),
		mongod.WithArgs(frequentCheckpoints, "--setParameter=orphanCleanupDelaySecs=0")))
	for _, key := range shardKeys() {
		_, err := s.routers[0].Command(t.Context(), bson.D{{Key: "shardCollection", Value: key.namespace}, {Key: "key", Value: bson.M{key.field: "hashed"}}})
		must(t, err)
	}
	return s
}

func (s *set) awaitRouters() {
	s.t.Helper()
	for _, m := range s.routers {
		s.until("a router to reach every shard", func(ctx context.Context) error {
			_, err := s.probes[m].Database().Client().ListDatabaseNames(ctx, bson.M{})
			return err
		})
	}
}

// untilRouted is until on a router that answers. The driver goes on choosing a frozen one, and the
// test's own timeouts would then pass for a stall of the clients.
func (s *set) untilRouted(what string, try func(context.Context, *mongo.Client) error) {
	s.t.Helper()
	s.until(what, func(ctx context.Context) (err error) {
		for _, m := range s.routers {
			client := s.probes[m].Database().Client()
			ping, cancel := context.WithTimeout(ctx, time.Second/2)
			err = client.Ping(ping, nil)
			if cancel(); err == nil {
				return try(ctx, client)
			}
		}
		return err
	})
}

func clusterFaults() []fault {
	router := func(s strike) *mongod.Member { return oneOf(s.random, s.set.routers) }
	shard := func(s strike) *mongod.Member { return oneOf(s.random, s.set.server.Members()) }
	return []fault{
		{"kill-mongos", "SIGKILL of a mongos", theServers, func(s strike) (time.Time, func()) { return s.killServer(router(s)) }},
		{"freeze-mongos", "SIGSTOP of a mongos", theServers, func(s strike) (time.Time, func()) { return s.freezeServer(router(s)) }},
		{"freeze-shard", "SIGSTOP of a shard", theServers, func(s strike) (time.Time, func()) { return s.pause(shard(s)) }},
		{"restart-shard", "SIGKILL and restart of a shard", theServers, func(s strike) (time.Time, func()) { return s.crash(shard(s)) }},
		{"move-chunks", "a chunk of each collection moves", theChunks, moveChunks},
	}
}

func moveChunks(s strike) (time.Time, func()) {
	keys := shardKeys()
	for _, i := range s.random.Perm(len(keys)) {
		s.moveChunk(keys[i].namespace)
	}
	return time.Now(), func() {}
}

// moveChunk gives any chunk of a collection to the other shard, even if it is its shard's last.
func (s strike) moveChunk(namespace string) {
	type chunk struct {
		Min, Max bson.Raw
		Shard    string
	}
	var chunks []chunk
	s.set.untilRouted("the chunks of "+namespace, func(ctx context.Context, router *mongo.Client) error {
		config := router.Database("config")
		collection, err := config.Collection("collections").FindOne(ctx, bson.M{"_id": namespace}).Raw()
		if err != nil {
			return err
		}
		cursor, err := config.Collection("chunks").Find(ctx, bson.M{"uuid": collection.Lookup("uuid")})
		if err != nil {
			return err
		}
		return cursor.All(ctx, &chunks)
	})
	c, to := oneOf(s.random, chunks), "shard0"
	if c.Shard == to {
		to = "shard1"
	}
	s.set.untilRouted("a chunk of "+namespace+" to move", func(ctx context.Context, router *mongo.Client) error {
		return router.Database("admin").RunCommand(ctx, bson.D{
			{Key: "moveRange", Value: namespace}, {Key: "min", Value: c.Min}, {Key: "max", Value: c.Max}, {Key: "toShard", Value: to},
		}).Err()
	})
}
