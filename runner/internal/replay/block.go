package replay

import (
	"context"
	"errors"
	"time"

	"github.com/tenure/tenure/internal/times"
	"github.com/tenure/tenure/runner/internal/store"
)

// A block is what a call waits for.
type block struct {
	ctx   context.Context
	until time.Time
	// ready, if not nil, is called under the journal's mu.
	ready func() bool
	// mode says how else the block may end.
	mode blockMode
}

type blockMode int

const (
	// ordinary parks the run if until is far.
	ordinary blockMode = iota
	// parksAlways parks the run until then however near that is, and ends in no other way.
	parksAlways
	// endsBeforeParking ends when the run would otherwise park.
	endsBeforeParking
	// endsBeforeHanging ends when the run would otherwise park with nothing to wake it.
	endsBeforeHanging
	// released is one of the last two that is to end.
	released
)

var errContextEnded = errors.New("the call's context has ended")

func (b *block) over(now time.Time) bool {
	return b.mode == released || b.mode != parksAlways && (!now.Before(b.until) || b.ready != nil && b.ready())
}

// blockOn returns nil when b is over, errContextEnded when its context has ended, and ErrHalted when
// the pass's has. It parks the run once every call is in a long block.
func (c *Call) blockOn(b block) error {
	p := c.pass
	p.mu.Lock()
	defer p.mu.Unlock()
	long := b.mode != ordinary || b.until.Sub(c.clock().Now()) > p.env.ShortWait
	for {
		now := c.clock().Now()
		switch err := p.refusal(); {
		case err != nil:
			return err
		case b.over(now):
			return nil
		case b.ctx.Err() != nil:
			return errContextEnded
		case long && c.block == nil:
			c.block = &b
			p.rest()
			defer func() { c.block, p.busy = nil, p.busy+1 }()
		}
		left := b.until.Sub(now)
		if b.mode == parksAlways {
			left = time.Hour
		}
		if long && p.busy == 0 {
			holdOff := p.goroutines.holdOff(p.path.unvisited > 0 || b.mode >= endsBeforeParking)
			if holdOff > 0 {
				left = min(left, holdOff)
			} else if p.idle(c, now) {
				continue
			}
		}
		p.sleep(b.ctx, left)
	}
}

// idle parks the run, or releases the calls that stand in the way of that. It reports false if a call
// is only about to notice that its block is over. The caller holds mu.
func (p *Pass) idle(parker *Call, now time.Time) bool {
	wake, live := store.Never(), false
	byMode := map[blockMode][]*block{}
	for c := range p.calls {
		b := c.block
		if b.over(now) || b.ctx.Err() != nil {
			return false
		}
		byMode[b.mode] = append(byMode[b.mode], b)
		wake, live = times.Earliest(wake, b.until), live || b.mode < endsBeforeParking
	}
	release := byMode[endsBeforeParking]
	if len(release) == 0 && !live {
		release = byMode[endsBeforeHanging]
	}
	for _, b := range release {
		b.mode = released
	}
	if p.notify(); len(release) == 0 {
		p.goroutines.parker = parker.goroutine
		p.parkUntil(wake)
	}
	return true
}

// sleep lets go of mu until something has changed, ctx or the pass has ended, or d has passed.
func (p *Pass) sleep(ctx context.Context, d time.Duration) {
	changed := p.watch()
	p.mu.Unlock()
	defer p.mu.Lock()
	select {
	case <-changed:
	case <-time.After(d):
	case <-ctx.Done():
	case <-p.ctx.Done():
	}
}

// awaitGivingUp returns when every other wait whose context has ended has stored that. Otherwise the
// job could take one branch of a race, and a later pass the other. The caller holds mu.
func (p *Pass) awaitGivingUp(self *Call) {
	givingUp := func() bool {
		for c := range p.calls {
			if c != self && c.waitCtx != nil && c.waitCtx.Err() != nil {
				return true
			}
		}
		return false
	}
	for p.state() == executing && givingUp() {
		p.sleep(p.ctx, time.Hour)
	}
}
