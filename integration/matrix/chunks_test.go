//go:build matrix

package matrix

import (
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/internal/mongod"
	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

// This shows the cause and the remedy that docs/sharding.md gives for "shard is missing 3 indexes".
func TestAShardThatGaveAwayItsLastChunkTakesOneOnceItsOrphansAreGone(t *testing.T) {
	const runs = "tenure_default_runs"
	server := mongotest.Start(t, mongod.WithShards(2), mongod.WithVersion("8.3"), mongod.WithArgs("--setParameter=orphanCleanupDelaySecs=0"))
	db, emptied := mongotest.Connect(t, mongotest.URIOn(t, server)), server.Members()[0]
	namespace, admin := db.Name()+"."+runs, db.Client().Database("admin")
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	must(admin.RunCommand(t.Context(), bson.D{{Key: "shardCollection", Value: namespace}, {Key: "key", Value: bson.M{"group": "hashed"}}}).Err())
	_, err := runner.New(t.Context(), db)
	must(err)
	for i := range 50 {
		_, err := db.Collection(runs).InsertOne(t.Context(), bson.M{"group": fmt.Sprint(i)})
		must(err)
	}
	on := func(shard *mongod.Member) *mongo.Collection {
		return mongotest.Connect(t, "mongodb://"+shard.Addr()+"/"+db.Name()+"?directConnection=true").Collection(runs)
	}
	first, second := on(emptied), on(server.Members()[1])
	groupOn := func(shard *mongo.Collection) string {
		var run struct{ Group string }
		must(shard.FindOne(t.Context(), bson.M{}).Decode(&run))
		return run.Group
	}
	indexesOn := func(shard *mongo.Collection) int {
		indexes, err := driver.ListIndexes(t.Context(), shard)
		must(err)
		return len(indexes)
	}
	move := func(group, to string) error {
		return admin.RunCommand(t.Context(), bson.D{{Key: "moveChunk", Value: namespace}, {Key: "find", Value: bson.M{"group": group}}, {Key: "to", Value: to}}).Err()
	}
	keepOrphans := func(mode string) {
		_, err := emptied.Command(t.Context(), bson.D{{Key: "configureFailPoint", Value: "suspendRangeDeletion"}, {Key: "mode", Value: mode}})
		must(err)
	}

	leaving, arriving := groupOn(first), groupOn(second)
	keepOrphans("alwaysOn")
	must(move(leaving, "shard1"))
	if err := move(arriving, "shard0"); err == nil || !strings.Contains(err.Error(), "Missing indexes: no_overlap, expiry, debounce") {
		t.Errorf("the move to a shard with orphans ended with: %v", err)
	}
	keepOrphans("off")
	mongotest.Eventually(t, "the orphans to be deleted", func() bool {
		n, err := first.CountDocuments(t.Context(), bson.M{})
		return err == nil && n == 0
	})
	must(move(arriving, "shard0"))
	if got, want := indexesOn(first), indexesOn(second); got != want {
		t.Errorf("the shard has %d indexes again, want %d", got, want)
	}
}
