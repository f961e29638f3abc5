// Package attempt takes a run from its claim to the write that gives the claim up. It calls the job,
// with its timeouts, and stores what comes of that.
package attempt

import (
	"context"
	"errors"
	"time"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/lease"
	"github.com/tenure/tenure/runner/internal/lifecycle"
	"github.com/tenure/tenure/runner/internal/payload"
	"github.com/tenure/tenure/runner/internal/replay"
	"github.com/tenure/tenure/runner/internal/store"
)

// A Job is a job's code and policies, with its types erased.
type Job struct {
	Name, Version string
	// Call is nil on a node that lacks the job. Such a node can only cancel, unwind and report.
	Call func(ctx context.Context, input string) (string, error)

	lifecycle.Policy
	// HookHome is the Home of the job OnEnd.
	HookHome                         string
	OutlastsLease                    bool
	AttemptTimeout, HeartbeatTimeout time.Duration
	ClusterLimit                     int
	// Limits has all but the cluster limit.
	Limits []store.Limit
	// Refusal is why its options do not make a job.
	Refusal error
}

// Env is what all attempts of a runner share.
type Env struct {
	replay.Env
	// StopTimeout is how long a job has to return once its context has ended.
	StopTimeout time.Duration
	// PauseAfter pauses the schedule of a run that is about to fail for good, and asks for that.
	PauseAfter func(ctx context.Context, failed *store.Run) error

	around func(context.Context, Info, func(context.Context) *store.Attempt) *store.Attempt
}

// An Attempt is one claim of a run by this node.
type Attempt struct {
	Lease   *lease.Lease
	Journal *replay.Journal
	// OnCall, if not nil, is called right before each call of the job.
	OnCall func()
	env    *Env
	job    *Job
	// run is the journal's. Outside its View, only what an attempt never changes may be read.
	run      *store.Run
	declined bool
}

// New takes a run that has been claimed under l.
func New(env *Env, job *Job, l *lease.Lease, run *store.Run) *Attempt {
	return &Attempt{Lease: l, Journal: replay.NewJournal(&env.Env, l, run), env: env, job: job, run: run}
}

// Execute makes the attempt and stores how it ended. It returns the run as it is stored now, without
// its history, or nil if that is not known.
func (a *Attempt) Execute() *store.Run { return a.intercept(false, a.work) }

// Declined reports whether the attempt gave its run back because this node cannot decode it.
func (a *Attempt) Declined() bool { return a.declined }

// SettleLost is Execute for an attempt that some node has lost. It calls no job.
func (a *Attempt) SettleLost() *store.Run {
	return a.intercept(true, func(context.Context) lifecycle.Event { return a.failed(failure.ErrLost) })
}

// Release is Execute for an attempt that must not begin. It gives the run back.
func (a *Attempt) Release() *store.Run {
	return a.intercept(false, func(context.Context) lifecycle.Event { return a.event(lifecycle.Released) })
}

func (a *Attempt) intercept(lost bool, work func(context.Context) lifecycle.Event) (settled *store.Run) {
	if lifecycle.PhaseOf(a.run) == lifecycle.Reporting { // Its node died before it had done its duties.
		a.report(a.run)
		return nil
	}
	attempt := func(ctx context.Context) (entry *store.Attempt) {
		e := work(ctx)
		a.Lease.Stop(failure.ErrHalted)
		settled, entry = a.settle(e)
		return entry
	}
	if a.env.around == nil {
		attempt(a.Lease.Context())
	} else {
		a.env.around(a.Lease.Context(), Info{Run: a.run, Lost: lost}, attempt)
	}
	return settled
}

// event leaves the moment to settle.
func (a *Attempt) event(kind lifecycle.Kind) lifecycle.Event {
	return lifecycle.Event{Kind: kind, Policy: a.job.Policy, Token: a.Lease.Token}
}

func (a *Attempt) failed(err error) lifecycle.Event {
	e := a.event(lifecycle.Failed)
	e.Err = failure.Of(err)
	return e
}

