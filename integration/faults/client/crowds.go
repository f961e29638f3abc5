//go:build unix

package main

import (
	"context"
	cryptorand "crypto/rand"
	"fmt"
	"math/rand/v2"
	"sync"

	"go.mongodb.org/mongo-driver/v2/event"
	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/integration/faults/history"
	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/runner"
)

const (
	// crowdSize is four times what a client stores for a name, so that most wait in the client.
	crowdSize = 256
	batchSize = 32
)

// startCrowds sends crowds to a name that all clients want, and to names that are sometimes one client's alone.
func (c *client) startCrowds(ctx context.Context) {
	c.every(5*c.pace, func(r *rand.Rand) error { return c.crowd(ctx, r, "crowd") })
	c.every(5*c.pace, func(r *rand.Rand) error { return c.crowd(ctx, r, fmt.Sprint("crowd:", r.IntN(4))) })
}

// crowd has many goroutines ask for one lock at once, which the client then hands from one to the next.
func (c *client) crowd(ctx context.Context, random *rand.Rand, name string) error {
	if c.has(oneClaim) {
		return c.passAround(ctx, name)
	}
	var callers errgroup.Group
	for i := range uint64(crowdSize) {
		own := rand.New(rand.NewPCG(random.Uint64(), i))
		callers.Go(func() error { return c.lock(ctx, own, "crowd", name, false, func() {}) })
	}
	return callers.Wait()
}

func (c *client) passAround(ctx context.Context, name string) error {
	grant := history.Event{Name: name, Weight: 1, Limit: 1, Call: history.Now()}
	lease, err := c.locks.Acquire(ctx, name, mongolock.WithTTL(c.ttl))
	if err != nil {
		return err
	}
	grant.Token = lease.Token()
	for range crowdSize {
		c.hold(grant, lease, func() {})
	}
	return lease.Release(ctx)
}

// startBatches starts enough runs at once for a node to write their claims, steps and ends in batches.
func (c *client) startBatches(ctx context.Context) error {
	job, err := runner.Define(c.node(ctx), "batched", func(ctx context.Context, _ struct{}) (string, error) {
		value, err := runner.Step(ctx, "draw", func(context.Context) (string, error) { return cryptorand.Text(), nil })
		if at, _ := runner.Current(ctx); err == nil {
			c.record(history.Event{Kind: history.Step, ID: at.RunID, Value: value})
		}
		return value, err
	}, runner.WithRetry(persistently()))
	if err != nil {
		return err
	}
	c.every(4*c.pace, func(*rand.Rand) error {
		return startAll(ctx, c, "batches", job, make([]runner.Request[struct{}], batchSize))
	})
	return nil
}

// watchBatches records each transaction that begins with several updates, once it is committed.
func (c *client) watchBatches() *event.CommandMonitor {
	var mu sync.Mutex
	bySession, byCommit := map[string]history.Event{}, map[int64]history.Event{}
	finished := func(e event.CommandFinishedEvent) (history.Event, bool) {
		mu.Lock()
		defer mu.Unlock()
		batch, ok := byCommit[e.RequestID]
		delete(byCommit, e.RequestID)
		return batch, ok
	}
	return &event.CommandMonitor{
		Started: func(_ context.Context, e *event.CommandStartedEvent) {
			begins, commits := !e.Command.Lookup("startTransaction").IsZero(), e.CommandName == "commitTransaction"
			if !begins && !commits {
				return
			}
			mu.Lock()
			defer mu.Unlock()
			session := string(e.Command.Lookup("lsid").Value)
			if batch, ok := bySession[session]; ok && commits {
				byCommit[e.RequestID] = batch
			}
			delete(bySession, session)
			if array, ok := e.Command.Lookup("updates").ArrayOK(); ok {
				if updates, _ := array.Values(); len(updates) > 1 {
					bySession[session] = history.Event{
						Kind: history.Batch, Name: e.Command.Lookup("update").StringValue(), Count: int64(len(updates)), Call: history.Now(),
					}
				}
			}
		},
		Succeeded: func(_ context.Context, e *event.CommandSucceededEvent) {
			if batch, ok := finished(e.CommandFinishedEvent); ok {
				c.record(batch)
			}
		},
		Failed: func(_ context.Context, e *event.CommandFailedEvent) { finished(e.CommandFinishedEvent) },
	}
}
