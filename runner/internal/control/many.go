package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/runner/internal/store"
)

const (
	// manyPage runs are read at a time, and manyAtOnce of them are written at once.
	manyPage   = 500
	manyAtOnce = 16
)

// CancelMany cancels the query's unfinished runs, and returns how many had not been asked before.
func (r *Runs) CancelMany(ctx context.Context, listing store.Listing, q store.RunQuery) (int, error) {
	return r.changeMany(ctx, listing, q, []string{store.Pending, store.Running, store.Waiting}, func(ctx context.Context, run *store.Run) (verdict, error) {
		if run.Ended() || run.Cancel {
			return leftAlone, nil
		}
		return verdictOf(r.cancel(ctx, run))
	})
}

// RetryMany is RetryFrom for those of the query's runs that can be retried, and returns how many.
func (r *Runs) RetryMany(ctx context.Context, listing store.Listing, q store.RunQuery, step string) (int, error) {
	return r.changeMany(ctx, listing, q, []string{store.Failed, store.Cancelled}, func(ctx context.Context, run *store.Run) (verdict, error) {
		done, err := r.reopen(ctx, run, run.ParentRetries, step)
		if errors.Is(err, store.ErrInvalid) || errors.Is(err, store.ErrOverlap) {
			return leftAlone, nil
		}
		return verdictOf(done, err)
	})
}

// A verdict is what became of a change to a run that had been read.
type verdict int

const (
	outdated verdict = iota // the run has changed since
	changed
	leftAlone
)

func verdictOf(done bool, err error) (verdict, error) {
	if done {
		return changed, err
	}
	return outdated, err
}

type change func(context.Context, *store.Run) (verdict, error)

// changeMany goes from the oldest run to the last that existed at the call, so that a parent comes
// before its children and the runs that the changes set off are not met. An unreadable run holds up
// no other, and is the error at the end.
func (r *Runs) changeMany(ctx context.Context, listing store.Listing, q store.RunQuery, states []string, change change) (int, error) {
	if len(q.States) > 0 {
		states = slices.DeleteFunc(states, func(state string) bool { return !slices.Contains(q.States, state) })
	}
	if len(states) == 0 {
		return 0, nil
	}
	now, err := r.Clock.Latest(ctx)
	if err != nil {
		return 0, err
	}
	if now = now.Add(time.Millisecond); q.Until.IsZero() || q.Until.After(now) {
		q.Until = now
	}
	q.States, q.OldestFirst, q.Limit = states, true, manyPage
	var count atomic.Int64
	var passedOver error
	for {
		runs, err := listing.ListRuns(ctx, q)
		unreadable, failed := store.PassedOver(err)
		if failed != nil {
			return int(count.Load()), failed
		} else if err != nil {
			passedOver = err
		}
		var group errgroup.Group
		group.SetLimit(manyAtOnce)
		for _, run := range runs {
			group.Go(func() error {
				done, err := r.changeOne(ctx, run.ID, q, change)
				if done {
					count.Add(1)
				}
				return err
			})
		}
		if err := group.Wait(); err != nil || len(runs) == 0 || len(runs)+len(unreadable) < manyPage {
			return int(count.Load()), errors.Join(err, passedOver)
		}
		q.AfterTime, q.AfterID = runs[len(runs)-1].CreatedAt, runs[len(runs)-1].ID
	}
}

// changeOne leaves a run alone that no longer matches.
func (r *Runs) changeOne(ctx context.Context, id string, q store.RunQuery, change change) (bool, error) {
	for {
		run, err := r.Store.Get(ctx, id)
		if errors.Is(err, store.ErrNotFound) || err == nil && !q.Matches(run) {
			return false, nil
		}
		var v verdict
		if err == nil {
			v, err = change(ctx, run)
		}
		if err != nil {
			return false, fmt.Errorf("run %q: %w", id, err)
		}
		if v != outdated {
			return v == changed, nil
		}
	}
}
