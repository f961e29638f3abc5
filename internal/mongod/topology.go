package mongod

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"
)

const (
	setName   = "tenure"
	configSet = "config"
	rootUser  = "root"
)

// Ports come from below the range that systems use for outgoing connections,
// so that none of those takes the port of a member while it is down.
const firstPort, lastPort = 20000, 26999

// quietArgs suit both mongod and mongos.
func quietArgs() []string {
	return []string{"--quiet", "--setParameter=diagnosticDataCollectionEnabled=false"}
}

// frugalArgs keep a mongod small. By default it takes half the memory, and
// 300 MB of disk for an empty journal.
func frugalArgs() []string {
	return append(quietArgs(),
		"--wiredTigerCacheSizeGB=0.25",
		"--wiredTigerEngineConfigString=log=(file_max=10MB,prealloc=false)",
	)
}

// plan decides the server's processes.
func (s *Server) plan() error {
	c := s.config
	mongod := func(name, set string, role ...string) *Member {
		storage, oplog := frugalArgs(), []string{"--oplogSize=128"}
		if c.stockStorage {
			storage, oplog = quietArgs(), nil
		}
		args := slices.Concat(storage, role, c.args)
		if set != "" {
			args = slices.Concat(args, []string{"--replSet=" + set}, oplog)
		}
		return &Member{server: s, name: name, program: "mongod", set: set, args: args, secured: c.auth}
	}
	switch {
	case c.standalone:
		s.members = []*Member{mongod("standalone", "")}
		s.all = s.members
	case c.shards > 0:
		for i := range c.shards {
			name := "shard" + strconv.Itoa(i)
			s.members = append(s.members, mongod(name, name, "--shardsvr"))
		}
		for i := range c.routers {
			s.routers = append(s.routers, &Member{server: s, name: "router" + strconv.Itoa(i), program: "mongos", args: quietArgs()})
		}
		s.all = slices.Concat(s.routers, []*Member{mongod(configSet, configSet, "--configsvr")}, s.members)
	default:
		for i := range c.members {
			s.members = append(s.members, mongod("member"+strconv.Itoa(i), setName))
		}
		s.all = s.members
	}

	ports, err := freePorts(len(s.all), c.port)
	if err != nil {
		return err
	}
	for i, m := range s.all {
		m.port = ports[i]
		if c.testCommands {
			m.args = append(m.args, "--setParameter=enableTestCommands=1")
		}
	}
	for _, router := range s.routers {
		router.args = append(router.args, "--configdb="+configSet+"/"+s.all[len(s.routers)].Addr())
	}
	return nil
}

// freePorts returns n ports that were free a moment ago, led by preferred if it was.
func freePorts(n, preferred int) ([]int, error) {
	var ports []int
	var lastErr error
	for try := range 200 {
		port := firstPort + rand.IntN(lastPort-firstPort+1)
		if try == 0 && preferred != 0 {
			port = preferred
		}
		if lastErr = checkFree(port); lastErr == nil && !slices.Contains(ports, port) {
			ports = append(ports, port)
		}
		if len(ports) == n {
			return ports, nil
		}
	}
	return nil, fmt.Errorf("find a free port: %w", lastErr)
}

func checkFree(port int) error {
	addr := "127.0.0.1:" + strconv.Itoa(port)
	// macOS and Windows let a listener on loopback hide one on all addresses.
	if conn, err := net.DialTimeout("tcp", addr, 100*time.Millisecond); err == nil {
		_ = conn.Close()
		return errPortTaken
	}
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	return listener.Close()
}

