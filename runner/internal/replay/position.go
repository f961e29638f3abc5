package replay

import (
	"context"
	"strconv"
	"sync"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/store"
)

// A Try is one execution of a step's function. Number counts from 1.
type Try struct {
	Step   string
	Number int
}

// Inside returns the try that ctx belongs to, if any.
func Inside(ctx context.Context) (Try, bool) {
	try, inside := ctx.Value(insideKey{}).(Try)
	return try, inside
}

// Repeats counts a record that the job logs, and reports whether an earlier pass has logged it.
func (p *Pass) Repeats() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.path.trying > 0 || p.state() != executing {
		return false
	}
	p.path.logged++
	return !p.path.fresh && (p.path.unvisited > 0 || p.path.logged <= p.run.Logged)
}

// Patched reports whether the run had stored nothing beyond this place when it first came here with
// the patch. Every call with the name gives the same answer.
func Patched(ctx context.Context, name string) (bool, error) {
	p, err := From(ctx)
	if err != nil {
		return false, err
	}
	p.mu.Lock()
	decide := p.path.patches[name]
	if decide == nil {
		decide = sync.OnceValues(func() (bool, error) { return patched(ctx, name) })
		put(&p.path.patches, name, decide)
	}
	p.mu.Unlock()
	return decide()
}

func patched(ctx context.Context, name string) (bool, error) {
	c, err := enter(ctx, store.KeyOf("patch\x00"+name), name, store.KindPatch)
	if err != nil {
		return false, err
	}
	defer c.Leave()
	if !c.Memo.Ended() {
		c.pass.mu.Lock()
		c.Memo.Output = strconv.FormatBool(c.pass.path.unvisited == 0)
		c.pass.mu.Unlock()
		if err := c.Finish(ctx); err != nil {
			return false, err
		}
	}
	return c.Memo.Output == "true", nil
}

// Continue halts the pass, so that the run's next generation begins with input. It returns ErrHalted.
func (p *Pass) Continue(ctx context.Context, input string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.refusal(); err != nil {
		return err
	}
	if outer, inside := Inside(ctx); inside {
		return p.misuse(failure.Invalid("Continue is called inside step %q; return from the step first", outer.Step))
	}
	if locks := p.run.OpenLocks(); len(locks) > 0 {
		return p.misuse(failure.Invalid("Continue is called with lock %q still taken; call Unlock first", locks[0].Name))
	}
	p.next = input
	return p.misuse(errContinued)
}
