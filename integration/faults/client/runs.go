//go:build unix

package main

import (
	"context"
	cryptorand "crypto/rand"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/tenure/tenure/integration/faults/history"
	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/runner"
)

var errFirstAttempt = errors.New("the first attempt fails")

// A plan is the input of a run.
type plan struct {
	Work      time.Duration // how long its step takes
	Park      bool          // it sleeps long enough to be parked, and so has a second attempt
	FailOnce  bool          // its first attempt fails after the step
	NoOverlap bool          // no other run of its schedule may execute meanwhile
}

// node returns the runner that the workloads share. It runs once they have all defined their jobs.
func (c *client) node(ctx context.Context) *runner.Runner {
	if c.jobs == nil {
		c.jobs = insist(c, func() (*runner.Runner, error) {
			return runner.New(ctx, c.db, runner.WithTTL(c.ttl), runner.WithNode(c.name), runner.WithLogger(c.log))
		})
	}
	return c.jobs
}

// persistently keeps a run or a step from failing for good, however many of its attempts the faults cost.
func persistently() runner.RetryPolicy {
	return runner.RetryPolicy{MaxAttempts: 1000, FirstDelay: 100 * time.Millisecond, MaxDelay: 200 * time.Millisecond}
}

// startRunner runs the workloads "ticks" and "runs".
func (c *client) startRunner(ctx context.Context) error {
	job, err := runner.Define(c.node(ctx), "job", c.execute, runner.WithRetry(persistently()))
	if err != nil {
		return err
	}
	err = errors.Join(
		job.Schedule("leader-only", "@every 1s", plan{Work: 300 * time.Millisecond, NoOverlap: true}),
		job.Schedule("slow", "@every 1s", plan{Work: 1200 * time.Millisecond, NoOverlap: true},
			runner.OnAnyNode(), runner.WithOverlap(runner.OverlapBufferOne)),
		job.Schedule("every-tick", "@every 1s", plan{},
			runner.OnAnyNode(), runner.WithOverlap(runner.OverlapAllow), runner.WithCatchUp(runner.CatchUpAll)))
	if err != nil {
		return err
	}
	c.every(c.pace/2, func(random *rand.Rand) error {
		in := plan{Work: upTo(random, 100*time.Millisecond), Park: random.IntN(8) == 0, FailOnce: random.IntN(8) == 0}
		return c.startAndWait(ctx, job, in)
	})
	return nil
}

func (c *client) startAndWait(ctx context.Context, job *runner.Job[plan, string], in plan) error {
	ctx, cancel := context.WithTimeout(ctx, c.ttl)
	defer cancel()
	call := history.Now()
	run, err := job.Start(ctx, in, runner.WithID(c.newID()))
	if err != nil {
		return err
	}
	c.record(history.Event{Kind: history.Start, Workload: "runs", ID: run.ID()})
	value, err := run.Result(ctx)
	if err == nil {
		c.record(history.Event{Kind: history.Result, Workload: "runs", Name: "runs", ID: run.ID(), Call: call, Value: value})
	}
	return err
}

// startAll starts runs in one command, and waits for them, so that no backlog builds up.
func startAll[In any](ctx context.Context, c *client, workload string, job *runner.Job[In, string], requests []runner.Request[In]) error {
	starting, cancel := context.WithTimeout(ctx, c.ttl)
	defer cancel()
	call := history.Now()
	runs, err := job.StartMany(starting, requests)
	if err != nil {
		return err
	}
	for _, run := range runs {
		c.record(history.Event{Kind: history.Start, Workload: workload, ID: run.ID()})
	}
	for _, run := range runs {
		value, err := run.Result(c.active)
		if err != nil {
			return err
		}
		c.record(history.Event{Kind: history.Result, Workload: workload, Name: workload, ID: run.ID(), Call: call, Value: value})
	}
	return nil
}

// witness records that something holds for a run now. An attempt can say so only while it is valid.
func (c *client) witness(ctx context.Context, e history.Event) {
	at, _ := runner.Current(ctx)
	now := history.Now()
	if e.ID, e.Call, e.At = at.RunID, now, now; ctx.Err() == nil && (attempt{at}).Err() == nil {
		c.record(e)
	}
}

// execute records an attempt as a lease on its run, or on its schedule if that forbids overlap.
func (c *client) execute(ctx context.Context, in plan) (value string, err error) {
	at, _ := runner.Current(ctx)
	grant := history.Event{Name: "run:" + at.RunID, Weight: 1, Limit: 1}
	if in.NoOverlap {
		grant.Name, grant.Token = "schedule:"+at.Schedule, at.Token
	}
	if at.Schedule != "" {
		c.record(history.Event{Kind: history.Tick, Workload: "ticks", Name: at.Schedule, ID: at.RunID, Time: at.Tick})
	}
	c.hold(grant, attempt{at}, func() {
		value, err = runner.Step(ctx, "draw", func(ctx context.Context) (string, error) {
			select {
			case <-time.After(in.Work):
				return cryptorand.Text(), nil
			case <-ctx.Done():
				return "", context.Cause(ctx)
			}
		})
	})
	if err != nil {
		return "", err
	}
	c.record(history.Event{Kind: history.Step, ID: at.RunID, Value: value})
	if in.FailOnce && at.Number == 1 {
		return "", errFirstAttempt
	}
	if in.Park {
		err = runner.Sleep(ctx, "park", 1100*time.Millisecond)
	}
	return value, err
}

type attempt struct{ runner.Attempt }

func (a attempt) Err() error {
	if !time.Now().Before(a.ValidUntil()) {
		return mongolock.ErrLeaseLost
	}
	return nil
}
