package replay

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/tenure/tenure/runner/internal/lifecycle"
	"github.com/tenure/tenure/runner/internal/payload"
	"github.com/tenure/tenure/runner/internal/store"
)

// A Recode gives the JSON of an earlier child's input as today's type of that input would write it.
type Recode func(text string) string

// resume points the memo at the child that the run started before it was retried, or at one that is to
// replace that. An earlier child that has failed is to be retried too, and what it reported before does
// not count.
func (c *Call) resume(fresh *store.Run, recode Recode) error {
	run := c.pass.run
	var earlier *store.Run
	if !c.pass.lease.Do(func(ctx context.Context) (err error) {
		earlier, err = c.findEarlier(ctx)
		return err
	}) {
		return c.check()
	}
	if earlier == nil {
		return nil
	}
	switch replaced, err := c.replaces(fresh, earlier, recode); {
	case err != nil:
		return c.pass.Misuse(err)
	case replaced:
		c.Memo.Child, c.Memo.ChildRetries = c.childID(run.Rewind.Count), 0
		return c.dismiss(earlier)
	default:
		c.Memo.Child, c.Memo.ChildRetries = earlier.ID, earlier.Retries
		if lifecycle.CanRetry(earlier) == nil && earlier.ParentRetries < run.Retries {
			c.Memo.ChildRetries++
		}
	}
	return nil
}

// dismiss cancels a child that is replaced. A detached one, or one that was retried by hand, may
// have yet to do the work that its successor is about to do.
func (c *Call) dismiss(child *store.Run) error {
	if err := c.check(); err != nil || child.Ended() {
		return err
	}
	c.pass.lease.Do(func(ctx context.Context) error {
		err := c.pass.env.Runs.Cancel(ctx, child.ID)
		if errors.Is(err, store.ErrNotFound) || errors.Is(err, lifecycle.ErrEnded) {
			return nil
		}
		return err
	})
	return c.check()
}

// childID is the id of the call's child, if that replaced another after so many retries from a step.
func (c *Call) childID(rewinds int) string {
	id := c.pass.run.ChildID(c.Memo.Name)
	if rewinds > 0 {
		id += "~r" + strconv.Itoa(rewinds)
	}
	return id
}

// findEarlier returns the latest child that the call has started, or nil.
func (c *Call) findEarlier(ctx context.Context) (*store.Run, error) {
	rewinds := 0
	if rewind := c.pass.run.Rewind; rewind != nil {
		rewinds = rewind.Count
	}
	for ; rewinds >= 0; rewinds-- {
		for _, id := range []string{c.childID(rewinds), c.childID(rewinds) + c.bornSuffix()} {
			switch child, err := c.pass.env.Runs.Store.Get(ctx, id); {
			case errors.Is(err, store.ErrNotFound):
			case err != nil:
				return nil, err
			case c.started(child):
				return child, nil
			}
		}
	}
	return nil, nil
}

// replaces reports whether a retry from a step has made the job ask for other work than the earlier
// child's. Any other retry keeps the child, which may have done half of its work.
func (c *Call) replaces(fresh, earlier *store.Run, recode Recode) (bool, error) {
	rewind, key := c.pass.run.Rewind, c.key
	if name, _, _ := store.ItemOf(c.Memo.Name); c.Memo.Item {
		key = store.KeyOf(name)
	}
	if rewind == nil || earlier.ParentRetries >= rewind.Retries || slices.Contains(rewind.Kept, key) {
		return false, nil
	}
	codec := c.pass.env.Codec
	had, err := payload.Decode(codec, cmp.Or(earlier.FirstInput, earlier.Input))
	if err != nil {
		return false, err
	}
	same, err := payload.Same(codec, fresh.Input, had)
	if !same && err == nil && recode != nil { // A deploy may only have added or removed a field.
		same, err = payload.Same(codec, fresh.Input, recode(had))
	}
	return !same || fresh.Job != earlier.Job, err
}
