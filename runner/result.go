package runner

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/runner/internal/control"
	"github.com/tenure/tenure/runner/internal/node"
	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/wake"
)

// A Run is one durable execution of a job. [Runner.DescribeRun], [Runner.Cancel], [Runner.Retry] and
// [Signal.Send] take its id.
type Run[Out any] struct {
	r       *Runner
	job, id string
	local   *node.Handoff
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
		out, err = unpack[Out](run.r.env.Codec, "the result", output)
	}
	if err != nil {
		return out, fmt.Errorf("run %.300q: %w", run.id, err)
	}
	return out, nil
}

func (run *Run[Out]) output(ctx context.Context) (string, error) {
	if run.local != nil {
		select {
		case <-run.local.Done:
			if run.local.Output != "" {
				return run.local.Output, nil
			}
		case <-ctx.Done():
			return "", context.Cause(ctx)
		}
	}
	doc, err := run.r.backend.Await(ctx, run.job, run.id)
	switch {
	case err != nil:
		return "", err
	case doc.Job != run.job:
		return "", store.Invalid("it is a run of job %q, not %q", doc.Job, run.job)
	case doc.Failure != nil:
		return "", fromFailure(doc.Failure)
	}
	return doc.Output, nil
}

// results waits for runs that any process executes.
type results struct {
	runs *control.Runs
	ends *wake.Ends
}

// await returns the run once it has ended, or at once if it is another job's.
func (s results) await(ctx context.Context, job, id string) (*store.Run, error) {
	ended, unsubscribe := s.ends.Subscribe(id)
	defer unsubscribe()
	// Most runs end within the first polls, or on this node, and are not worth a change stream.
	const firstPause, streamAfter, longestPause = 10 * time.Millisecond, 80 * time.Millisecond, time.Second
	var leave func()
	for backoff := firstPause; ; backoff = min(2*backoff, longestPause) {
		try, cancel := context.WithTimeout(ctx, s.runs.TTL.Timeout())
		doc, err := s.runs.Store.GetOutcome(try, id)
		cancel()
		switch {
		case errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrUnreadable) || driver.Hopeless(err):
			return nil, err
		case err == nil && (doc.Ended() || doc.Job != job):
			return doc, nil
		}
		if backoff >= streamAfter && leave == nil {
			leave = s.ends.Follow()
			defer leave()
		}
		wait := backoff
		if err == nil && s.ends.Live() {
			wait = s.runs.TTL.Poll()
		}
		select {
		case <-ended:
		case <-time.After(wait):
		case <-ctx.Done():
			return nil, errors.Join(context.Cause(ctx), err)
		}
	}
}

// poll calls done until it reports true, also through an outage of MongoDB.
func (s results) poll(ctx context.Context, _ string, done func(context.Context) (bool, error)) error {
	const firstPause, longestPause = 2 * time.Millisecond, 250 * time.Millisecond
	for pause := firstPause; ; pause = min(pause*3/2, longestPause) {
		if !driver.Sleep(ctx, pause) {
			return context.Cause(ctx)
		}
		try, cancel := context.WithTimeout(ctx, s.runs.TTL.Timeout())
		ok, err := done(try)
		cancel()
		if ok || err != nil && ctx.Err() == nil && !driver.Transient(err) {
			return err
		}
	}
}
