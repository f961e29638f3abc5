package runnertest

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/runner/internal/attempt"
	"github.com/tenure/tenure/runner/internal/lease"
	"github.com/tenure/tenure/runner/internal/node"
	"github.com/tenure/tenure/runner/internal/order"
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
	picker  *order.Picker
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
	search := store.Search{Queues: []store.Queue{store.AnyNode, store.AnyTurn, store.Later}, Jobs: jobs, By: by, Except: d.declined, Limit: 1}
	due, _ := d.store.Candidates(ctx, search)
	if len(due) == 0 {
		return false
	}
	d.clock.AdvanceTo(due[0].Due)
	now, ttl := d.clock.Now(), d.env.Runs.TTL
	runs, _ := d.store.Claim(ctx, store.Claim{
		IDs: []string{d.pick(ctx, jobs)}, Queues: search.Queues, Until: now.Add(ttl.Duration()),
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

// pick returns the id of the run that a node would take first, when at least one is due.
func (d *driver) pick(ctx context.Context, jobs []string) string {
	search := store.Search{Queues: []store.Queue{store.Later}, Jobs: jobs, By: d.clock.Now(), Except: d.declined, Limit: math.MaxInt}
	woken, _ := d.store.Candidates(ctx, search)
	for _, run := range woken {
		_ = d.store.Wake(ctx, []string{run.ID}, search.By)
	}
	search.Queues, search.Limit = []store.Queue{store.AnyNode}, 1
	plain, _ := d.store.Candidates(ctx, search)
	search.Queues, _ = d.store.Occupied(ctx, []store.Queue{store.AnyTurn})
	var first oneRun
	_, _ = d.picker.Fill(ctx, &first, order.Work{Search: search, Plain: plain})
	return first.id
}

// oneRun is an order.Batch that takes the first run that it is offered.
type oneRun struct{ id string }

func (b *oneRun) Room() int {
	if b.id == "" {
		return 1
	}
	return 0
}

func (b *oneRun) Offer(_ context.Context, runs []store.Candidate) ([]order.Verdict, error) {
	verdicts := make([]order.Verdict, len(runs))
	if b.id == "" && len(runs) > 0 {
		b.id, verdicts[0] = runs[0].ID, order.Taken
	}
	return verdicts, nil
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
