package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/runner"
)

// A runnerWork names one of the workloads below, so that another process can be asked for it.
// One of its fields is set.
type runnerWork struct{ StepCallers, DrainedRuns, DueSchedules int }

// here measures w in this process.
func (w runnerWork) here(s settings) workload {
	switch {
	case w.StepCallers > 0:
		return ourSteps(w.StepCallers, s)
	case w.DrainedRuns > 0:
		return ourDrain(backlog{runs: w.DrainedRuns}, s)
	}
	return ourTicks(backlog{runs: w.DueSchedules}, s)
}

type releaseRequest struct {
	Work    runnerWork
	Cycles  *cycles // in place of Work
	Addrs   []string
	Workers int
	Window  time.Duration
}

var stepNames = []string{"reserve", "charge", "notify"}

// threeSteps measures call, which takes a number through three steps that each add one.
func threeSteps(ctx context.Context, callers int, s settings, call func(ctx context.Context, in int) (int, error)) (figures, error) {
	var inputs atomic.Int64
	return loop(ctx, callers, s.window, func(ctx context.Context, _ int) (time.Duration, error) {
		in, began := int(inputs.Add(1)), time.Now()
		out, err := call(ctx, in)
		if want := in + len(stepNames); err == nil && out != want {
			err = fmt.Errorf("a run returned %d, want %d", out, want)
		}
		return time.Since(began), err
	})
}

// A tally counts the executions of runs that are numbered from 0.
type tally struct {
	seen  []atomic.Int32
	total atomic.Int64
}

func newTally(n int) *tally { return &tally{seen: make([]atomic.Int32, n)} }

// note counts an execution, and reports whether it is the one halfway.
func (t *tally) note(i int) bool {
	t.seen[i].Add(1)
	return int(t.total.Add(1)) == (len(t.seen)+1)/2
}

// wait returns once every run has executed, exactly once, and stored says that all are recorded as finished.
func (t *tally) wait(ctx context.Context, stored func() (bool, error)) error {
	if err := await(ctx, func() (bool, error) {
		if int(t.total.Load()) < len(t.seen) {
			return false, nil
		}
		return stored()
	}); err != nil {
		return fmt.Errorf("after %d of %d runs: %w", t.total.Load(), len(t.seen), err)
	}
	for i := range t.seen {
		if n := t.seen[i].Load(); n != 1 {
			return fmt.Errorf("run %d executed %d times", i, n)
		}
	}
	return nil
}

// A node is a runner with one job.
type node struct {
	*runner.Runner
	job *runner.Job[int, int]
}

func newNode(ctx context.Context, t *trial, s settings, fn func(context.Context, int) (int, error), opts ...runner.JobOption) (node, error) {
	db, err := t.mongo(false)
	if err != nil {
		return node{}, err
	}
	r, err := runner.New(ctx, db, runner.WithConcurrency(s.workers))
	if err != nil {
		return node{}, err
	}
	job, err := runner.Define(r, "bench", fn, opts...)
	return node{r, job}, err
}

// start runs the node until the trial closes, and returns once it leads.
func (n node) start(ctx context.Context, t *trial) error {
	ctx, cancel := context.WithCancelCause(ctx)
	var running sync.WaitGroup
	running.Go(func() { cancel(n.Run(ctx)) })
	t.onClose(func() { cancel(nil); running.Wait() })
	return await(ctx, func() (bool, error) { return n.IsLeader(), nil })
}

func (n node) idle(ctx context.Context) (bool, error) {
	page, err := n.ListRuns(ctx, runner.RunFilter{Limit: 1, States: []runner.State{runner.StatePending, runner.StateRunning, runner.StateWaiting}})
	return len(page.Runs) == 0, err
}

func (n node) checkSucceeded(ctx context.Context, want int) error {
	got, filter := 0, runner.RunFilter{Limit: 1000, States: []runner.State{runner.StateSucceeded}}
	for more := true; more; more = filter.Cursor != "" {
		page, err := n.ListRuns(ctx, filter)
		if err != nil {
			return err
		}
		got, filter.Cursor = got+len(page.Runs), page.Next
	}
	if got != want {
		return fmt.Errorf("%d runs succeeded, want %d", got, want)
	}
	return nil
}

