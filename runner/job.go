package runner

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tenure/tenure/runner/internal/attempt"
	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/lifecycle"
	"github.com/tenure/tenure/runner/internal/replay"
	"github.com/tenure/tenure/runner/internal/store"
)

// A Job starts, schedules and finds the runs of one named function. In and Out are stored as JSON.
type Job[In, Out any] struct {
	r    *Runner
	name string
}

type definition = attempt.Job

// A JobOption configures a job in [Define].
type JobOption func(*definition)

// WithRetry sets how a job's failed attempts are retried. Its steps have policies of their own.
func WithRetry(policy RetryPolicy) JobOption {
	return func(d *definition) { d.Backoff = lifecycle.Backoff(policy) }
}

// WithAttemptTimeout fails an attempt that executes for longer than d at a stretch, with
// [CodeTimeout]. Time spent parked does not count. There is no limit by default.
func WithAttemptTimeout(d time.Duration) JobOption {
	return func(def *definition) { def.AttemptTimeout = d }
}

// WithRunTimeout fails a run for good, with [CodeRunTimeout], when d has passed since its first
// attempt began. Sleeps and retries count; compensations do not. There is no limit by default.
func WithRunTimeout(d time.Duration) JobOption { return func(def *definition) { def.RunTimeout = d } }

// WithHeartbeatTimeout fails an attempt, with [CodeHeartbeatTimeout], that goes for d without
// calling [Heartbeat] or finishing a step. There is no limit by default.
func WithHeartbeatTimeout(d time.Duration) JobOption {
	return func(def *definition) { def.HeartbeatTimeout = d }
}

// WithClusterLimit lets at most n attempts of the job execute at once, on all nodes together.
// Parked runs do not count. While nodes disagree on n, the smaller governs. 0 is no limit.
func WithClusterLimit(n int) JobOption { return func(d *definition) { d.ClusterLimit = n } }

// WithoutResume is for a job that is not safe to begin again. An attempt that is cut short by a
// shutdown or by the end of the leader's term then counts as failed, with [CodeInterrupted].
// Otherwise it resumes elsewhere and spends no attempt.
func WithoutResume() JobOption { return func(d *definition) { d.NoResume = true } }

// maxClusterLimit leaves room in the semaphore's queue for a waiter from each node.
const maxClusterLimit = 500

// Define gives the runner a job's code. Every attempt calls fn from the top, so whatever must not
// happen again belongs in a [Step]. fn must return soon after its context ends, and must return nil
// only when its work is done.
//
// A failed attempt is retried by the job's [RetryPolicy], unless its error is [Permanent] or wraps
// a [*Failure], such as the final failure of a step.
func Define[In, Out any](r *Runner, name string, fn func(ctx context.Context, in In) (Out, error), opts ...JobOption) (*Job[In, Out], error) {
	def := &definition{Name: name, Call: func(ctx context.Context, input string) (string, error) {
		return call(ctx, r, fn, input)
	}}
	apply(def, opts)
	err := errors.Join(checkJob(def), r.checkHook(def))
	if fn == nil {
		err = store.Invalid("its function is nil")
	}
	if err == nil {
		err = r.addJob(def)
	}
	if err != nil {
		return nil, fmt.Errorf("define job %.140q: %w", name, err)
	}
	return Remote[In, Out](r, name), nil
}

// call calls a job's function with a stored input, and gives its result as that is to be stored.
func call[In, Out any](ctx context.Context, r *Runner, fn func(context.Context, In) (Out, error), input string) (string, error) {
	p, err := replay.From(ctx)
	if err != nil {
		return "", err
	}
	in, err := load[In](p, "the input", input)
	if err != nil {
		return "", err
	}
	var job, values string
	p.View(func(run *store.Run) { job, values = run.Job, run.Carried })
	if ctx, err = withCarried(ctx, values); err != nil {
		return "", err
	}
	var out Out
	err = intercept(ctx, r.config.AroundJob, job, func(ctx context.Context) (err error) {
		out, err = fn(ctx, in)
		return err
	})
	if err != nil {
		return "", classify(err)
	}
	return pack(r.env.Codec, "the result", out, maxValue)
}

func checkJob(d *definition) error {
	if min(d.AttemptTimeout, d.RunTimeout, d.HeartbeatTimeout) < 0 {
		return store.Invalid("a timeout must not be negative")
	}
	if d.ClusterLimit < 0 || d.ClusterLimit > maxClusterLimit {
		return store.Invalid("cluster limit %d must be between 0 and %d", d.ClusterLimit, maxClusterLimit)
	}
	return errors.Join(failure.CheckName("job name", d.Name, maxName), d.Backoff.Check(), checkLimits(d))
}

// Remote names a job that other nodes have defined, to start and query it without having its code.
func Remote[In, Out any](r *Runner, name string) *Job[In, Out] {
	return &Job[In, Out]{r: r, name: name}
}

// Name returns the job's name.
func (j *Job[In, Out]) Name() string { return j.name }

// Get returns the run with the id. It does not ask the database: if there is no such run,
// [Run.Result] says so.
func (j *Job[In, Out]) Get(id string) *Run[Out] { return &Run[Out]{r: j.r, job: j.name, id: id} }
