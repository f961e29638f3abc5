// Package replica is the life of one "scheduler run" process: it loads the
// crontabs, connects, serves and runs, and reloads or stops when signalled.
package replica

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/connect"
	"github.com/tenure/tenure/internal/cronjobs"
	"github.com/tenure/tenure/internal/crontab"
	"github.com/tenure/tenure/internal/notify"
	"github.com/tenure/tenure/internal/web"
	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/runner"
)

// Config is the settings of a replica.
type Config struct {
	Paths   []string
	Crontab crontab.Config
	// Watch reloads the files when they change.
	Watch bool

	// Dev starts a throw-away MongoDB, on DevPort if that is free, in place of URI.
	Dev            bool
	DevPort        int
	URI            string
	ConnectTimeout time.Duration

	Namespace string
	// NodeName may be empty, for the runner's default.
	NodeName                         string
	TTL, Grace, KillAfter, Retention time.Duration
	// ResignAfter is how much of Grace the commands that need the lead get.
	ResignAfter time.Duration
	Labels      map[string]string
	// Notify is a URL and Sendmail a program. Either may be empty.
	Notify, Sendmail string
	// Env is the environment that commands start from.
	Env []string

	// Web is not served if its Addr is empty.
	Web            web.Config
	LockCollection string

	Log *slog.Logger
}

type replica struct {
	Config
	signals  *signals
	executor *cronjobs.Executor
	server   *web.Server      // nil if nothing is served
	notifier *notify.Notifier // nil without a URL
}

// Run runs a replica until it is signalled to stop. It starts nothing if a
// crontab is bad, and then returns a [*crontab.Error].
func Run(config Config) error {
	signals := watchSignals(config.Log, config.Grace+config.KillAfter+haltPatience+closeTimeout)
	defer signals.close()
	config.Log = signals.log
	p := &replica{Config: config, signals: signals}
	err := p.start(signals.draining)
	if signals.draining.Err() != nil && errors.Is(err, context.Canceled) {
		err = nil // It was stopped while it started.
	}
	return cmp.Or(err, signals.unasked())
}

func (p *replica) start(ctx context.Context) error {
	var digest crontab.Digest
	if p.Watch { // Before the files are read, so that no change falls between.
		digest = crontab.DigestOf(p.Paths)
	}
	jobs, err := p.load()
	if err != nil {
		return err
	}
	stopServing := func() {}
	if p.Web.Addr != "" {
		// First, so that the health check answers while MongoDB is sought.
		if stopServing, err = p.serve(); err != nil {
			return err
		}
		defer stopServing()
	}
	if p.Dev {
		stopMongoDB, err := p.startDev(ctx)
		if err != nil {
			return err
		}
		defer stopMongoDB()
	}
	db, err := connect.Open(ctx, p.URI, p.ConnectTimeout)
	if err != nil {
		return err
	}
	defer connect.Close(db)
	if err := connect.Writable(ctx, db); errors.Is(err, connect.ErrNotPrimary) {
		p.Log.Warn("nothing can run for now", "error", err)
	}
	locks := &userLocks{coll: db.Collection(p.LockCollection), options: []mongolock.ClientOption{mongolock.WithLogger(p.Log)}}
	if p.server != nil {
		locks.options = append(locks.options, mongolock.WithMeterProvider(p.server.MeterProvider()))
	}
	defer func() {
		stopServing()
		locks.close(ctx)
	}()
	r, err := p.open(ctx, db, locks, jobs)
	if err != nil {
		return err
	}
	p.Log.Info("replica started", "node", r.Node(), "database", db.Name(), "namespace", p.Namespace, "jobs", len(jobs))
	if err := p.run(r, jobs, digest); err != nil {
		return err
	}
	p.Log.Info("replica stopped", "node", r.Node())
	if p.Dev {
		p.signals.disarm()
		p.hostOthers(r)
	}
	return nil
}

