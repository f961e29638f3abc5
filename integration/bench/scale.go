package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/runner"
)

// spreadDrain times nodes that drain a backlog which is spread evenly over jobs. The heap is what the
// nodes take halfway.
func spreadDrain(nodes, jobs, runs int) workload {
	return func(ctx context.Context, t *trial) (figures, error) {
		db, err := t.mongo(false)
		if err != nil {
			return nil, err
		}
		done, heapBefore := newTally(runs), liveHeap()
		var heapHalfway atomic.Int64
		work := func(_ context.Context, i int) (int, error) {
			if done.note(i) {
				heapHalfway.Store(int64(liveHeap()))
			}
			return 0, nil
		}
		runners := make([]*runner.Runner, nodes)
		for i := range runners {
			if runners[i], err = runner.New(ctx, db); err != nil {
				return nil, err
			}
			for job := range jobs {
				if _, err := runner.Define(runners[i], fmt.Sprint(job), work); err != nil {
					return nil, err
				}
			}
		}
		for job := range jobs {
			var requests []runner.Request[int]
			for i := job; i < runs; i += jobs {
				requests = append(requests, runner.Request[int]{Input: i})
			}
			if _, err := runner.Remote[int, int](runners[0], fmt.Sprint(job)).StartMany(ctx, requests); err != nil {
				return nil, err
			}
		}

		ctx, cancel := context.WithCancelCause(ctx)
		var running sync.WaitGroup
		t.onClose(func() { cancel(nil); running.Wait() })
		began, first := time.Now(), node{Runner: runners[0]}
		for _, r := range runners {
			running.Go(func() { cancel(r.Run(ctx)) })
		}
		if err := done.wait(ctx, func() (bool, error) { return first.idle(ctx) }); err != nil {
			return nil, err
		}
		f := figures{elapsed: time.Since(began).Seconds(), heap: (float64(heapHalfway.Load()) - heapBefore) / 1024}
		return f, first.checkSucceeded(ctx, runs)
	}
}

// longRun times one run of many steps. The heap is what it takes after the last.
func longRun(steps int, s settings) workload {
	return func(ctx context.Context, t *trial) (figures, error) {
		var began time.Time
		f, heapBefore := figures{}, liveHeap()
		n, err := newNode(ctx, t, s, func(ctx context.Context, v int) (_ int, err error) {
			for i := 0; i < steps && err == nil; i++ {
				v, err = runner.Step(ctx, fmt.Sprint(i), func(context.Context) (int, error) { return v + 1, nil })
			}
			f[elapsed], f[heap] = time.Since(began).Seconds(), (liveHeap()-heapBefore)/1024
			return v, err
		})
		if err == nil {
			err = n.start(ctx, t)
		}
		if err != nil {
			return nil, err
		}
		began = time.Now()
		run, err := n.job.Start(ctx, 0)
		if err != nil {
			return nil, err
		}
		if got, err := run.Result(ctx); err != nil || got != steps {
			return nil, fmt.Errorf("the run returned %d of %d: %w", got, steps, err)
		}
		return f, nil
	}
}

// keyedDrain spreads the runs over 1,000 keys, with a limit of 3 for each.
func keyedDrain(runs int, s settings) workload {
	return ourDrain(backlog{
		runs: runs, jobOptions: []runner.JobOption{runner.WithKeyLimit(3)},
		startOption: func(run int) runner.StartOption { return runner.WithKey(fmt.Sprint(run % 1000)) },
	}, s)
}
