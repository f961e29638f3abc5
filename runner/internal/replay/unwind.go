package replay

import (
	"context"
	"errors"
	"slices"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/lifecycle"
	"github.com/tenure/tenure/runner/internal/store"
)

// Unwind takes the job's place once the run has failed for good. It cancels the run's children and
// waits for them, and then runs its compensations, the last first.
func Unwind(ctx context.Context) (string, error) {
	p, err := From(ctx)
	if err != nil {
		return "", err
	}
	var children, compensations, locks []store.Step
	p.View(func(run *store.Run) {
		locks = run.OpenLocks()
		children, compensations = run.Unreported(store.KindChild), run.StepsOfKind(store.KindCompensation)
	})
	if err := abortLockWaits(ctx, locks); err != nil {
		return "", err
	}
	if err := abortAll(ctx, children); err != nil {
		return "", err
	}
	var failures []error
	for _, compensation := range slices.Backward(compensations) {
		f, err := undo(ctx, compensation)
		if err != nil {
			return "", err
		}
		if f != nil {
			failures = append(failures, failure.New(failure.Final, f.Code, "compensation %q failed: %s", compensation.Name, f.Message))
		}
	}
	return "", errors.Join(failures...)
}

func abortAll(ctx context.Context, children []store.Step) error {
	var aborted []string
	for _, child := range children {
		if exists, err := abort(ctx, child.Name); err != nil {
			return err
		} else if exists {
			aborted = append(aborted, child.Name)
		}
	}
	for _, name := range aborted {
		c, err := awaitResult(ctx, store.KeyOf(name), name)
		if err != nil {
			return err
		}
		c.Leave()
	}
	return nil
}

// abort cancels a child, and reports whether there is one to wait for.
func abort(ctx context.Context, name string) (exists bool, err error) {
	c, err := Enter(ctx, name, store.KindChild)
	if err != nil {
		return false, err
	}
	defer c.Leave()
	if c.Memo.Aborted {
		return true, nil
	}
	if exists, err = c.cancelChild(); err != nil || !exists {
		return false, err
	}
	c.Memo.Aborted = true
	return true, c.Finish(ctx)
}

// cancelChild cancels the child of the call's memo, and reports whether it is going to report.
func (c *Call) cancelChild() (exists bool, _ error) {
	runs := c.pass.env.Runs
	asked := c.pass.lease.Do(func(ctx context.Context) error {
		child, err := runs.Store.Get(ctx, c.Memo.Child)
		// A child that was yet to be retried has nothing to stop, and its report would not count.
		if exists = err == nil && c.started(child) && child.Retries >= c.Memo.ChildRetries; exists {
			if child.Ended() {
				return runs.Report(ctx, child)
			}
			err = runs.Cancel(ctx, child.ID)
		}
		if errors.Is(err, store.ErrNotFound) || errors.Is(err, lifecycle.ErrEnded) {
			return nil
		}
		return err
	})
	if !asked || !exists {
		return false, c.check()
	}
	return true, nil
}

// undo runs a compensation to its end, and returns its failure if it has one.
func undo(ctx context.Context, compensation store.Step) (*store.Failure, error) {
	key := store.UndoKey(store.KeyOf(compensation.Name))
	c, err := enter(ctx, key, compensation.Name, store.KindUndo)
	if err != nil {
		return nil, err
	}
	if !c.Memo.Ended() {
		child := store.NewRun("", compensation.Job, compensation.Input, c.clock().Now())
		child.Trace = c.pass.run.Trace
		err = c.StartChild(ctx, *child, nil)
	}
	if c.Leave(); err != nil {
		return nil, err
	}
	if c, err = awaitResult(ctx, key, compensation.Name); err != nil {
		return nil, err
	}
	defer c.Leave()
	return c.Memo.Failure, nil
}