func (a *Attempt) work(ctx context.Context) lifecycle.Event {
	a.Lease.Check()
	var cancelled bool
	a.Journal.View(func(run *store.Run) { cancelled = run.Cancel })
	deadline, limited := a.job.Deadline(a.run)
	left := deadline.Sub(a.env.Runs.Clock.Now())
	switch {
	// A claim that took long to confirm would soon lapse under the job, and cost it an attempt.
	case a.Lease.Left() < a.env.Runs.TTL.Duration()/3 || ctx.Err() != nil:
		return a.event(lifecycle.Released)
	case lifecycle.PhaseOf(a.run) == lifecycle.Unwinding:
		return a.passes(ctx, replay.Unwind)
	case cancelled:
		return a.failed(failure.ErrCancelled)
	case a.job.Call == nil:
		return a.event(lifecycle.Released)
	case limited && left <= 0:
		return a.failed(a.runTimedOut())
	}

	stopAfter := func(d time.Duration, cause error) *time.Timer {
		return time.AfterFunc(d, func() { a.Lease.Stop(cause) })
	}
	if limited {
		defer stopAfter(left, a.runTimedOut()).Stop()
	}
	if d := a.job.AttemptTimeout; d > 0 {
		defer stopAfter(d, failure.New(failure.Retryable, failure.CodeTimeout, "timed out after %v", d)).Stop()
	}
	if d := a.job.HeartbeatTimeout; d > 0 {
		silence := stopAfter(d, failure.New(failure.Retryable, failure.CodeHeartbeatTimeout, "no heartbeat for %v", d))
		defer silence.Stop()
		a.Journal.OnProgress(func() { silence.Reset(d) })
		defer a.Journal.OnProgress(func() {})
	}
	if a.job.OutlastsLease {
		a.Lease.Outlast()
	}
	a.logStart()
	return a.passes(ctx, func(ctx context.Context) (string, error) {
		if a.OnCall != nil {
			a.OnCall()
		}
		return a.job.Call(ctx, a.run.Input)
	})
}

func (a *Attempt) runTimedOut() error {
	return failure.New(failure.Final, failure.CodeRunTimeout, "the run timed out after %v", a.job.RunTimeout)
}

// passes calls the job, and again if it parked too soon.
func (a *Attempt) passes(ctx context.Context, job func(context.Context) (string, error)) lifecycle.Event {
	var p *replay.Pass
	var out replay.Outcome
	for p == nil || out.Again && ctx.Err() == nil {
		p = a.Journal.NewPass(ctx, p)
		out = p.Outcome(a.call(p, job))
	}
	if cause := context.Cause(p.Context()); errors.Is(cause, payload.ErrUndecodable) {
		a.env.Log.Error("leaving a run to other nodes", "job", a.run.Job, "run", a.run.ID, "error", cause)
		a.declined = true
		return a.event(lifecycle.Released)
	}
	p.PublishHeldBack(out)
	var e lifecycle.Event
	switch {
	case out.Continued:
		e = a.event(lifecycle.Continued)
		e.Output = out.Output
	case out.Park != nil:
		e = a.event(lifecycle.Parked)
		e.Logged, e.Forget = out.Park.Logged, out.Park.Forget
		if e.Wake, e.Seen = out.Park.Wake, out.Park.Seen; out.Again {
			e.Wake = a.env.Runs.Clock.Now()
		}
	case out.Err != nil:
		e = a.failed(out.Err)
		e.Handled, e.Forget = out.Handled, out.Forget
	default:
		e = a.event(lifecycle.Returned)
		e.Output = out.Output
	}
	return e
}

// call passes messages to the job until it has returned and left all its calls. If that takes longer
// than the stop timeout once the pass has halted, it goes on without, and returns nil unless only
// stray goroutines are left.
func (a *Attempt) call(p *replay.Pass, job func(context.Context) (string, error)) *replay.Return {
	var ret replay.Return
	returned := make(chan struct{})
	go func() {
		defer close(returned)
		p.Call(job, &ret)
	}()
	running, halted := (<-chan struct{})(returned), p.Context().Done()
	var overdue <-chan time.Time
	for excused := false; ; {
		var active <-chan struct{}
		if running == nil {
			if active = p.Active(); active == nil {
				return &ret
			}
		}
		select {
		case <-running:
			running = nil
		case <-active:
		case <-halted:
			halted, overdue = nil, time.After(a.env.StopTimeout)
		case <-a.Journal.Posted():
			ctx, cancel := context.WithTimeout(p.Context(), a.env.Runs.TTL.Timeout())
			_ = a.Journal.Refresh(ctx) // The next renewal shows the message again.
			cancel()
		case <-overdue:
			// A job that waits for MongoDB to take a memo is not at fault, and then gets a moment more.
			if saving := a.Journal.Saving(); saving || excused {
				excused, overdue = saving, time.After(250*time.Millisecond)
				continue
			}
			if running != nil && !p.Returned() {
				a.env.Log.Warn("a job ignores the end of its context; going on without it", "job", a.run.Job, "run", a.run.ID, "reason", context.Cause(p.Context()))
				return nil
			}
			<-returned
			return &ret
		}
	}
}