// open makes all that needs the database, and declares the jobs.
func (p *replica) open(ctx context.Context, db *mongo.Database, locks *userLocks, jobs []cronjobs.Job) (*runner.Runner, error) {
	p.executor = cronjobs.New(cronjobs.Config{
		Log: p.Log, Env: p.Env, KillAfter: p.KillAfter, Kill: p.signals.halting.Done(), Labels: p.Labels, Sendmail: p.Sendmail,
		Retention: p.Retention, Locks: locks.open, TTL: p.TTL,
	})
	r, err := p.newRunner(ctx, db)
	if err != nil {
		return nil, err
	}
	if p.executor.Output, err = p.openOutput(ctx, db); err != nil {
		return nil, err
	}
	if p.server != nil || slices.ContainsFunc(jobs, func(j cronjobs.Job) bool { return j.Options.Lock != "" }) {
		client, err := locks.open(ctx)
		if err != nil {
			return nil, err
		}
		if p.server != nil {
			p.server.Attach(web.Backend{Runner: r, Locks: client, DB: db, Namespace: p.Namespace})
		}
	}
	if p.Notify != "" {
		if p.notifier, err = notify.New(ctx, notify.Config{URL: p.Notify, DB: db, Runner: r, Namespace: p.Namespace, TTL: p.TTL, Log: p.Log}); err != nil {
			return nil, err
		}
	}
	return r, p.declare(r, jobs)
}

func (p *replica) newRunner(ctx context.Context, db *mongo.Database) (*runner.Runner, error) {
	opts := append(p.executor.RunnerOptions(),
		runner.WithNamespace(p.Namespace), runner.WithTTL(p.TTL), runner.WithGrace(p.Grace),
		runner.WithRetention(p.Retention), runner.WithLogger(p.Log))
	if p.NodeName != "" {
		opts = append(opts, runner.WithNode(p.NodeName))
	}
	if p.server != nil {
		opts = append(opts, runner.WithMeterProvider(p.server.MeterProvider()))
	}
	return runner.New(ctx, db, opts...)
}

// serve starts the HTTP server. The function that stops it may be called twice.
func (p *replica) serve() (stop func(), err error) {
	p.Web.Logger = p.Log
	if p.server, err = web.Listen(p.Web); err != nil {
		return nil, err
	}
	p.Log.Info("listening", "url", p.server.URL())
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan struct{})
	go func() {
		defer close(served)
		if err := p.server.Serve(ctx); err != nil {
			p.Log.Error("the HTTP server has stopped; jobs go on", "error", err)
		}
	}()
	context.AfterFunc(p.signals.draining, p.server.Drain)
	return func() {
		cancel()
		<-served
	}, nil
}

// haltPatience is how long a replica whose commands are dead waits for MongoDB
// to record that. Its leases then lapse.
const haltPatience = 5 * time.Second

// closeTimeout is how long it then has to close its connections.
const closeTimeout = 4 * time.Second

// run returns when the runner has drained and every command has ended, and at
// the latest haltPatience after the last must have.
func (p *replica) run(r *runner.Runner, jobs []cronjobs.Job, digest crontab.Digest) error {
	reboots, stopReboots := context.WithCancel(p.signals.halting)
	defer stopReboots()
	p.executor.StartReboots(reboots, r.Node(), jobs)
	stopped := make(chan error, 1)
	go func() {
		stopChores := p.startChores(r, digest)
		err := r.Run(p.signals.draining)
		stopReboots()
		p.executor.Wait()
		stopChores()
		stopped <- err
	}()
	draining := p.signals.draining.Done()
	var overdue <-chan time.Time
	for {
		select {
		case err := <-stopped:
			return err
		case <-p.signals.reloads:
			p.reload(r)
		case <-draining:
			draining, overdue = nil, time.After(p.Grace+p.KillAfter+haltPatience)
			defer time.AfterFunc(p.Grace, stopReboots).Stop()
			if p.ResignAfter < p.Grace {
				defer time.AfterFunc(p.ResignAfter, p.executor.Resign).Stop()
			}
		case <-overdue:
			p.Log.Warn(errUnanswered.Error())
			return nil
		case <-p.signals.halting.Done():
			r.Interrupt()
			select {
			case err := <-stopped:
				return err
			case <-time.After(haltPatience):
				return errUnanswered
			}
		}
	}
}

var errUnanswered = errors.New("stopped without an answer from MongoDB; other replicas take over when the leases lapse")

// startChores starts what a replica does besides its jobs.
func (p *replica) startChores(r *runner.Runner, digest crontab.Digest) (stop func()) {
	ctx, cancel := context.WithCancel(p.signals.halting)
	var chores sync.WaitGroup
	chores.Go(func() { p.compare(ctx, r) })
	if p.Watch {
		chores.Go(func() { p.watch(ctx, digest) })
	}
	if store := p.executor.Output; store != nil {
		chores.Go(func() { p.sweep(ctx, store, r) })
	}
	if p.notifier != nil {
		chores.Go(func() { p.notifier.Run(ctx) })
	}
	return func() {
		cancel()
		chores.Wait()
	}
}
