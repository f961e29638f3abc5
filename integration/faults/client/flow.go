//go:build unix

package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/tenure/tenure/integration/faults/history"
	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/runner"
)

const (
	// flowLimit is the n of every limit and rate. A burst has enough runs to pass it on two keys.
	flowLimit = 2
	flowBurst = 2 * (flowLimit + 1)
	window    = 1500 * time.Millisecond
	// callDelay is how long a busy machine may take from the call of a job to its reading the clock.
	callDelay = 250 * time.Millisecond
)

// A limit is one kind of flow control, and the jobs that have it.
type limit struct {
	name         string
	jobs         int
	option       runner.JobOption
	rate, perKey bool
}

// A task is the input of a limited run.
type task struct {
	Key      string
	Work     time.Duration
	FailOnce bool
}

func (c *client) startFlow(ctx context.Context) error {
	n := flowLimit
	if c.has(oneTooMany) {
		n++
	}
	for _, l := range []limit{
		{name: "cluster-limit", jobs: 1, option: runner.WithClusterLimit(n)},
		{name: "shared-limit", jobs: 2, option: runner.WithSharedLimit("pool", n)},
		{name: "key-limit", jobs: 1, option: runner.WithKeyLimit(n), perKey: true},
		{name: "rate", jobs: 1, option: runner.WithRateLimit(n, window), rate: true},
		{name: "shared-rate", jobs: 2, option: runner.WithSharedRateLimit("quota", n, window), rate: true},
		{name: "key-rate", jobs: 1, option: runner.WithKeyRateLimit(n, window), rate: true, perKey: true},
	} {
		if err := c.startLimited(ctx, l); err != nil {
			return err
		}
	}
	return c.startUnique(ctx)
}

func (c *client) startLimited(ctx context.Context, l limit) error {
	jobs := make([]*runner.Job[task, string], l.jobs)
	for i := range jobs {
		execute := func(ctx context.Context, in task) (string, error) { return "", c.executeLimited(ctx, l, in) }
		var err error
		if jobs[i], err = runner.Define(c.node(ctx), fmt.Sprint(l.name, "-", i), execute, l.option, runner.WithRetry(persistently())); err != nil {
			return err
		}
	}
	period := 20 * c.pace
	c.every(period, func(random *rand.Rand) error {
		// A client that has just started is not to begin with all its bursts at once.
		if !driver.Sleep(c.active, upTo(random, period/2)) {
			return nil
		}
		requests := make([]runner.Request[task], flowBurst)
		for i := range requests {
			in := task{Work: 200*time.Millisecond + upTo(random, 600*time.Millisecond), FailOnce: random.IntN(8) == 0}
			if l.perKey {
				in.Key = fmt.Sprint("/", i%2)
				requests[i].Options = []runner.StartOption{runner.WithKey(in.Key)}
			}
			requests[i].Input = in
		}
		return startAll(ctx, c, "flow", jobs[random.IntN(len(jobs))], requests)
	})
	return nil
}

// executeLimited records an attempt as a lease on its limit, or as a use of its rate.
func (c *client) executeLimited(ctx context.Context, l limit, in task) error {
	at, _ := runner.Current(ctx)
	use := history.Event{Name: l.name + in.Key, Weight: 1, Limit: flowLimit}
	if l.rate {
		use.Kind, use.Until = history.Begin, history.Now().Add(window-callDelay)
		c.witness(ctx, use)
	} else {
		c.hold(use, attempt{at}, func() { driver.Sleep(ctx, in.Work) })
	}
	if in.FailOnce && at.Number == 1 {
		return errFirstAttempt
	}
	return context.Cause(ctx)
}

// startUnique has all clients start runs with one key. Each run parks, and keeps the key meanwhile.
func (c *client) startUnique(ctx context.Context) error {
	const key = "unique"
	job, err := runner.Define(c.node(ctx), key, func(ctx context.Context, _ struct{}) (string, error) {
		c.witness(ctx, history.Event{Kind: history.Unique, Name: key})
		return "", runner.Sleep(ctx, "park", 1100*time.Millisecond)
	}, runner.WithRetry(persistently()))
	if err != nil {
		return err
	}
	c.every(2*c.pace, func(random *rand.Rand) error {
		ctx, cancel := context.WithTimeout(ctx, c.ttl)
		defer cancel()
		given, call := key, history.Now()
		if c.has(oneTooMany) {
			given = fmt.Sprint(key, random.IntN(2))
		}
		run, err := job.Start(ctx, struct{}{}, runner.WithUnique(given))
		if err == nil {
			c.record(history.Event{Kind: history.Unique, Name: key, ID: run.ID(), Call: call})
			c.record(history.Event{Kind: history.Start, Workload: "flow", ID: run.ID()})
		}
		return err
	})
	return nil
}
