package replay

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/tenure/tenure/runner/internal/store"
)

// A Source is one thing that a wait can end on. It looks at the run, and says whether that thing has
// arrived. It is called often, under the journal's lock, and changes nothing.
type Source func(run *store.Run) (Arrival, bool)

// An Arrival is how a wait ends.
type Arrival struct {
	At time.Time
	// Version is the message's place among the run's, or 0 if that is not known.
	Version int64
	Output  string
	Failure *store.Failure
	// Consume is the id of the signal that the wait takes.
	Consume string
	// Won and Ticket go into the memo.
	Won, Ticket string
}

func (a Arrival) before(other Arrival) bool {
	if a.Version != 0 && other.Version != 0 {
		return a.Version < other.Version
	}
	return a.At.Before(other.At)
}

// As makes the source a case of a select.
func (s Source) As(name string) Source {
	return func(run *store.Run) (Arrival, bool) {
		a, ok := s(run)
		a.Won = name
		return a, ok
	}
}

// ChildEnd is the end of the child that the run started under name, without its outcome.
func ChildEnd(name string) Source {
	outcome := result(store.KeyOf(name))
	return func(run *store.Run) (Arrival, bool) {
		a, ok := outcome(run)
		return Arrival{At: a.At, Version: a.Version}, ok
	}
}

// Signal is the oldest unread signal of a name.
func Signal(name string) Source {
	return func(run *store.Run) (Arrival, bool) {
		for _, s := range run.Inbox {
			if s.Name == name {
				return Arrival{At: s.At, Version: s.Version, Output: s.Value, Consume: s.ID}, true
			}
		}
		return Arrival{}, false
	}
}

// result is the outcome of the run that was started under key.
func result(key string) Source {
	return func(run *store.Run) (Arrival, bool) {
		memo := run.Steps[store.ResultKey(key)]
		return Arrival{At: memo.EndedAt, Version: memo.Version, Output: memo.Output, Failure: memo.Failure}, memo.Ended()
	}
}

// A Wait is for the first of some sources and a timer.
type Wait struct {
	Sources []Source
	// Timer, if not nil, ends the wait that long after the run first came to it, with OnTimer.
	Timer   *time.Duration
	OnTimer Arrival
	// Awaits is for those who inspect the run.
	Awaits string
}

// first gives what arrived first, if that was in time. The caller holds mu.
func (w Wait) first(run *store.Run, by time.Time) (first Arrival, found bool) {
	for _, source := range w.Sources {
		if a, ok := source(run); ok && !a.At.After(by) && (!found || a.before(first)) {
			first, found = a, true
		}
	}
	return first, found
}

// Await ends the memo with whatever comes first. What arrived in time counts, however late the run
// resumes. It returns an error only if the pass has halted, or the wait was given up.
func (c *Call) Await(ctx context.Context, w Wait) error {
	if c.Memo.GivenUp != "" {
		if err := c.replayGivenUp(ctx); err != nil {
			return err
		}
	}
	if c.Memo.Ended() {
		return nil
	}
	if err := c.wait(ctx, w); err != nil || c.Memo.Kind == store.KindAwait {
		return err
	}
	return c.stored(ctx)
}

func (c *Call) wait(ctx context.Context, w Wait) error {
	defer c.markWaiting(ctx)()
	if err := c.arm(ctx, w); err != nil {
		return err
	}
	until := c.until()
	arrived := func() bool { _, ok := w.first(c.pass.run, until); return ok }
	for {
		if err := c.blockOn(block{ctx: ctx, until: until, ready: arrived}); err != nil && !errors.Is(err, errContextEnded) {
			return err
		}
		if errors.Is(ctx.Err(), context.Canceled) {
			if err := c.check(); err != nil { // It may be the pass's context that has ended.
				return err
			}
			return c.giveUp(ctx)
		}
		if ended, err := c.decide(ctx, w); ended || err != nil {
			return err
		}
	}
}

// markWaiting makes others wait for the call to give up, should its context end.
func (c *Call) markWaiting(ctx context.Context) (unmark func()) {
	set := func(ctx context.Context) {
		c.pass.mu.Lock()
		defer c.pass.mu.Unlock()
		c.waitCtx = ctx
		c.pass.notify()
	}
	set(ctx)
	return func() { set(nil) }
}

func (c *Call) until() time.Time {
	if c.Memo.Deadline.IsZero() {
		return c.Memo.Due
	}
	return c.Memo.Deadline
}

// arm sets when the wait ends, unless an earlier pass has, and stores that if there is any waiting.
func (c *Call) arm(ctx context.Context, w Wait) error {
	before := c.Memo
	deadline, limited := ctx.Deadline()
	limited = limited && c.Memo.Deadline.IsZero()
	var now time.Time
	if limited || w.Timer != nil && c.Memo.Due.IsZero() {
		var err error
		if now, err = c.latest(); err != nil {
			return err
		}
	}
	if c.Memo.Awaits = w.Awaits; c.Memo.Due.IsZero() {
		if c.Memo.Due = store.Never(); w.Timer != nil {
			c.Memo.Due = store.Ceil(now.Add(*w.Timer))
		}
	}
	if limited {
		if at := store.Ceil(now.Add(time.Until(deadline))); at.Before(c.Memo.Due) {
			c.Memo.Deadline = at
		}
	}
	c.pass.mu.Lock()
	_, arrived := w.first(c.pass.run, c.until())
	c.pass.mu.Unlock()
	newDeadline := !c.Memo.Deadline.Equal(before.Deadline)
	switch {
	case arrived && newDeadline: // Without it, the memo stays in format 1.
		c.Memo.Deadline = before.Deadline
	case !arrived && (newDeadline || before.Due.IsZero() && c.Memo.Kind != store.KindAwait):
		return c.save()
	}
	return nil
}

// decide ends the memo with an arrival, the timer or the deadline. It reports false if it is too soon
// after all: another call took the signal, or a message crossed the timer.
func (c *Call) decide(ctx context.Context, w Wait) (bool, error) {
	p, waiting := c.pass, c.Memo
	var write store.StepWrite
	p.mu.Lock()
	now := c.clock().Now()
	a, arrived := w.first(p.run, c.until())
	if !arrived && len(w.Sources) > 0 {
		write.Version = new(p.run.Version)
	}
	switch timeUp := !now.Before(c.until()); {
	case arrived || timeUp && c.Memo.Deadline.IsZero():
		if !arrived {
			a = w.OnTimer
		}
		c.Memo.EndedAt, c.Memo.Output, c.Memo.Failure = now, a.Output, a.Failure
		c.Memo.Won, c.Memo.Ticket, c.Memo.Awaits = a.Won, cmp.Or(a.Ticket, c.Memo.Ticket), ""
	case timeUp || ctx.Err() != nil:
		c.markGivenUp(store.ByDeadline, now)
	default:
		p.mu.Unlock()
		return false, nil
	}
	if a.Consume != "" {
		p.take(a.Consume)
		// Closing the gaps once in so many signals keeps the cost of each the same.
		const few = 8
		write.Consume, write.Compact = a.Consume, len(p.run.Inbox) < few || c.Memo.Seq%len(p.run.Inbox) == 0
	}
	p.mu.Unlock()

	if arrived && c.Memo.Kind == store.KindAwait { // The child's report is the memo.
		return true, nil
	}
	switch saved, err := c.saveIf(write); {
	case !saved:
		c.Memo = waiting
		return false, err
	case c.Memo.GivenUp != "":
		return true, context.DeadlineExceeded
	}
	return true, nil
}
