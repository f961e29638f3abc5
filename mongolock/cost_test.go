package mongolock_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/tenure/tenure/internal/faultnet"
	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/mongolock"
)

func TestUncontendedAcquireAndReleaseAreOneCommandEach(t *testing.T) {
	t.Parallel()
	var sent mongotest.Recorder
	c := open(t, mongotest.DB(t, sent.Options()))
	for _, opts := range [][]mongolock.Option{
		nil, {mongolock.WithMaxWait(0)}, {mongolock.Shared()}, {mongolock.WithPermits(2, 5)}, {lasting}, {mongolock.WithoutRenewal()},
	} {
		sent.Reset()
		ok(t, acquire(t, c, "x", opts...).Release(t.Context()))
		if got := sent.Names(); !slices.Equal(got, []string{"findAndModify", "update"}) {
			t.Fatalf("sent %v", got)
		}
	}
}

func TestCallersWeakConcernsAreOverridden(t *testing.T) {
	t.Parallel()
	var sent mongotest.Recorder
	weak := options.Client().SetWriteConcern(writeconcern.W1()).SetReadConcern(readconcern.Local()).SetReadPreference(readpref.SecondaryPreferred())
	c := open(t, mongotest.DB(t, sent.Options(), weak))
	lease := acquire(t, c, "x")
	ok(t, lease.Extend(t.Context(), time.Minute))
	inspect(t, c, "x")
	ok(t, c.Revoke(t.Context(), "x", lease.Token()))
	ok(t, lease.Release(t.Context()))
	commands := sent.Commands("findAndModify", "update", "find")
	if len(commands) != 5 {
		t.Fatalf("sent %v", sent.Names())
	}
	for _, command := range commands {
		concern := command.Body.Lookup("writeConcern", "w")
		if command.Name == "find" {
			concern = command.Body.Lookup("readConcern", "level")
		}
		level, _ := concern.StringValueOK()
		if mode, _ := command.Body.Lookup("$readPreference", "mode").StringValueOK(); level != "majority" || mode == "secondaryPreferred" {
			t.Errorf("sent %v", command.Body)
		}
	}
}

// A write that changes nothing is acknowledged without a majority.
func TestEveryExtensionChangesTheDocument(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	lease := acquire(t, open(t, db), "x", lasting)
	before := stored(t, db.Collection("locks"), "x").Lookup("claims")
	ok(t, lease.Extend(t.Context(), time.Second))
	if stored(t, db.Collection("locks"), "x").Lookup("claims").Equal(before) {
		t.Fatal("an extension that did not move the expiry left the claim as it was")
	}
}

func TestCommandsPerGrantDoNotGrowWithWaiters(t *testing.T) {
	t.Parallel()
	const waiters = 60
	var sent mongotest.Recorder
	uri := mongotest.URI(t)
	clients := []*mongolock.Client{dial(t, uri, sent.Options()), dial(t, uri, sent.Options()), dial(t, uri, sent.Options())}
	observer := dial(t, uri)
	holder := acquire(t, observer, "x")
	var queue []*pending
	for i := range waiters {
		queue = append(queue, enqueue(t.Context(), t, clients[i%3], "x"))
	}
	for _, c := range clients {
		mongotest.Eventually(t, "the stream", c.StreamIsOpen)
	}
	if n := sent.Count("aggregate"); n != len(clients) {
		t.Errorf("%d streams for %d clients", n, len(clients))
	}
	sent.Reset()
	for _, p := range queue {
		ok(t, holder.Release(t.Context()))
		holder = p.granted(t)
	}
	// It is one release a grant, with room for renewals on a slow machine.
	// Waking every waiter would take thirty.
	if n := sent.Count("find", "findAndModify", "update"); n > 4*waiters {
		t.Fatalf("%d commands for %d grants", n, waiters)
	}
}

func TestRenewalsInFlightAreBounded(t *testing.T) {
	t.Parallel()
	var armed atomic.Bool
	var blocked atomic.Int32
	gate := make(chan struct{})
	monitor := &event.CommandMonitor{Started: func(context.Context, *event.CommandStartedEvent) {
		if armed.Load() {
			blocked.Add(1)
			<-gate
		}
	}}
	c := open(t, mongotest.DB(t, options.Client().SetMonitor(monitor)))
	leases := make([]*mongolock.Lease, 3*mongolock.MaxRenewers)
	for i := range leases {
		leases[i] = acquire(t, c, fmt.Sprint(i), mongolock.WithTTL(9*time.Second))
	}
	last := leases[len(leases)-1]
	before := last.ValidUntil()
	armed.Store(true)
	time.Sleep(3*time.Second + 200*time.Millisecond) // All are due by now.
	mongotest.Eventually(t, "the renewals", func() bool { return blocked.Load() >= mongolock.MaxRenewers })
	inFlight := blocked.Load()
	close(gate)
	if inFlight > mongolock.MaxRenewers {
		t.Errorf("%d renewals were in flight", inFlight)
	}
	mongotest.Eventually(t, "the last renewal", func() bool { return last.Err() != nil || last.ValidUntil().After(before) })
	ok(t, last.Err())
}

