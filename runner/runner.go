package runner

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/runner/internal/schedule"
	"github.com/tenure/tenure/runner/internal/setup"
	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/store/mongostore"
	"github.com/tenure/tenure/runner/internal/wake"
)

// A Runner is one process's access to a namespace of jobs, runs and schedules. It can start and
// query runs as soon as it is made, and executes them while [Runner.Run] is running. It needs no
// closing, and is safe for concurrent use.
type Runner struct {
	config    setup.Config
	log       *slog.Logger
	telemetry *telemetry
	registry  registry
	results   results
	schedules *schedule.Editor // nil in the test kit

	db    *mongostore.Store // nil in the test kit
	locks *mongolock.Client // only reads, and so has no goroutines; Run has a client of its own
	runs  store.Runs
	clock store.Clock

	worker atomic.Pointer[worker] // set while Run is running
}

// New opens a namespace in db, and creates its indexes if they are missing. Its collections are
// named tenure_NAMESPACE_*. They are always written and read with majority concern on the primary,
// whatever db says.
func New(ctx context.Context, db *mongo.Database, opts ...Option) (*Runner, error) {
	config, err := configure(opts)
	if err != nil {
		return nil, fmt.Errorf("new runner: %w", err)
	}
	r := &Runner{config: config, log: config.Logger}
	r.registry.current.Store(&catalog{})
	if r.telemetry, err = newTelemetry(config); err != nil {
		return nil, fmt.Errorf("new runner: %w", err)
	}
	switch sim := config.Simulation; {
	case sim != nil:
		r.runs, r.clock = sim.Runs, sim.Clock
		sim.Defines = func(job string) bool { return r.registry.job(job) != nil }
		sim.Execute = func(run *store.Run) {
			a := r.newAttempt(ctx, ctx, r.registry.job(run.Job), run, time.Now())
			a.execute()
			a.close()
		}
	case db == nil:
		return nil, errors.New("new runner: the database is nil")
	default:
		if r.db, err = mongostore.Open(ctx, db, config.Namespace, r.writeTimeout()); err != nil {
			return nil, fmt.Errorf("new runner: %w", err)
		}
		r.runs, r.clock = r.db, r.db.Clock
		r.schedules = schedule.NewEditor(r.scheduleConfig())
		if r.locks, err = r.openLocks(ctx); err != nil {
			return nil, fmt.Errorf("new runner: %w", err)
		}
	}
	return r, nil
}

// Run makes this process a node: it executes runs of the defined jobs, and campaigns for the
// leadership that fires ticks. It rides out any outage of MongoDB.
//
// When ctx ends the node takes no new work, and lets its attempts go on for the grace time. It then
// ends their contexts and hands their runs back, which spends no attempt. It resigns as soon as no
// leader-only run is left, and returns nil when none at all is.
func (r *Runner) Run(ctx context.Context) error {
	if r.db == nil {
		return errSimulated
	}
	locks, err := r.openLocks(ctx)
	for ; err != nil; locks, err = r.openLocks(ctx) {
		// It worked in New, so this is an outage unless the server says otherwise.
		if mongostore.Hopeless(err) {
			return fmt.Errorf("run: %w", err)
		}
		if !wake.Pause(ctx, time.Second) {
			return nil
		}
	}
	w := newWorker(ctx, r, locks)
	defer w.giveUp()
	if !r.worker.CompareAndSwap(nil, w) {
		return errors.New("run: this runner is running already")
	}
	defer r.worker.Store(nil)
	return w.run(ctx)
}

func (r *Runner) openLocks(ctx context.Context) (*mongolock.Client, error) {
	return mongolock.New(ctx, r.db.Locks, mongolock.WithLogger(r.log), mongolock.WithMeterProvider(r.config.Meters))
}

// Interrupt stops [Runner.Run] as if its context had ended and the grace time had passed. It does
// not wait for Run to return, and does nothing if Run is not running.
func (r *Runner) Interrupt() {
	if w := r.worker.Load(); w != nil {
		w.interrupt(errShutdown)
	}
}

// IsLeader reports whether this node leads the namespace at this moment. A leader that is told to
// stop leads until its leader-only runs have ended.
func (r *Runner) IsLeader() bool {
	w := r.worker.Load()
	if w == nil {
		return false
	}
	term := w.tenure.Load()
	return term != nil && term.Err() == nil
}

// Node returns this node's name.
func (r *Runner) Node() string { return r.config.Node }

var errSimulated = errors.New("this needs MongoDB, and the test kit's runner has none")

// pollInterval is how often a node renews its notice, and looks for work that no event told it of.
func (r *Runner) pollInterval() time.Duration { return r.config.TTL / 3 }

// writeTimeout bounds one try of a command. A frozen primary holds a call for a minute, while a new
// call finds its successor.
func (r *Runner) writeTimeout() time.Duration {
	return min(max(r.config.TTL/3, 5*time.Second), 10*time.Second)
}
