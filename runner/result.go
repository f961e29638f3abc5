package runner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/store/mongostore"
	"github.com/tenure/tenure/runner/internal/wake"
)

// A Run is one durable execution of a job. [Runner.DescribeRun], [Runner.Cancel], [Runner.Retry] and
// [Signal.Send] take its id.
type Run[Out any] struct {
	r       *Runner
	job, id string
	local   *handoff
}

// A handoff passes a result from an attempt to the caller that started it in the same process.
type handoff struct {
	done   chan struct{}
	output string // set before done closes, if the run succeeded
}

// ID returns the run's id.
func (run *Run[Out]) ID() string { return run.id }

// Result waits for the run to end, also through an outage of MongoDB. If the run failed or was
// cancelled, the error wraps a [*Failure]. When ctx ends the run goes on.
//
// A job that waits for another run should use [StartChild], which parks instead of blocking.
func (run *Run[Out]) Result(ctx context.Context) (Out, error) {
	var out Out
	output, err := run.output(ctx)
	if err == nil {
		out, err = decode[Out]("the result", output)
	}
	if err != nil {
		return out, fmt.Errorf("run %.300q: %w", run.id, err)
	}
	return out, nil
}

func (run *Run[Out]) output(ctx context.Context) (string, error) {
	if run.local != nil {
		select {
		case <-run.local.done:
			if run.local.output != "" {
				return run.local.output, nil
			}
		case <-ctx.Done():
			return "", context.Cause(ctx)
		}
	}
	doc, err := run.r.awaitEnd(ctx, run.job, run.id)
	switch {
	case err != nil:
		return "", err
	case doc.Failure != nil:
		return "", fromFailure(doc.Failure)
	}
	return doc.Output, nil
}

func (r *Runner) awaitEnd(ctx context.Context, job, id string) (*store.Run, error) {
	if sim := r.config.Simulation; sim != nil {
		if err := sim.Await(ctx, id); err != nil {
			return nil, err
		}
	}
	ended, unsubscribe := r.results.subscribe(id)
	defer unsubscribe()
	// Most runs end within the first polls, or on this node, and are not worth a change stream.
	const firstPause, streamAfter, longestPause = 10 * time.Millisecond, 80 * time.Millisecond, time.Second
	var leave func()
	for backoff := firstPause; ; backoff = min(2*backoff, longestPause) {
		try, cancel := context.WithTimeout(ctx, r.writeTimeout())
		doc, err := r.runs.Get(try, id)
		cancel()
		switch {
		case mongostore.Hopeless(err):
			return nil, err
		case err == nil && doc.Job != job:
			return nil, fmt.Errorf("it is a run of job %q, not %q", doc.Job, job)
		case err == nil && doc.Ended():
			return doc, nil
		}
		if backoff >= streamAfter && leave == nil {
			leave = r.results.join(r.db)
			defer leave()
		}
		wait := backoff
		if err == nil && r.results.live.Load() {
			wait = r.pollInterval()
		}
		select {
		case <-ended:
		case <-time.After(wait):
		case <-ctx.Done():
			return nil, errors.Join(context.Cause(ctx), err)
		}
	}
}

// results wakes the callers of Result. They share one change stream, which lives while any wants it.
type results struct {
	live atomic.Bool

	mu      sync.Mutex
	waiters map[string][]chan struct{}

	streamMu sync.Mutex
	users    int
	stop     func()
}

func (s *results) subscribe(id string) (<-chan struct{}, func()) {
	ended := make(chan struct{}, 1)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiters == nil {
		s.waiters = map[string][]chan struct{}{}
	}
	s.waiters[id] = append(s.waiters[id], ended)
	return ended, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.waiters[id] = slices.DeleteFunc(s.waiters[id], func(c chan struct{}) bool { return c == ended })
		if len(s.waiters[id]) == 0 {
			delete(s.waiters, id)
		}
	}
}

func (s *results) wake(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, ended := range s.waiters[id] {
		wake.Nudge(ended)
	}
}

// setLive wakes everyone: they may have missed an event, or must now poll.
func (s *results) setLive(live bool) {
	s.live.Store(live)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, waiters := range s.waiters {
		for _, ended := range waiters {
			wake.Nudge(ended)
		}
	}
}

func (s *results) join(db *mongostore.Store) (leave func()) {
	s.streamMu.Lock()
	defer s.streamMu.Unlock()
	if s.users++; s.users == 1 {
		ctx, cancel := context.WithCancel(context.Background())
		var watching sync.WaitGroup
		watching.Go(func() {
			db.WatchEnds(ctx, store.Listener{Live: s.setLive, Event: func(e store.Event) { s.wake(e.ID) }})
		})
		s.stop = func() { cancel(); watching.Wait() }
	}
	return func() {
		s.streamMu.Lock()
		defer s.streamMu.Unlock()
		if s.users--; s.users == 0 {
			s.stop()
		}
	}
}
