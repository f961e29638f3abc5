package main

import (
	"context"
	"crypto/rand"
	"errors"
	"regexp"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
	"golang.org/x/sync/errgroup"
)

type settings struct {
	rows, systems *regexp.Regexp
	reps, workers int
	window, hold  time.Duration
	size          float64
	profiles      string
}

type workload func(context.Context, *trial) (figures, error)

// A trial is one measurement: its servers, and what to close after it.
type trial struct {
	addrs    []string
	database string
	commands atomic.Int64 // sent to MongoDB by counting clients
	closers  []func()
}

func (t *trial) onClose(f func()) { t.closers = append(t.closers, f) }

func (t *trial) close() {
	for _, f := range slices.Backward(t.closers) {
		f()
	}
}

// mongo connects a new client to the trial's own database. Counting its commands
// costs the driver a copy of each, so it is optional.
func (t *trial) mongo(count bool) (*mongo.Database, error) {
	opts := options.Client().ApplyURI(t.addrs[0]).SetWriteConcern(writeconcern.Majority())
	if count {
		opts.SetMonitor(&event.CommandMonitor{Started: func(context.Context, *event.CommandStartedEvent) { t.commands.Add(1) }})
	}
	client, err := mongo.Connect(opts)
	if err != nil {
		return nil, err
	}
	t.onClose(func() { _ = client.Disconnect(context.Background()) })
	if t.database == "" {
		t.database = rand.Text()
	}
	return client.Database(t.database), nil
}

// loop has each caller repeat op through a warm-up and then the window. The warm-up
// lasts for as many calls as there are callers, which opens the connections and fills
// the queues, and then for a fixed time.
//
// The rate counts the calls that end in the window. The latencies, which op reports,
// also include the calls that end after it: those are the ones that starved.
func loop(ctx context.Context, callers int, window time.Duration, op func(ctx context.Context, caller int) (time.Duration, error)) (figures, error) {
	var opens atomic.Pointer[time.Time]
	var calls, inWindow atomic.Int64
	latencies := make([][]float64, callers)
	err := each(ctx, callers, callers, func(ctx context.Context, caller int) error {
		for {
			took, err := op(ctx, caller)
			if err != nil {
				return err
			}
			now := time.Now()
			if calls.Add(1) == int64(callers) {
				opens.Store(new(now.Add(min(window, time.Second) / 2)))
			}
			if from := opens.Load(); from != nil && now.After(*from) {
				latencies[caller] = append(latencies[caller], milliseconds(took))
				if now.Sub(*from) > window {
					return nil
				}
				inWindow.Add(1)
			}
		}
	})
	if err != nil {
		return nil, err
	}
	if inWindow.Load() == 0 {
		return nil, errors.New("no call ended in the window: raise -seconds")
	}
	all := slices.Concat(latencies...)
	return figures{perSecond: float64(inWindow.Load()) / window.Seconds(), p50: quantile(all, 0.5), p99: quantile(all, 0.99)}, nil
}

// each calls f for 0 to n-1, with at most limit calls at once.
func each(ctx context.Context, n, limit int, f func(ctx context.Context, i int) error) error {
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(limit)
	for i := range n {
		g.Go(func() error { return f(ctx, i) })
	}
	return g.Wait()
}

// await polls until done reports true or fails.
func await(ctx context.Context, done func() (bool, error)) error {
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if err := sleep(ctx, 5*time.Millisecond); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}

// liveHeap returns the bytes that are reachable. The second collection empties the sync.Pools.
func liveHeap() float64 {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
