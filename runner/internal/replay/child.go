package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/store"
)

const maxChildID = 1024

// StartChild starts the call's child, and ends the memo with its id. The child is made by
// store.NewRun, and gets its id and parent here. recode may be nil.
//
// The intent is stored first, so that a parent that fails knows every child that may exist.
func (c *Call) StartChild(ctx context.Context, child store.Run, recode Recode) error {
	p := c.pass
	if err := c.checkChildID(); err != nil {
		return err
	}
	if c.Memo.Child == "" {
		c.Memo.Child = p.run.ChildID(c.Memo.Name)
	}
	if p.run.Retries > 0 {
		if err := c.resume(&child, recode); err != nil {
			return err
		}
	}
	for {
		old, err := c.insertChild(child)
		switch {
		case err != nil:
			return err
		case old == nil:
			return c.Finish(ctx)
		case c.started(old):
			if !p.lease.Do(func(ctx context.Context) error { return c.adopt(ctx, old) }) {
				return c.check()
			}
			return c.Finish(ctx)
		case strings.HasSuffix(c.Memo.Child, c.bornSuffix()) || old.Parent == nil || old.Parent.ID != p.run.ID || old.ChildOf(p.run):
			return c.Fail(failure.Invalid("run %q exists, and is not this run's child", c.Memo.Child))
		}
		c.Memo.Child += c.bornSuffix()
	}
}

// bornSuffix is for the id of a child if one of an earlier run with this run's id still has the usual.
func (c *Call) bornSuffix() string {
	return "~" + strconv.FormatInt(c.pass.run.CreatedAt.UnixMilli(), 36)
}

func (c *Call) checkChildID() error {
	if len(c.pass.run.ChildID(c.Memo.Name)) > maxChildID && !c.pass.unwinding() {
		return c.Fail(failure.TooLarge("the child's id would be longer than %d bytes; nest children less deeply", maxChildID))
	}
	return nil
}

// CancelChild asks the child that the run started under name to stop.
func CancelChild(ctx context.Context, name string) error {
	start := Call{key: store.KeyOf(name)}
	c, err := enter(ctx, store.CancelKey(start.key), name, store.KindCancel)
	if err != nil {
		return err
	}
	defer c.Leave()
	var missed bool // A detached child may have reported while the run had ended.
	start.pass = c.pass
	c.pass.View(func(run *store.Run) {
		start.Memo = run.Steps[start.key]
		missed = run.Retries > 0 && !run.Steps[store.ResultKey(start.key)].Ended()
	})
	if c.Memo.Ended() && !missed {
		return nil
	}
	if _, err := start.cancelChild(); err != nil || c.Memo.Ended() {
		return err
	}
	return c.Finish(ctx)
}

// makeChild makes a new run the call's child.
func (c *Call) makeChild(child *store.Run) {
	p := c.pass
	child.ID, child.Group = c.Memo.Child, store.GroupOf(c.Memo.Child)
	child.Parent = &store.Parent{ID: p.run.ID, Key: store.ResultKey(c.key), Name: c.Memo.Name, CreatedAt: p.run.CreatedAt}
	child.Retries, child.ParentRetries, child.Relay = c.Memo.ChildRetries, p.run.Retries, p.needsRelay()
	child.Carried = cmp.Or(child.Carried, p.run.Carried)
	child.Format = max(child.Format, child.OldestFormat())
	child.SetOrder(p.run.Priority, p.run.Key, p.env.Runs.NextSeq())
}

// started reports whether a run is the call's child.
func (c *Call) started(run *store.Run) bool {
	return run.ChildOf(c.pass.run) && run.Parent.Key == store.ResultKey(c.key)
}

// insertChild stores the intent and then the child. It returns the run that has the id already, if any.
func (c *Call) insertChild(child store.Run) (existing *store.Run, _ error) {
	p, runs := c.pass, c.pass.env.Runs
	if err := c.save(); err != nil {
		return nil, err
	}
	if err := c.check(); err != nil {
		return nil, err
	}
	c.makeChild(&child)
	inserted := p.lease.Do(func(ctx context.Context) error {
		results, err := runs.Insert(ctx, &child)
		if err != nil {
			return err
		}
		// Another call may have changed the format meanwhile, and found no child to mark.
		if existing = results[0].Existing; p.needsRelay() && (!child.Relay || existing != nil && c.started(existing)) {
			return runs.Store.MarkRelay(ctx, []string{child.ID})
		}
		return nil
	})
	if !inserted {
		return nil, c.check()
	}
	return existing, nil
}

func (j *Journal) needsRelay() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.run.Format > store.Format1
}

// adopt deals with a child that exists already. It retries one that is to be retried. Otherwise an
// outcome is reported again, in case the parent forgot it.
func (c *Call) adopt(ctx context.Context, child *store.Run) (err error) {
	runs := c.pass.env.Runs
	for child.Ended() {
		if child.Retries >= c.Memo.ChildRetries {
			return runs.Report(ctx, child)
		}
		if done, err := runs.Reopen(ctx, child, c.pass.run.Retries); done || err != nil {
			return err
		}
		if child, err = runs.Store.Get(ctx, child.ID); err != nil {
			return err
		}
	}
	return nil
}

// AwaitChild returns a call, which the caller must leave, whose memo has the outcome of the child
// that the run started under name.
func AwaitChild(ctx context.Context, name string) (*Call, error) {
	c, err := awaitResult(ctx, store.KeyOf(name), name)
	if err == nil && c.Memo.Failure == nil && c.Memo.Output == "" {
		if err = c.fetchOutput(); err != nil {
			c.Leave()
		}
	}
	return c, err
}

func awaitResult(ctx context.Context, key, name string) (*Call, error) {
	p, err := From(ctx)
	if err != nil {
		return nil, fmt.Errorf("child %.140q: %w", name, err)
	}
	suffix := "-await"
	if p.unwinding() { // That the job gave a wait up does not bind this one.
		suffix = "-unwind"
	}
	c, err := enter(ctx, key+suffix, name, store.KindAwait)
	if err != nil {
		return nil, err
	}
	var arrived bool
	c.pass.View(func(run *store.Run) { _, arrived = result(key)(run) })
	// Only a stored memo can have kept an earlier pass from seeing the result.
	if !arrived || !c.Memo.Due.IsZero() {
		if err := c.Await(ctx, Wait{Sources: []Source{result(key)}}); err != nil {
			c.Leave()
			return nil, err
		}
	}
	c.key = store.ResultKey(key)
	c.pass.View(func(run *store.Run) { c.Memo = run.Steps[c.key] })
	return c, nil
}

// fetchOutput stores a result that the parent had no room for when it was reported.
func (c *Call) fetchOutput() (err error) {
	var id string
	c.pass.View(func(run *store.Run) { id = run.Steps[store.StartKey(c.key)].Child })
	if c.Memo.Output, err = c.outputOf(id); err != nil {
		return err
	}
	return c.save()
}

// outputOf reads the result of a child that has succeeded.
func (c *Call) outputOf(id string) (output string, _ error) {
	p := c.pass
	read := p.lease.Do(func(ctx context.Context) error {
		child, err := p.env.Runs.Store.Get(ctx, id)
		if err == nil && child.ChildOf(p.run) {
			output = child.Output
		} else if errors.Is(err, store.ErrNotFound) {
			return nil
		}
		return err
	})
	switch {
	case !read:
		return "", c.check()
	case output == "":
		return "", c.Fail(failure.TooLarge("run %q succeeded, but its result did not fit into this run, and has expired since", id))
	}
	return output, nil
}
