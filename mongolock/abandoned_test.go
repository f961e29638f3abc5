package mongolock_test

import (
	"context"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/mongod"
	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/mongolock"
)

// behindAbandoned lets a holder freeze in a transaction, and starts a change to a collection that
// has to wait for that. All writes to the collection now wait behind the change, and none meets a
// conflict. Another client must get through all the same.
func behindAbandoned(t *testing.T, uri, collection string, change func(*mongo.Database) error) {
	t.Helper()
	db := mongotest.Connect(t, uri)
	next, coll, changed := open(t, db), newList(t, db), make(chan error, 1)
	frozen := acquire(t, dial(t, uri), "list", mongolock.WithTTL(3*time.Second), mongolock.WithoutRenewal())
	err := frozen.Transaction(t.Context(), func(context.Context) error {
		go func() { changed <- change(db) }()
		mongotest.Eventually(t, "writes to "+collection+" to hang", func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			_, err := db.Collection(collection).DeleteOne(ctx, bson.M{"_id": "nothing"})
			return mongo.IsTimeout(err)
		})
		// MongoDB by itself would not abort the transaction within a minute.
		ctx, cancel := context.WithTimeout(t.Context(), 45*time.Second)
		defer cancel()
		lease, err := next.Acquire(ctx, "another name")
		ok(t, err)
		ok(t, appendInTransaction(ctx, lease, coll, "next", func() {}))
		return nil
	})
	wantErr(t, err, mongolock.ErrFenced)
	wantItems(t, coll, "next")
	ok(t, mongotest.Receive(t, "the change to end", changed))
}

func TestAnAbandonedTransactionIsAbortedWhenAnIndexBuildWaitsForIt(t *testing.T) {
	t.Parallel()
	for _, collection := range []string{"locks", "locks.fences"} {
		t.Run(collection, func(t *testing.T) {
			t.Parallel()
			behindAbandoned(t, mongotest.URI(t), collection, func(db *mongo.Database) error {
				_, err := db.Collection(collection).Indexes().CreateOne(t.Context(), mongo.IndexModel{Keys: bson.M{"other": 1}})
				return err
			})
		})
	}
}

func TestAnAbandonedTransactionIsAbortedWhenAChunkWaitsForIt(t *testing.T) {
	t.Parallel()
	// On 8.3 the move fails rather than wait.
	server := mongotest.Start(t, mongod.WithShards(2), mongod.WithVersion("8.0"), mongod.WithArgs("--setParameter=orphanCleanupDelaySecs=0"))
	for _, collection := range []string{"locks", "locks.fences"} {
		t.Run(collection, func(t *testing.T) { // A shard moves one chunk at a time.
			uri := mongotest.URIOn(t, server)
			db := mongotest.Connect(t, uri)
			admin, namespace := db.Client().Database("admin"), db.Name()+"."+collection
			// The chunk has no name in it, and moves to the shard that has them all.
			move := func(to string) error {
				return admin.RunCommand(t.Context(), bson.D{
					{Key: "moveRange", Value: namespace}, {Key: "min", Value: bson.M{"_id": bson.MinKey{}}}, {Key: "max", Value: bson.M{"_id": 0}}, {Key: "toShard", Value: to},
				}).Err()
			}
			ok(t, admin.RunCommand(t.Context(), bson.D{{Key: "enableSharding", Value: db.Name()}, {Key: "primaryShard", Value: "shard0"}}).Err())
			ok(t, admin.RunCommand(t.Context(), bson.D{{Key: "shardCollection", Value: namespace}, {Key: "key", Value: bson.M{"_id": 1}}}).Err())
			ok(t, move("shard1"))
			behindAbandoned(t, uri, collection, func(*mongo.Database) error { return move("shard0") })
		})
	}
}