// boot starts the planned processes and joins them up.
func (s *Server) boot(ctx context.Context) error {
	if s.inDocker() && len(s.all) > 1 {
		if err := s.startAnchor(ctx); err != nil {
			return err
		}
	}
	if s.config.auth {
		if err := s.createRoot(ctx); err != nil {
			return err
		}
	}
	if s.routers == nil {
		return s.bootSet(ctx, s.members)
	}

	err := each(ctx, s.all[len(s.routers):], func(ctx context.Context, m *Member) error { return s.bootSet(ctx, []*Member{m}) })
	if err != nil {
		return err
	}
	if err := each(ctx, s.routers, func(ctx context.Context, m *Member) error { return m.Restart(ctx) }); err != nil {
		return err
	}
	for _, m := range s.members {
		if _, err := s.routers[0].Command(ctx, bson.D{{Key: "addShard", Value: m.set + "/" + m.Addr()}}); err != nil {
			return err
		}
	}
	return nil
}

// createRoot runs the first member once without access control, to store the
// root user. MongoDB's localhost exception would not reach into a container.
func (s *Server) createRoot(ctx context.Context) error {
	if err := os.WriteFile(s.keyFile(), []byte(s.password), 0o600); err != nil {
		return err
	}
	m := s.members[0]
	m.secured = false
	defer func() { m.secured = true }()
	if err := m.launch(ctx, frugalArgs()); err != nil {
		return err
	}
	_, err := m.Command(ctx, bson.D{
		{Key: "createUser", Value: rootUser},
		{Key: "pwd", Value: s.password},
		{Key: "roles", Value: bson.A{"root"}},
		{Key: "writeConcern", Value: bson.D{{Key: "j", Value: true}}},
	})
	return err
}

// bootSet starts the members of one replica set, or a standalone server, and
// waits until all of them serve.
func (s *Server) bootSet(ctx context.Context, members []*Member) error {
	if err := each(ctx, members, func(ctx context.Context, m *Member) error { return m.Restart(ctx) }); err != nil {
		return err
	}
	first := members[0]
	if first.set == "" {
		return nil
	}

	var hosts bson.A
	for i, m := range members {
		hosts = append(hosts, bson.D{{Key: "_id", Value: i}, {Key: "host", Value: m.Addr()}})
	}
	set := bson.D{{Key: "_id", Value: first.set}, {Key: "members", Value: hosts}, {Key: "configsvr", Value: first.set == configSet}}
	if s.config.settings != nil {
		set = append(set, bson.E{Key: "settings", Value: s.config.settings})
	}
	if _, err := first.Command(ctx, bson.D{{Key: "replSetInitiate", Value: set}}); err != nil {
		return err
	}
	return poll(ctx, "replica set "+first.set+" to elect a primary", func() (bool, error) {
		count := map[role]int{}
		for _, m := range members {
			count[m.state(ctx).role()]++
		}
		if count[secondary] == len(members) && len(members) > 1 {
			// Do not sit out the election timeout. If this fails, the next round tries again.
			_, _ = first.Command(ctx, bson.D{{Key: "replSetStepUp", Value: 1}})
		}
		return count[primary] == 1 && count[secondary] == len(members)-1, nil
	})
}

type role int

const (
	unavailable role = iota
	secondary
	primary
)

// A state is a member's reply to hello.
type state struct {
	Writable   bool          `bson:"isWritablePrimary"`
	Secondary  bool          `bson:"secondary"`
	ElectionID bson.ObjectID `bson:"electionId"`
}

func (s state) role() role {
	switch {
	case s.Writable:
		return primary
	case s.Secondary:
		return secondary
	}
	return unavailable
}

// state returns the zero state for a member that is down, frozen or slow.
func (m *Member) state(ctx context.Context) state {
	m.mu.Lock()
	running := m.running()
	m.mu.Unlock()
	if !running {
		return state{}
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	var s state
	reply, err := m.Command(ctx, bson.D{{Key: "hello", Value: 1}})
	if err != nil || bson.Unmarshal(reply, &s) != nil {
		return state{}
	}
	return s
}

// each calls f for all members at once.
func each(ctx context.Context, members []*Member, f func(context.Context, *Member) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, m := range members {
		group.Go(func() error { return f(ctx, m) })
	}
	return group.Wait()
}
