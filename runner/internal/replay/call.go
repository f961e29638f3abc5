package replay

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/store"
)

// MaxSteps is the most memos that a job may name in one run.
const MaxSteps = 2000

// A Call is a named part of a pass, between Enter and Leave.
type Call struct {
	pass      *Pass
	key       string
	goroutine uint64
	// Memo is stored once it has ended, and may be before.
	Memo store.Step
	// waitCtx is set while the call is a wait that has yet to end. block is set while it blocks.
	waitCtx context.Context
	block   *block
}

// Enter begins a call, with its memo if it has one.
func Enter(ctx context.Context, name, kind string) (*Call, error) {
	return enter(ctx, store.KeyOf(name), name, kind)
}

func enter(ctx context.Context, key, name, kind string) (*Call, error) {
	p, err := From(ctx)
	if err != nil {
		return nil, fmt.Errorf("%s %.140q: %w", kind, name, err)
	}
	c := &Call{pass: p, goroutine: p.goroutines.current()}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !store.Named(kind) && c.goroutine != ownGoroutine { // Which goroutine comes first differs between passes.
		key += "-aside"
	}
	if p.path.visits[key]++; !store.Named(kind) { // It may be called again, and each time has its own memo.
		key = fmt.Sprint(key, "-", p.path.visits[key])
	}
	c.key = key
	if !p.run.Steps[key].Ended() {
		p.awaitGivingUp(nil)
	}
	if err := p.admit(ctx, c, name, kind); err != nil {
		return nil, err
	}
	p.calls[c] = struct{}{}
	p.busy++
	p.goroutines.enter(key, c.goroutine)
	if store.Named(kind) { // To read another child's result is not to go on from a failure.
		p.path.goOn(key, c.goroutine, c.goroutine == ownGoroutine)
	}
	return c, nil
}

// admit gives the call its memo, or says why it may not begin. The caller holds mu.
func (p *Pass) admit(ctx context.Context, c *Call, name, kind string) error {
	// A run that is stopped for good may still say how to undo what it has just done.
	lastWord := kind == store.KindCompensation && p.state() == halted && !p.incomplete &&
		failure.Of(context.Cause(p.ctx)).Class == failure.Final
	if !lastWord {
		if p.state() == parking {
			p.goroutines.refuse(c.key, c.goroutine)
		}
		if err := p.refusal(); err != nil {
			return err
		}
	}
	if err := failure.CheckName("step name", name, failure.MaxName); err != nil {
		return p.misuse(failure.Invalid("%v", err))
	}
	memo, stored := p.run.Steps[c.key]
	switch outer, inside := Inside(ctx); {
	case inside:
		return p.misuse(failure.Invalid("%s %q is inside step %q; steps do not nest", kind, name, outer.Step))
	case p.path.visits[c.key] > 1:
		return p.misuse(failure.Invalid("step name %q is used twice in one attempt; in a loop, add the item's id to the name", name))
	case stored && memo.Kind != kind:
		return p.misuse(failure.Invalid("%q is stored as a %s, but is now a %s; give it a new name", name, memo.Kind, kind))
	case stored && memo.Item && !p.unwinding(), !stored && kind == store.KindChild && namesItem(p.run, name):
		return p.misuse(failure.Invalid("a map's item and a %s are both named %q; rename one", kind, name))
	case len(p.path.unlocked) > 0 && !memo.Ended() && hasEffects(kind):
		return p.relock()
	case stored:
		if c.Memo = memo; store.Named(kind) {
			p.path.unvisited--
		}
	case !store.Named(kind):
		c.Memo = store.Step{Name: name, Kind: kind, StartedAt: p.env.Runs.Clock.Now()}
	case p.path.seq >= MaxSteps && !p.unwinding():
		return p.misuse(failure.TooLarge("the run has reached its limit of %d steps; go on with Continue", MaxSteps))
	default:
		p.path.seq++
		c.Memo = store.Step{Name: name, Kind: kind, Seq: p.path.seq, StartedAt: p.env.Runs.Clock.Now()}
	}
	return nil
}

// Pass returns the pass that the call is part of.
func (c *Call) Pass() *Pass { return c.pass }

// Leave ends the call.
func (c *Call) Leave() {
	p := c.pass
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.Memo.Ended() && c.Memo.Failure != nil && c.Memo.GivenUp != store.ByCancel {
		p.path.fail(c.key, c.goroutine)
	}
	delete(p.calls, c)
	p.rest()
}

// rest takes a call out of those that keep the run from parking. The caller holds mu.
func (p *Pass) rest() {
	p.busy--
	p.goroutines.lastCall = time.Now()
	p.notify()
}

// Fail halts the pass, and fails the run with err if that is final. It returns ErrHalted.
func (c *Call) Fail(err error) error {
	return c.pass.Misuse(fmt.Errorf("%s %q: %w", c.Memo.Kind, c.Memo.Name, err))
}

// check returns an error if the call may not go on.
func (c *Call) check() error {
	c.pass.mu.Lock()
	defer c.pass.mu.Unlock()
	return c.pass.refusal()
}

func (c *Call) clock() store.Clock { return c.pass.env.Runs.Clock }

// latest returns the time that a wait counts from.
func (c *Call) latest() (time.Time, error) {
	now, ok := c.pass.latest()
	if !ok {
		return now, cmp.Or(c.check(), failure.ErrHalted)
	}
	return now, nil
}

// Finish stores the memo as final.
func (c *Call) Finish(ctx context.Context) error {
	c.Memo.EndedAt = c.clock().Now()
	if err := c.save(); err != nil {
		return err
	}
	return c.stored(ctx)
}

// stored tells the interceptors that the memo has ended.
func (c *Call) stored(ctx context.Context) error {
	c.pass.mu.Lock()
	c.pass.path.fresh = c.pass.path.fresh || c.Memo.Kind != store.KindPatch
	c.pass.mu.Unlock()
	if tell := c.pass.env.Stored; tell != nil {
		return tell(ctx, c.Memo)
	}
	return nil
}

func (c *Call) save() error {
	_, err := c.saveIf(store.StepWrite{})
	return err
}

// saveIf stores the memo. Without an error, it reports false only if w asks for a version that is not
// the run's.
func (c *Call) saveIf(w store.StepWrite) (bool, error) {
	p := c.pass
	p.mu.Lock()
	if c.waitCtx == nil {
		p.awaitGivingUp(c)
	}
	if c.Memo.Ended() && c.Memo.Failure != nil {
		c.Memo.LastSeq = p.path.seq
	}
	w.Key, w.Step = c.key, c.Memo
	size := p.sizeAfter(w)
	p.mu.Unlock()
	if size > store.MaxStepBytes && !p.unwinding() {
		return false, c.Fail(failure.TooLarge("the run's steps would take %d bytes, and the limit is %d; return less, or go on with Continue", size, store.MaxStepBytes))
	}
	if !p.write(w) {
		return false, c.check()
	}
	return true, nil
}
