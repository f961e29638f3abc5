package mongostore

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/mongod"
	"github.com/tenure/tenure/internal/mongotest"

	"github.com/tenure/tenure/runner/internal/store"
)

func TestMain(m *testing.M) { mongotest.Main(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, db *mongo.Database) *Store {
	t.Helper()
	m, err := Open(t.Context(), db, "default", mongotest.Patience)
	check(t, err)
	return m
}

// claimed stores runs as running under one claim.
func claimed(t *testing.T, m *Store, claim string, ids ...string) {
	t.Helper()
	runs := make([]*store.Run, len(ids))
	for i, id := range ids {
		runs[i] = &store.Run{
			ID: id, Format: store.Format, Group: store.GroupOf(id),
			Status: store.Status{State: store.Running, Queue: store.Held, Due: time.Now()}, Lease: store.Lease{Claim: claim, Claims: 1},
		}
	}
	_, err := m.Insert(t.Context(), runs)
	check(t, err)
}

// markTogether sets a field of runs in one batch, as the holder of the claim "mine". Like a step's
// memo, the write fits a run again after it has been applied.
func markTogether(t *testing.T, m *Store, ids ...string) (sure []bool) {
	t.Helper()
	writes := make([]write, len(ids))
	for i, id := range ids {
		hold := store.Hold{ID: id, Claim: "mine", Claims: 1, State: store.Running}
		writes[i] = write{hold: hold, move: &store.Move{From: hold, To: store.Status{State: store.Running, Queue: store.Held, Output: "marked"}}}
	}
	sure, err := m.writeTogether(t.Context(), writes)
	if err != nil {
		t.Error(err)
	}
	return sure
}

func marked(t *testing.T, m *Store, id string) bool {
	t.Helper()
	run, err := m.Get(t.Context(), id)
	check(t, err)
	return run.Output == "marked"
}

func TestLikeWritesShareAStatementAndKeepTheirConditions(t *testing.T) {
	t.Parallel()
	var sent mongotest.Recorder
	m := open(t, mongotest.Connect(t, mongotest.URIOn(t, mongotest.Start(t)), sent.Options()))
	claimed(t, m, "mine", "a", "b", "c", "d", "e", "untouched")
	claimed(t, m, "another's", "lost")

	if sure := markTogether(t, m, "a", "b", "d"); slices.Contains(sure, false) {
		t.Errorf("three writes that were applied are reported as %v", sure)
	}
	statements, err := sent.Commands("update")[0].Body.Lookup("updates").Array().Values()
	if check(t, err); len(statements) != 1 {
		t.Errorf("three like writes took %d statements", len(statements))
	}
	if sure := markTogether(t, m, "c", "e", "lost"); slices.Contains(sure, true) {
		t.Errorf("a batch with a write to another's run is reported as %v", sure)
	}
	for id, want := range map[string]bool{"a": true, "b": true, "c": true, "lost": false, "untouched": false} {
		if got := marked(t, m, id); got != want {
			t.Errorf("run %q: written is %v, want %v", id, got, want)
		}
	}
}

func TestARunThatChangesShardsDoesNotCountForARefusedWrite(t *testing.T) {
	t.Parallel()
	server := mongotest.Start(t, mongod.WithShards(2))
	db := mongotest.Connect(t, mongotest.URIOn(t, server))
	const collection = "tenure_default_runs"
	namespace, admin := db.Name()+"."+collection, db.Client().Database("admin")
	check(t, admin.RunCommand(t.Context(), bson.D{{Key: "shardCollection", Value: namespace}, {Key: "key", Value: bson.M{"group": "hashed"}}}).Err())
	m := open(t, db)
	var ids []string
	for i := range 20 {
		ids = append(ids, fmt.Sprint("run-", i))
	}
	claimed(t, m, "mine", ids...)
	claimed(t, m, "another's", "lost")
	runOn := func(shard *mongod.Member) string {
		var run store.Run
		direct := mongotest.Connect(t, "mongodb://"+shard.Addr()+"/"+db.Name()+"?directConnection=true")
		check(t, direct.Collection(collection).FindOne(t.Context(), bson.M{"claim": "mine"}).Decode(&run))
		return run.ID
	}
	shards := server.Members()
	moving, staying := runOn(shards[0]), runOn(shards[1])
	holdUpdates := func(mode string) {
		_, err := shards[1].Command(t.Context(), bson.D{
			{Key: "configureFailPoint", Value: "hangDuringBatchUpdate"}, {Key: "mode", Value: mode}, {Key: "data", Value: bson.M{"nss": namespace}},
		})
		check(t, err)
	}

	// The batch reaches one shard before the run leaves it, and the other after the run has arrived.
	holdUpdates("alwaysOn")
	answer := make(chan []bool, 1)
	var writing sync.WaitGroup
	t.Cleanup(writing.Wait)
	writing.Go(func() { answer <- markTogether(t, m, moving, staying, "lost") })
	mongotest.Eventually(t, "the first shard's write", func() bool { return marked(t, m, moving) })
	check(t, admin.RunCommand(t.Context(), bson.D{
		{Key: "moveChunk", Value: namespace}, {Key: "find", Value: bson.M{"group": moving}}, {Key: "to", Value: "shard1"},
	}).Err())
	holdUpdates("off")

	if sure := mongotest.Receive(t, "the batch's answer", answer); slices.Contains(sure, true) {
		t.Errorf("a batch with a write to another's run is reported as %v", sure)
	}
}
