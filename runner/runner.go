package runner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/runner/internal/attempt"
	"github.com/tenure/tenure/runner/internal/control"
	"github.com/tenure/tenure/runner/internal/lease"
	"github.com/tenure/tenure/runner/internal/node"
	"github.com/tenure/tenure/runner/internal/replay"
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
	backend   setup.Backend
	env       *attempt.Env
	registry  registry
	schedules *schedule.Editor

	// db is nil where the backend is not MongoDB. locks only reads, and so has no goroutines.
	db    *mongostore.Store
	locks *mongolock.Client

	config setup.Config
	asNode node.Config
	node   atomic.Pointer[node.Node] // set while Run is running
}

// New opens a namespace in db, and creates its indexes if they are missing. Its collections are
// named tenure_NAMESPACE_*. They are always written and read with majority concern on the primary,
// whatever db says.
func New(ctx context.Context, db *mongo.Database, opts ...Option) (*Runner, error) {
	r := &Runner{}
	if err := r.open(ctx, db, opts); err != nil {
		return nil, fmt.Errorf("new runner: %w", err)
	}
	return r, nil
}

func (r *Runner) open(ctx context.Context, db *mongo.Database, opts []Option) (err error) {
	if r.config, err = configure(opts); err != nil {
		return err
	}
	c := r.config
	telemetry, err := newTelemetry(c)
	if err != nil {
		return err
	}
	runs := &control.Runs{Bus: &wake.Bus{}, TTL: lease.TTL(c.TTL), Retention: c.Retention, OnEnd: telemetry.runEnded, Describe: hookInput}
	r.env = &attempt.Env{StopTimeout: c.StopTimeout, Env: replay.Env{Runs: runs, Namespace: c.Namespace, Log: c.Logger, Codec: c.Codec, ShortWait: time.Second}}
	slices.Reverse(c.UserInterceptors)
	for _, interceptor := range slices.Concat(c.Interceptors, c.UserInterceptors, []attempt.Interceptor{classifier(), telemetry.interceptor(runs)}) {
		r.env.Intercept(interceptor)
	}
	r.registry.current.Store(node.NewCatalog())
	if c.Backend != nil {
		r.backend = c.Backend(r.env, r.registry.current.Load)
	} else if err := r.openMongo(ctx, db); err != nil {
		return err
	}
	runs.Store, runs.Clock = r.backend.Store, r.backend.Clock
	r.asNode = node.Config{
		Name: c.Node, Labels: c.NodeLabels, Store: r.backend.Store, Env: r.env, Catalog: r.registry.current.Load,
		Concurrency: c.Concurrency, Grace: c.Grace, CountTicks: telemetry.countTicks,
	}
	r.schedules = schedule.NewEditor(r.asNode.Schedules())
	r.env.PauseAfter, runs.Exclusive = r.schedules.PauseAfter, r.schedules.Exclusive
	return nil
}

func (r *Runner) openMongo(ctx context.Context, db *mongo.Database) (err error) {
	if db == nil {
		return store.Invalid("the database is nil")
	}
	runs := r.env.Runs
	if r.db, err = mongostore.Open(ctx, db, r.config.Namespace, runs.TTL.Timeout()); err != nil {
		return err
	}
	results := results{runs: runs, ends: wake.NewEnds(r.db, runs.Bus)}
	r.backend, r.env.Home = setup.Backend{Store: r.db, Clock: r.db.Clock, Await: results.await, Poll: results.poll}, db.Name()+"."+r.config.Namespace
	r.locks, err = r.openLocks(ctx)
	return err
}

func (r *Runner) openLocks(ctx context.Context) (*mongolock.Client, error) {
	return mongolock.New(ctx, r.db.Locks, mongolock.WithLogger(r.config.Logger), mongolock.WithMeterProvider(r.config.Meters))
}

// Run makes this process a node: it executes runs of the defined jobs, and campaigns for the
// leadership that fires ticks. It rides out any outage of MongoDB. A node with no jobs and no
// schedules leads only while there is no node with some.
//
// When ctx ends the node takes no new work, and lets its attempts go on for the grace time. It then
// ends their contexts and hands their runs back, which spends no attempt. It resigns as soon as no
// leader-only run is left, and returns nil when none at all is.
func (r *Runner) Run(ctx context.Context) (err error) {
	if r.db == nil {
		return errNeedsMongoDB
	}
	config := r.asNode
	for config.Locks, err = r.openLocks(ctx); err != nil; config.Locks, err = r.openLocks(ctx) {
		// It worked in New, so this is an outage unless the server says otherwise.
		if driver.Hopeless(err) {
			return fmt.Errorf("run: %w", err)
		}
		if !driver.Sleep(ctx, time.Second) {
			return nil
		}
	}
	n := node.New(ctx, config)
	if !r.node.CompareAndSwap(nil, n) {
		n.Discard()
		return store.Invalid("run: this runner is running already")
	}
	defer r.node.Store(nil)
	if err := n.Run(ctx); err != nil {
		return fmt.Errorf("run: %w", err)
	}
	return nil
}

// Interrupt stops [Runner.Run] as if its context had ended and the grace time had passed. It does
// not wait for Run to return, and does nothing if Run is not running.
func (r *Runner) Interrupt() {
	if n := r.node.Load(); n != nil {
		n.Interrupt()
	}
}

// IsLeader reports whether this node leads the namespace at this moment. A leader that is told to
// stop leads, and fires the ticks that need no leader, until its leader-only runs have ended.
func (r *Runner) IsLeader() bool {
	n := r.node.Load()
	return n != nil && n.IsLeader()
}

// Node returns this node's name.
func (r *Runner) Node() string { return r.config.Node }

var errNeedsMongoDB = errors.New("this needs MongoDB, and the test kit's runner has none")

// ready comes first in every call that needs MongoDB itself.
func (r *Runner) ready(ctx context.Context) error {
	if r.db == nil {
		return errNeedsMongoDB
	}
	return r.backend.Clock.Refresh(ctx)
}