func ourSteps(callers int, s settings) workload {
	return func(ctx context.Context, t *trial) (figures, error) {
		n, err := newNode(ctx, t, s, func(ctx context.Context, v int) (_ int, err error) {
			for _, name := range stepNames {
				if v, err = runner.Step(ctx, name, func(context.Context) (int, error) { return v + 1, nil }); err != nil {
					return 0, err
				}
			}
			return v, nil
		})
		if err != nil {
			return nil, err
		}
		if err := n.start(ctx, t); err != nil {
			return nil, err
		}
		return threeSteps(ctx, callers, s, func(ctx context.Context, in int) (int, error) {
			run, err := n.job.Start(ctx, in)
			if err != nil {
				return 0, err
			}
			return run.Result(ctx)
		})
	}
}

// A backlog is runs that are all due at once.
type backlog struct {
	runs       int
	ownResults bool // each returns another value, so that their ends cannot share a statement
	// These are given from outside, because this file is also built against the first release.
	jobOptions  []runner.JobOption
	startOption func(run int) runner.StartOption
	weigh       bool // measure the heap halfway, which takes time
}

// ourDrain stores empty runs, and times a node from its start until all are recorded as finished.
func ourDrain(b backlog, s settings) workload {
	runs := b.runs
	return func(ctx context.Context, t *trial) (figures, error) {
		done := newTally(runs)
		var heapHalfway atomic.Int64
		n, err := newNode(ctx, t, s, func(_ context.Context, i int) (int, error) {
			if done.note(i) && b.weigh {
				heapHalfway.Store(int64(liveHeap()))
			}
			if b.ownResults {
				return i, nil
			}
			return 0, nil
		}, b.jobOptions...)
		if err != nil {
			return nil, err
		}
		requests := make([]runner.Request[int], runs)
		for i := range requests {
			if requests[i].Input = i; b.startOption != nil {
				requests[i].Options = []runner.StartOption{b.startOption(i)}
			}
		}
		for batch := range slices.Chunk(requests, 5000) {
			if _, err := n.job.StartMany(ctx, batch); err != nil {
				return nil, err
			}
		}

		heapBefore, began := liveHeap(), time.Now()
		if err := n.start(ctx, t); err != nil {
			return nil, err
		}
		if err := done.wait(ctx, func() (bool, error) { return n.idle(ctx) }); err != nil {
			return nil, err
		}
		took := time.Since(began).Seconds()
		f := figures{perSecond: float64(runs) / took, elapsed: took}
		if b.weigh {
			f[heap] = (float64(heapHalfway.Load()) - heapBefore) / 1024
		}
		return f, n.checkSucceeded(ctx, runs)
	}
}

// ourTicks makes schedules due in the same second. The latency is from the tick
// to the job's first line, and the time from the tick until all are recorded as finished.
func ourTicks(b backlog, s settings) workload {
	schedules := b.runs
	return func(ctx context.Context, t *trial) (figures, error) {
		done, lags := newTally(schedules), make([]float64, schedules)
		var heapHalfway atomic.Int64
		n, err := newNode(ctx, t, s, func(ctx context.Context, i int) (int, error) {
			attempt, _ := runner.Current(ctx)
			lags[i] = milliseconds(time.Since(attempt.Tick))
			if done.note(i) && b.weigh {
				heapHalfway.Store(int64(liveHeap()))
			}
			return 0, nil
		})
		if err != nil {
			return nil, err
		}
		if err := n.start(ctx, t); err != nil {
			return nil, err
		}
		put := func(tick time.Time) error {
			return each(ctx, schedules, 64, func(ctx context.Context, i int) error {
				return n.job.PutSchedule(ctx, fmt.Sprint("schedule-", i), "@every 1s", i,
					runner.WithStart(tick), runner.WithEnd(tick.Add(time.Second/2)))
			})
		}

		// A first pass, for tomorrow, shows how far off the tick must be for all to be stored before it.
		heapBefore, began := liveHeap(), time.Now()
		if err := put(began.Add(24 * time.Hour).Truncate(time.Second)); err != nil {
			return nil, err
		}
		tick := time.Now().Add(time.Since(began)*3/2 + 2*time.Second).Truncate(time.Second)
		if err := put(tick); err != nil {
			return nil, err
		}
		if time.Now().After(tick) {
			return nil, errors.New("the tick came before all schedules were stored: is the machine busy?")
		}
		if err := done.wait(ctx, func() (bool, error) { return n.idle(ctx) }); err != nil {
			return nil, err
		}
		f := figures{p50: quantile(lags, 0.5), p99: quantile(lags, 0.99), elapsed: time.Since(tick).Seconds()}
		if b.weigh {
			f[heap] = (float64(heapHalfway.Load()) - heapBefore) / 1024
		}
		return f, n.checkSucceeded(ctx, schedules)
	}
}