// It is not parallel, as it measures the whole process.
func TestHeldLeaseCostsNoGoroutineAndLittleHeap(t *testing.T) {
	const n = 10_000
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	c, _ := mongolock.NewInMemory()
	closing(t, c)
	bytes, goroutines := heap(), runtime.NumGoroutine()
	for i := range n {
		_, err := c.Acquire(t.Context(), fmt.Sprint("payment:", i), lasting)
		ok(t, err)
	}
	each := (heap() - bytes) / n
	t.Logf("%d bytes a lease, with the in-memory store's own copy", each)
	if extra := runtime.NumGoroutine() - goroutines; each > 4096 || extra > 10 {
		t.Fatalf("%d bytes a lease, and %d more goroutines", each, extra)
	}
}

// It is not parallel, as it looks at every goroutine.
func TestChurnLeavesNothingBehind(t *testing.T) {
	var sent mongotest.Recorder
	db := mongotest.DB(t, sent.Options())
	c := open(t, db)
	const ttl = 3 * time.Second
	together(8, func(worker int) {
		for round := range 250 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(round%10)*time.Millisecond)
			if lease, err := c.Acquire(ctx, fmt.Sprint(worker%4), mongolock.WithTTL(ttl)); err == nil {
				_ = lease.Release(ctx) // What counts is what is left, below.
			}
			cancel()
		}
	})
	if n := c.Tracked(); n != 0 {
		t.Errorf("the client still tracks %d leases and waiters", n)
	}
	if page, err := c.List(t.Context(), ""); err != nil || len(page.Locks) > 0 {
		t.Errorf("left %+v, %v", page, err)
	}
	sent.Reset()
	time.Sleep(ttl/3 + 100*time.Millisecond)
	if n := sent.Count("findAndModify"); n > 0 {
		t.Errorf("%d renewals after the last release", n)
	}

	ok(t, c.Close(t.Context()))
	mongotest.Eventually(t, "the client's goroutines to end", func() bool {
		stacks := make([]byte, 8<<20)
		return !strings.Contains(string(stacks[:runtime.Stack(stacks, true)]), "tenure/mongolock.(*")
	})
}

func TestABurstOnOneNameLeavesTheConnectionPoolFree(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	var inFlight, most int
	count := func(command string, n int) {
		mu.Lock()
		defer mu.Unlock()
		if command == "findAndModify" || command == "find" {
			inFlight += n
			most = max(most, inFlight)
		}
	}
	monitor := &event.CommandMonitor{
		Started:   func(_ context.Context, e *event.CommandStartedEvent) { count(e.CommandName, 1) },
		Succeeded: func(_ context.Context, e *event.CommandSucceededEvent) { count(e.CommandName, -1) },
		Failed:    func(_ context.Context, e *event.CommandFailedEvent) { count(e.CommandName, -1) },
	}
	uri, network := mongotest.URI(t), faultnet.New()
	other, c := dial(t, uri), dial(t, uri, network.Options(), options.Client().SetMonitor(monitor))
	holder := acquire(t, other, "x")
	network.DelayReplies(50 * time.Millisecond)
	const burst = 40
	var waiters sync.WaitGroup
	for range burst {
		waiters.Go(func() {
			if err := c.WithLock(t.Context(), "x", func(context.Context, *mongolock.Lease) error { return nil }); err != nil {
				t.Error(err)
			}
		})
	}
	defer waiters.Wait()
	defer func() { ok(t, holder.Release(t.Context())) }()
	defer network.Heal()
	mongotest.Eventually(t, "all to queue", func() bool { return claims(t, other, "x") == 1+burst })
	mu.Lock()
	defer mu.Unlock()
	if most > 9 {
		t.Errorf("%d commands were in flight at once, want at most 8 and that of the next in line", most)
	}
}

// It is not parallel, as it would starve the other tests' leases.
func TestABurstOfTriesCostsNoLease(t *testing.T) {
	c := open(t, mongotest.DB(t))
	var leases []*mongolock.Lease
	for i := range 20 {
		leases = append(leases, acquire(t, c, fmt.Sprint(i), mongolock.WithTTL(3*time.Second)))
	}
	together(5000, func(i int) {
		// Half go for the names that are held.
		if _, err := c.TryAcquire(t.Context(), fmt.Sprint(i/2%[]int{20, 500}[i%2]), lasting); err != nil && !errors.Is(err, mongolock.ErrLocked) {
			t.Error(err)
		}
	})
	for _, lease := range leases {
		wantHolder(t, c, lease)
	}
}
