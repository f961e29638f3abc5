package runner

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/store/mongostore"
	"github.com/tenure/tenure/runner/internal/wake"
)

// An attempt is one claim of a run by this node, from the claim to the write that gives it up.
type attempt struct {
	r    *Runner
	def  *definition
	hold store.Hold
	// lapsed says that the claim is only to settle an attempt that some node has lost.
	lapsed bool
	token  int64
	guards []guard

	// ctx ends when the job must stop, and its cause says why. writes outlasts it.
	ctx     context.Context
	stop    context.CancelCauseFunc
	writes  context.Context
	posted  chan struct{} // the run may have a new message
	handoff *handoff

	mu       sync.Mutex
	run      *store.Run
	consumed map[string]bool // signals taken, which a read may still show
	changed  chan struct{}   // see watch
	saving   int             // memos that are being written
	renewed  time.Time       // when the last confirmed claim or renewal was sent
	expiry   *time.Timer
	silence  *time.Timer // the heartbeat timeout
	beats    sync.Mutex  // orders the writes of Heartbeat
}

// A guard is a further lease without which the attempt must not go on: a term or a permit.
type guard interface {
	ValidUntil() time.Time
	Context() context.Context
	Err() error
}

// newAttempt takes a run that was claimed by a request sent at the given time.
func (r *Runner) newAttempt(ctx, writes context.Context, def *definition, run *store.Run, sent time.Time) *attempt {
	a := &attempt{
		r: r, def: def, hold: run.Hold(), writes: writes, run: run, renewed: sent,
		posted: make(chan struct{}, 1), handoff: &handoff{done: make(chan struct{})},
	}
	a.ctx, a.stop = context.WithCancelCause(ctx)
	// A timer of its own, so that a renewal that hangs cannot delay the end.
	a.expiry = time.AfterFunc(time.Until(a.leaseEnd()), func() { a.stop(errLost) })
	return a
}

func (a *attempt) close() {
	a.stop(errReturned)
	a.expiry.Stop()
	close(a.handoff.done)
}

// leaseEnd is a tenth of the TTL before the lease ends on the server, for drift and skew.
// The caller holds mu.
func (a *attempt) leaseEnd() time.Time { return a.renewed.Add(a.r.config.TTL - a.r.config.TTL/10) }

// leaseLeft reads both clocks: the monotonic one stops during a suspend. The caller holds mu.
func (a *attempt) leaseLeft() time.Duration {
	end := a.leaseEnd()
	return min(time.Until(end), time.Until(end.Round(0)))
}

// checkLeases ends ctx if a lease has run out and its timer is yet to fire, as after a freeze.
// The caller holds mu.
func (a *attempt) checkLeases() {
	if a.leaseLeft() <= 0 {
		a.stop(errLost)
	}
	for _, g := range a.guards {
		if g.Err() != nil {
			a.stop(lossOf(g))
		}
	}
}

func (a *attempt) validUntil() time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	until := time.Now().Add(a.leaseLeft())
	for _, g := range a.guards {
		if g.Err() != nil {
			return time.Time{}
		}
		until = store.Earliest(until, g.ValidUntil())
	}
	return until
}

// confirm records a renewal that was sent at the given time. A lease that has ended stays ended.
func (a *attempt) confirm(sent time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.leaseLeft() > 0 && sent.After(a.renewed) {
		a.renewed = sent
		a.expiry.Reset(a.leaseLeft())
	}
}

// lose ends the lease now.
func (a *attempt) lose() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.renewed = time.Now().Add(-a.r.config.TTL)
	a.stop(errLost)
}

// superseded reports whether a read shows that another has claimed the run since. A stale read,
// from before this claim, shows nothing.
func (a *attempt) superseded(claim string, claims int) bool {
	return claims > a.hold.Claims || claims == a.hold.Claims && claim != a.hold.Claim
}

// refresh takes in the messages that the run has got since it was read.
func (a *attempt) refresh(ctx context.Context) error {
	run, err := a.r.runs.Get(ctx, a.hold.ID)
	if errors.Is(err, ErrNotFound) || err == nil && a.superseded(run.Claim, run.Claims) {
		a.lose()
		return nil
	} else if err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if run.Version <= a.run.Version {
		return nil
	}
	a.run.Version, a.run.Cancel, a.run.Inbox = run.Version, run.Cancel, run.Inbox
	for key, step := range run.Steps {
		if step.Kind == kindResult {
			a.remember(key, step)
		}
	}
	if run.Cancel && !a.unwinding() {
		a.stop(errCancelled)
	}
	a.notify()
	return nil
}

// unwinding reports whether the run has failed for good, and is cancelling its children and running
// its compensations. It does not change during an attempt.
func (a *attempt) unwinding() bool { return a.run.Failure != nil }

// remember keeps a memo that is stored. The caller holds mu.
func (a *attempt) remember(key string, step store.Step) {
	if a.run.Steps == nil {
		a.run.Steps = map[string]store.Step{}
	}
	a.run.Steps[key] = step
}

// watch returns a channel that the next notify closes. The caller of either holds mu.
func (a *attempt) watch() <-chan struct{} {
	if a.changed == nil {
		a.changed = make(chan struct{})
	}
	return a.changed
}

func (a *attempt) notify() {
	if a.changed != nil {
		close(a.changed)
		a.changed = nil
	}
}

// alive restarts the heartbeat timeout. The caller holds mu.
func (a *attempt) alive() {
	if a.silence != nil {
		a.silence.Reset(a.def.heartbeatTimeout)
	}
}

// persist repeats a command that is safe to repeat until it gets an answer. It goes on after the
// lease has ended, because every write is conditional on the claim: work that was done during an
// outage is then recorded, unless another node has taken over.
func (r *Runner) persist(ctx context.Context, command func(context.Context) error) error {
	deadline := time.Now().Add(10 * r.config.TTL)
	for backoff := 20 * time.Millisecond; ; backoff = min(2*backoff, r.config.TTL/10) {
		try, cancel := context.WithTimeout(ctx, r.writeTimeout())
		err := command(try)
		cancel()
		if err == nil || mongostore.Hopeless(err) || time.Now().After(deadline) || !wake.Pause(ctx, backoff) {
			return err
		}
	}
}

// write persists a conditional write, and reports whether the condition held. If no answer is to be
// had, the attempt cannot know what is stored, and is lost.
func (a *attempt) write(command func(context.Context) (bool, error)) bool {
	var applied bool
	err := a.r.persist(a.writes, func(ctx context.Context) (err error) {
		applied, err = command(ctx)
		return err
	})
	if err != nil {
		a.r.log.Error("cannot write a run; leaving it to lapse", "run", a.hold.ID, "error", err)
		a.lose()
	}
	return applied && err == nil
}

// do is write for a command without a condition.
func (a *attempt) do(command func(context.Context) error) bool {
	return a.write(func(ctx context.Context) (bool, error) { return true, command(ctx) })
}
