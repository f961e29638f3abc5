package replay

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/store"
)

type state int

const (
	executing state = iota
	parking
	halted
)

// The reasons for which a pass ends its own context.
var (
	errParked    = fmt.Errorf("%w: the run is parked", failure.ErrHalted)
	errContinued = fmt.Errorf("%w: the run goes on in its next generation", failure.ErrHalted)
	errReturned  = fmt.Errorf("%w: the job has returned", failure.ErrHalted)
)

// A Pass is one call of a job's function. Once its context has ended, no step in it executes.
type Pass struct {
	*Journal
	ctx  context.Context
	halt context.CancelCauseFunc

	// The rest is guarded by the journal's mu.
	calls      map[*Call]struct{} // that have been entered and not left
	busy       int                // those of them that are not waiting to park
	path       path
	goroutines goroutines
	// incomplete says that a call returned ErrHalted, so that the job cannot have done all its work.
	incomplete bool
	park       Park
	next       string // the input that the job continued with
}

// Park is what a parked run waits for: a time, or a message that is newer than a version.
type Park struct {
	Wake time.Time
	Seen int64
	// Logged and Forget are as in lifecycle.Event.
	Logged int
	Forget []string
}

type (
	passKey   struct{}
	insideKey struct{} // the Try whose function has the context
)

// NewPass begins a pass. The pass before it in the same attempt, if any, tells it what to expect.
func (j *Journal) NewPass(ctx context.Context, before *Pass) *Pass {
	p := &Pass{Journal: j, calls: map[*Call]struct{}{}}
	p.ctx, p.halt = context.WithCancelCause(context.WithValue(ctx, passKey{}, p))
	j.mu.Lock()
	defer j.mu.Unlock()
	p.path, p.goroutines = newPath(j.run), goroutines{began: time.Now()}
	if before != nil {
		p.goroutines.learn(&before.goroutines)
	}
	return p
}

// From returns the pass that ctx belongs to.
func From(ctx context.Context) (*Pass, error) {
	if p, ok := ctx.Value(passKey{}).(*Pass); ok {
		return p, nil
	}
	return nil, store.Invalid("it was called outside a run; pass the context that the job was given")
}

// Context is the one that the job is given.
func (p *Pass) Context() context.Context { return p.ctx }

// Env is the runner's.
func (p *Pass) Env() *Env { return p.env }

func (p *Pass) state() state {
	switch cause := context.Cause(p.ctx); {
	case cause == nil:
		return executing
	case errors.Is(cause, errParked):
		return parking
	}
	return halted
}

// Halted is the error that calls return once the pass's context has ended.
func (p *Pass) Halted() error {
	cause := context.Cause(p.ctx)
	if errors.Is(cause, failure.ErrHalted) {
		return cause
	}
	return fmt.Errorf("%w: %s", failure.ErrHalted, cause.Error())
}

// refusal returns an error if no call may go on. The caller holds mu.
func (p *Pass) refusal() error {
	if p.lease.Check(); p.state() == executing {
		return nil
	}
	p.incomplete = true
	return p.Halted()
}

// Misuse halts the pass with err, whatever the job makes of that, and returns ErrHalted.
func (p *Pass) Misuse(err error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.misuse(err)
}

func (p *Pass) misuse(err error) error {
	p.halt(err)
	return p.refusal()
}

// Yield parks the run for no time, so that the job is called again from the top. It returns ErrHalted,
// or nil if the pass has halted already.
func (p *Pass) Yield() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.state() != executing {
		return nil
	}
	p.path.yielded = true
	p.parkUntil(p.env.Runs.Clock.Now())
	return p.refusal()
}

// parkUntil halts the pass in order to park. The caller holds mu.
func (p *Pass) parkUntil(wake time.Time) {
	p.park = Park{Wake: wake, Seen: p.run.Version, Logged: p.path.logged}
	p.halt(errParked)
}

// OnOwnGoroutine reports whether the caller is on the goroutine that called the job.
func (p *Pass) OnOwnGoroutine() bool { return entryOfGoroutine() == p.goroutines.entry }

// A Return is how a job's function returned.
type Return struct {
	Output string
	Err    error
	// cause is why the pass's context had ended by then, if it had.
	cause error
}

// Call calls the job on this goroutine, which must have been started for that, and then halts the pass.
// It fills in ret even if the job panics or exits the goroutine.
func (p *Pass) Call(job func(context.Context) (string, error), ret *Return) {
	p.goroutines.entry = entryOfGoroutine()
	defer func() {
		if v := recover(); v != nil {
			ret.Err = failure.Panic(v)
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		if ret.cause = context.Cause(p.ctx); ret.Err != nil {
			p.awaitGivingUp(nil)
		}
		p.halt(errReturned)
	}()
	ret.Err = errors.New("the job's goroutine exited without returning")
	ret.Output, ret.Err = job(p.ctx)
}

// Returned reports whether it was the job's return that halted the pass.
func (p *Pass) Returned() bool { return errors.Is(context.Cause(p.ctx), errReturned) }

// Active returns a channel that is closed when a call may have left, or nil if all have.
func (p *Pass) Active() <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.calls) == 0 {
		return nil
	}
	return p.watch()
}

// An Outcome is what came of a pass: it parked, or failed, or else Output is the job's result.
type Outcome struct {
	Output string
	// Continued says that Output is the input of the next generation instead.
	Continued bool
	Err       *failure.Error
	// Handled and Forget are as in lifecycle.Event.
	Handled, Forget []string

	Park *Park
	// Again says that the pass parked too soon, and that another could get further.
	Again bool
}

// Outcome judges a pass whose job has returned, or, given nil, has been left behind.
func (p *Pass) Outcome(ret *Return) Outcome {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case ret != nil && ret.cause == nil && ret.Err != nil:
		err := failure.Of(ret.Err)
		return Outcome{Err: err, Handled: p.path.handled(p.run, err), Forget: p.path.givenUpFor(err)}
	case ret != nil && ret.cause == nil:
		return Outcome{Output: ret.Output}
	case errors.Is(context.Cause(p.ctx), errContinued):
		return Outcome{Output: p.next, Continued: true}
	case p.state() == parking:
		again := ret != nil && p.goroutines.surprised() && p.park.Wake.After(p.env.Runs.Clock.Now())
		return Outcome{Park: new(p.park), Again: again}
	case ret != nil && ret.Err == nil && !p.incomplete: // The job was told to stop, but did all its work.
		return Outcome{Output: ret.Output}
	}
	return Outcome{Err: failure.Of(context.Cause(p.ctx))}
}
