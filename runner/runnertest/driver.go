package runnertest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/runner/internal/attempt"
	"github.com/tenure/tenure/runner/internal/lease"
	"github.com/tenure/tenure/runner/internal/node"
	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/store/memstore"
)

// A driver stands in for a node. It makes one attempt at a time, on the caller's goroutine.
type driver struct {
	store   *memstore.Store
	clock   *memstore.Clock
	env     *attempt.Env
	catalog func() *node.Catalog

	driving sync.Mutex
	// declined has the runs that the kit's codec cannot decode.
	declined []string

	mu    sync.Mutex
	mocks map[string]*attempt.Job
}

func (d *driver) mock(name string, job *attempt.Job) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.mocks == nil {
		d.mocks = map[string]*attempt.Job{}
	}
	d.mocks[name] = job
}

// jobs gives the runner's catalog, with the mocks in their places.
func (d *driver) jobs() *node.Catalog {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.mocks) == 0 {
		return d.catalog()
	}
	catalog := d.catalog().Clone()
	maps.Copy(catalog.Jobs, d.mocks)
	return catalog
}

// next makes the attempt that is due first, if that is by the given time, and moves the clock there.
// The store in memory returns no errors.
func (d *driver) next(by time.Time) bool {
	ctx, catalog := context.Background(), d.jobs()
	pauses, _ := d.store.PausedJobs(ctx)
	jobs := slices.DeleteFunc(slices.Clone(catalog.Names()), func(job string) bool { return pauses[job].Job != "" })
	search := store.Search{Queues: []store.Queue{store.AnyNode}, Jobs: jobs, By: by, Except: d.declined, Limit: 1}
	due, _ := d.store.Candidates(ctx, search)
	if len(due) == 0 {
		return false
	}
	d.clock.AdvanceTo(due[0].Due)
	now, ttl := d.clock.Now(), d.env.Runs.TTL
	runs, _ := d.store.Claim(ctx, store.Claim{
		IDs: []string{due[0].ID}, Queues: search.Queues, Until: now.Add(ttl.Duration()),
		Lease: store.Lease{Claim: uuid.NewString(), Node: nodeName, ClaimedAt: now},
	})
	for _, run := range runs {
		l := lease.New(ctx, ctx, run.Hold(), ttl, time.Now())
		a := attempt.New(d.env, catalog.Jobs[run.Job], l, run)
		if a.Execute(); a.Declined() {
			d.declined = append(d.declined, run.ID)
		}
		l.Close()
	}
	return true
}

func (d *driver) advance(by time.Duration) {
	d.driving.Lock()
	defer d.driving.Unlock()
	until := d.clock.Now().Add(by)
	for d.next(until) {
	}
	d.clock.AdvanceTo(until)
}

func (d *driver) await(ctx context.Context, _, id string) (run *store.Run, _ error) {
	err := d.poll(ctx, id, func(ctx context.Context) (_ bool, err error) {
		run, err = d.store.GetOutcome(ctx, id)
		return err == nil && run.Ended(), err
	})
	return run, err
}

// poll makes attempts, and skips time, until done reports true.
func (d *driver) poll(ctx context.Context, id string, done func(context.Context) (bool, error)) error {
	// A job that waits for another run holds the lock, and drives that run itself.
	if _, inJob := runner.Current(ctx); !inJob {
		d.driving.Lock()
		defer d.driving.Unlock()
	}
	for ctx.Err() == nil {
		if ok, err := done(ctx); ok || err != nil {
			return err
		}
		if !d.next(store.Never().Add(-time.Millisecond)) {
			run, err := d.store.GetOutcome(ctx, id)
			if err != nil {
				return err
			}
			return fmt.Errorf("it is %s, and no passing of time can end it: send the signal that it waits for, or define and resume every job that it needs", run.State)
		}
	}
	return context.Cause(ctx)
}
