//go:build unix

package faults

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/internal/mongod"
	"github.com/tenure/tenure/internal/mongotest"
)

// A set is the servers of a test: a replica set of three members that know each
// other by their relays, or a sharded cluster, which has routers and no relays.
type set struct {
	t       *testing.T
	server  *mongod.Server
	members []*mongod.Member // every process
	routers []*mongod.Member
	relays  *relays
	probes  map[*mongod.Member]*mongo.Collection // each on a direct connection, with w=1
}

func setOf(t *testing.T, server *mongod.Server) *set {
	t.Helper()
	s := &set{t: t, server: server, members: server.Processes(), routers: server.Routers(), probes: map[*mongod.Member]*mongo.Collection{}}
	for _, m := range s.members {
		s.probes[m] = mongotest.Connect(t, directURI(m, "probe")+"&w=1&retryWrites=false").Collection("probes")
	}
	return s
}

// A restart and a rollback replay all writes since the last checkpoint, by default those of up to a minute.
const frequentCheckpoints = "--syncdelay=2"

func newSet(t *testing.T, electionTimeout time.Duration) *set {
	t.Helper()
	// The two timeouts that keep a secondary syncing from a frozen primary are in their default proportion to the election's.
	settings := bson.D{
		{Key: "electionTimeoutMillis", Value: electionTimeout.Milliseconds()},
		{Key: "heartbeatTimeoutSecs", Value: int(electionTimeout.Seconds())},
		{Key: "heartbeatIntervalMillis", Value: 500},
	}
	server := mongotest.Start(t, mongod.WithMembers(3), mongod.WithSettings(settings),
		mongod.WithArgs(frequentCheckpoints, "--setParameter=oplogNetworkTimeoutBufferSeconds="+seconds(electionTimeout/2)))
	s := setOf(t, server)
	s.relays = newRelays(t, s.members)
	t.Cleanup(func() { _ = server.Stop() }) // before the relays, which wait for its connections to end
	var hosts bson.A
	for i, addr := range s.relays.addrs {
		hosts = append(hosts, bson.M{"_id": i, "host": addr})
	}
	_, err := s.primary().Command(t.Context(), bson.D{
		{Key: "replSetReconfig", Value: bson.M{"_id": "tenure", "version": 2, "members": hosts, "settings": settings}},
		{Key: "force", Value: true},
	})
	must(t, err)
	for i, m := range s.members {
		s.until("the members to take up the relays", func(ctx context.Context) error {
			hello, err := m.Command(ctx, bson.D{{Key: "hello", Value: 1}})
			if me, _ := hello.Lookup("me").StringValueOK(); err == nil && me != s.relays.addrs[i] {
				return errors.New("one is still " + me)
			}
			return err
		})
	}
	s.awaitWhole()
	return s
}

func (s *set) uri(database string) string {
	if s.routers != nil {
		return s.server.DatabaseURI(database) + "?directConnection=false"
	}
	return "mongodb://" + strings.Join(s.relays.addrs, ",") + "/" + database + "?replicaSet=tenure"
}

func directURI(m *mongod.Member, database string) string {
	return "mongodb://" + m.Addr() + "/" + database + "?directConnection=true"
}

// until calls try until it succeeds. On a busy machine the set holds elections
// of its own accord, so anything that the test asks of it can fail for a while.
func (s *set) until(what string, try func(context.Context) error) {
	s.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(s.t.Context(), 20*time.Second)
		err := try(ctx)
		cancel()
		if err == nil {
			return
		} else if time.Now().After(deadline) {
			s.t.Fatalf("timed out waiting for %s: %v", what, err)
		}
	}
}

func (s *set) primary() *mongod.Member {
	s.t.Helper()
	m, err := s.server.Primary(s.t.Context())
	must(s.t, err)
	return m
}

func (s *set) peers(m *mongod.Member) []*mongod.Member {
	return slices.DeleteFunc(slices.Clone(s.members), func(other *mongod.Member) bool { return other == m })
}

// awaitWhole waits until all three members acknowledge a write, or every router reaches every shard.
func (s *set) awaitWhole() {
	s.t.Helper()
	if s.routers != nil {
		s.awaitRouters()
		return
	}
	s.until("all members to replicate", func(ctx context.Context) error {
		return s.probes[s.primary()].Database().RunCommand(ctx, bson.D{
			{Key: "insert", Value: "probes"},
			{Key: "documents", Value: bson.A{bson.M{}}},
			{Key: "writeConcern", Value: bson.M{"w": len(s.members), "wtimeout": 15000}},
		}).Err()
	})
}

// cutOffPrimary isolates the primary, and has it acknowledge a write that no peer
// can get. Once the peers have moved on, rejoin proves that it is rolled back.
func (s *set) cutOffPrimary() (at time.Time, rejoin func()) {
	s.t.Helper()
	var old *mongod.Member
	var doomed bson.M
	s.until("the primary to take a write while it is cut off", func(ctx context.Context) error {
		old, doomed = s.primary(), bson.M{"_id": rand.Text()}
		s.relays.isolate(old)
		at = time.Now()
		_, err := s.probes[old].InsertOne(ctx, doomed)
		if err != nil {
			s.relays.isolate(nil)
		}
		return err
	})
	return at, func() {
		s.relays.isolate(nil)
		s.until("the old primary to roll its write back", func(ctx context.Context) error {
			n, err := s.probes[old].CountDocuments(ctx, doomed)
			if err == nil && n > 0 {
				return errors.New("it still has the write")
			}
			return err
		})
	}
}

// stepDown makes the primary hand over.
func (s *set) stepDown() (at time.Time) {
	s.t.Helper()
	s.until("the primary to step down", func(ctx context.Context) error {
		primary := s.primary()
		at = time.Now()
		return primary.StepDown(ctx)
	})
	return at
}

// restart starts members again, all at once.
func (s *set) restart(members ...*mongod.Member) {
	var group errgroup.Group
	for _, m := range members {
		group.Go(func() error { return m.Restart(s.t.Context()) })
	}
	must(s.t, group.Wait())
}
