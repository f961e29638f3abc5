package mongod_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/tenure/tenure/internal/mongod"
	"github.com/tenure/tenure/internal/mongotest"
)

// wantDead waits until nothing holds a connection to addr open. A dial alone
// would not tell, since Docker's proxy accepts for a container that is gone.
func wantDead(t *testing.T, addr string) {
	t.Helper()
	mongotest.Eventually(t, "the server to die", func() bool {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			return true
		}
		defer conn.Close()
		check(t, conn.SetReadDeadline(time.Now().Add(time.Second)))
		_, err = conn.Read(make([]byte, 1))
		return !errors.Is(err, os.ErrDeadlineExceeded)
	})
}

func collection(t *testing.T, server *mongod.Server) *mongo.Collection {
	t.Helper()
	return mongotest.Connect(t, server.DatabaseURI("test"), options.Client().SetWriteConcern(writeconcern.Majority())).Collection("c")
}

func insert(t *testing.T, c *mongo.Collection) {
	t.Helper()
	_, err := c.InsertOne(t.Context(), bson.D{})
	check(t, err)
}

func wantCode(t *testing.T, err error, code int) {
	t.Helper()
	if serverErr, ok := errors.AsType[mongo.ServerError](err); !ok || !serverErr.HasErrorCode(code) {
		t.Errorf("got %v, want error code %d", err, code)
	}
}

func occupyPort(t *testing.T) (net.Listener, int) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener, listener.Addr().(*net.TCPAddr).Port
}

func TestDefaultServerHasChangeStreamsAndLeavesNothing(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), `it's a "$folder"`)
	check(t, os.Mkdir(dir, 0o700))
	listener, port := occupyPort(t)
	check(t, listener.Close())

	server, err := mongod.Start(t.Context(), mongod.WithDir(dir), mongod.WithPort(port))
	check(t, err)
	defer func() { check(t, server.Stop()) }()
	if got, want := server.URI(), fmt.Sprintf("mongodb://127.0.0.1:%d/?replicaSet=tenure", port); got != want {
		t.Errorf("URI is %s, want %s", got, want)
	}
	c := collection(t, server)
	stream, err := c.Watch(t.Context(), mongo.Pipeline{})
	check(t, err)
	insert(t, c)
	if !stream.Next(t.Context()) {
		t.Fatalf("no event: %v", stream.Err())
	}
	check(t, stream.Close(t.Context()))

	check(t, server.Stop())
	member := server.Members()[0]
	wantDead(t, member.Addr())
	if left := folders(t, dir); len(left) > 0 {
		t.Errorf("Stop left %v", left)
	}
	if err := member.Restart(t.Context()); err == nil {
		t.Error("a member of a stopped server restarted")
	}
}

func TestStandaloneGivesWayOnATakenPort(t *testing.T) {
	t.Parallel()
	_, port := occupyPort(t)
	server := mongotest.Start(t, mongod.Standalone(), mongod.WithPort(port))
	if server.Members()[0].Addr() == "127.0.0.1:"+strconv.Itoa(port) {
		t.Fatal("the server claims the port that was taken")
	}
	c := collection(t, server)
	insert(t, c)
	_, err := c.Watch(t.Context(), mongo.Pipeline{})
	const onlyOnReplicaSets = 40573
	wantCode(t, err, onlyOnReplicaSets)
}

func TestAuthAdmitsOnlyALogin(t *testing.T) {
	t.Parallel()
	server := mongotest.Start(t, mongod.WithAuth())
	insert(t, mongotest.Connect(t, mongotest.URIOn(t, server)).Collection("c"))

	stranger := mongotest.Connect(t, "mongodb://"+server.Members()[0].Addr()+"/test")
	_, err := stranger.Collection("c").InsertOne(t.Context(), bson.D{})
	const unauthorized = 13
	wantCode(t, err, unauthorized)
}

func TestReplicaSetKeepsItsDataThroughFaults(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	server := mongotest.Start(t, mongod.WithMembers(3), mongod.WithSettings(bson.D{
		{Key: "heartbeatIntervalMillis", Value: 200}, {Key: "electionTimeoutMillis", Value: 3000},
	}))
	c := collection(t, server)
	insert(t, c)

	first, err := server.Primary(ctx)
	check(t, err)
	check(t, first.StepDown(ctx))
	second, err := server.Primary(ctx)
	check(t, err)
	if second == first {
		t.Error("the member that stepped down is still primary")
	}
	insert(t, c)

	check(t, first.Kill())
	wantDead(t, first.Addr())
	if pid := first.PID(); pid != 0 {
		t.Errorf("a killed member has pid %d", pid)
	}
	check(t, first.Restart(ctx))
	direct := mongotest.Connect(t, "mongodb://"+first.Addr()+"/test?directConnection=true").Collection("c")
	mongotest.Eventually(t, "the restarted member to show both writes", func() bool {
		n, _ := direct.CountDocuments(ctx, bson.D{})
		return n == 2
	})

	ping := bson.D{{Key: "ping", Value: 1}}
	check(t, first.Freeze())
	short, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	if _, err := first.Command(short, ping); !mongo.IsTimeout(err) {
		t.Errorf("ping of a frozen member: got %v, want a timeout", err)
	}
	check(t, first.Thaw())
	_, err = first.Command(ctx, ping)
	check(t, err)
}

func TestClusterShardsACollection(t *testing.T) {
	t.Parallel()
	server := mongotest.Start(t, mongod.WithShards(2))
	c := collection(t, server)
	admin := c.Database().Client().Database("admin")
	check(t, admin.RunCommand(t.Context(), bson.D{
		{Key: "shardCollection", Value: "test.c"}, {Key: "key", Value: bson.M{"_id": "hashed"}},
	}).Err())
	var documents []bson.M
	for i := range 20 {
		documents = append(documents, bson.M{"_id": i})
	}
	_, err := c.InsertMany(t.Context(), documents)
	check(t, err)

	var used []bool
	for _, shard := range server.Members() {
		direct := mongotest.Connect(t, "mongodb://"+shard.Addr()+"/test?directConnection=true")
		n, err := direct.Collection("c").CountDocuments(t.Context(), bson.D{})
		check(t, err)
		used = append(used, n > 0)
	}
	if diff := cmp.Diff([]bool{true, true}, used); diff != "" {
		t.Errorf("shards with documents (-want +got):\n%s", diff)
	}
}

func TestFailedStartSaysWhyAndLeavesNothing(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	_, err := mongod.Start(t.Context(), mongod.WithDir(dir), mongod.WithArgs("--no-such-option"))
	wantText(t, fmt.Sprint(err), "exited", "--no-such-option")
	if left := folders(t, dir); len(left) > 0 {
		t.Errorf("Start left %v", left)
	}
}

func TestBadOptionsAreRefused(t *testing.T) {
	t.Parallel()
	for want, opts := range map[string][]mongod.Option{
		"port 70000":      {mongod.WithPort(70000)},
		"release series":  {mongod.WithVersion("../8.0")},
		"members, not 0":  {mongod.WithMembers(0)},
		"2 routers":       {mongod.WithRouters(2)},
		"-1 shards":       {mongod.WithShards(-1)},
		"standalone":      {mongod.Standalone(), mongod.WithMembers(3)},
		"sharded cluster": {mongod.WithShards(2), mongod.WithAuth()},
	} {
		_, err := mongod.Start(t.Context(), opts...)
		wantText(t, fmt.Sprint(err), want)
	}
}
