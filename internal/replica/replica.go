// Package replica is the life of one "scheduler run" process: it loads the
// crontabs, connects, serves and runs, and reloads or stops when signalled.
package replica

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/connect"
	"github.com/tenure/tenure/internal/cronjobs"
	"github.com/tenure/tenure/internal/crontab"
	"github.com/tenure/tenure/internal/web"
	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/runner"
)

// Config is the settings of a replica.
type Config struct {
	Paths   []string
	Crontab crontab.Config

	// Dev starts a throw-away MongoDB, on DevPort if that is free, in place of URI.
	Dev            bool
	DevPort        int
	URI            string
	ConnectTimeout time.Duration

	Namespace string
	// NodeName may be empty, for the runner's default.
	NodeName                         string
	TTL, Grace, KillAfter, Retention time.Duration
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
	server   *web.Server // nil if nothing is served
}

// Run runs a replica until it is signalled to stop. It starts nothing if a
// crontab is bad, and then returns a [*crontab.Error].
func Run(config Config) error {
	signals := watchSignals(config.Log)
	defer signals.close()
	config.Log = signals.log
	p := &replica{
		Config: config, signals: signals,
		executor: &cronjobs.Executor{Log: config.Log, Env: config.Env, KillAfter: config.KillAfter, Kill: signals.halting.Done()},
	}
	err := p.start(signals.draining)
	if signals.draining.Err() != nil && errors.Is(err, context.Canceled) {
		err = nil // It was stopped while it started.
	}
	return cmp.Or(err, signals.unasked())
}

func (p *replica) start(ctx context.Context) error {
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
	r, err := p.newRunner(ctx, db)
	if err != nil {
		return err
	}
	if err := p.executor.Declare(r, jobs); err != nil {
		return err
	}
	if p.server != nil {
		locks, err := connect.Locks(ctx, db.Collection(p.LockCollection), mongolock.WithLogger(p.Log), mongolock.WithMeterProvider(p.server.MeterProvider()))
		if err != nil {
			return err
		}
		defer func() {
			stopServing()
			_ = locks.Close(ctx) // Claims that it cannot release lapse.
		}()
		p.server.Attach(web.Backend{Runner: r, Locks: locks, DB: db, Namespace: p.Namespace})
	}

	p.Log.Info("replica started", "node", r.Node(), "database", db.Name(), "namespace", p.Namespace, "jobs", len(jobs))
	if err := p.run(r, jobs); err != nil {
		return err
	}
	p.Log.Info("replica stopped", "node", r.Node())
	if p.Dev {
		p.hostOthers(r)
	}
	return nil
}

// load reads the crontabs, and logs their warnings.
func (p *replica) load() ([]cronjobs.Job, error) {
	table, err := crontab.Load(p.Paths, p.Crontab)
	if err != nil {
		return nil, err
	}
	jobs, problems, warnings := cronjobs.Prepare(table.Entries)
	if len(problems) > 0 {
		return nil, &crontab.Error{Problems: problems}
	}
	for _, warning := range slices.Concat(table.Warnings, warnings) {
		p.Log.Warn(warning.String())
	}
	return jobs, nil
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

// haltPatience is how long a replica that must stop at once waits for MongoDB
// to record that. Its commands are dead by then, and its leases lapse.
const haltPatience = 5 * time.Second

// run returns when the runner has drained and every command has ended.
func (p *replica) run(r *runner.Runner, jobs []cronjobs.Job) error {
	reboots, stopReboots := context.WithCancel(p.signals.halting)
	defer stopReboots()
	p.executor.StartReboots(reboots, r.Node(), jobs)
	stopped := make(chan error, 1)
	go func() {
		err := r.Run(p.signals.draining)
		stopReboots()
		p.executor.Wait()
		stopped <- err
	}()
	for {
		select {
		case err := <-stopped:
			return err
		case <-p.signals.reloads:
			p.reload(r)
		case <-p.signals.halting.Done():
			r.Interrupt()
			select {
			case err := <-stopped:
				return err
			case <-time.After(haltPatience):
				return errors.New("stopped without an answer from MongoDB; other replicas take over when the leases lapse")
			}
		}
	}
}

func (p *replica) reload(r *runner.Runner) {
	const kept = "not reloaded; the old jobs go on"
	// A second reading of a pipe would find no entries, or wait for ever.
	if i := slices.IndexFunc(p.Paths, isPipe); i >= 0 {
		p.Log.Error(kept, "error", "a pipe can be read only once; restart the replica, or give it a file", "file", p.Paths[i])
		return
	}
	jobs, err := p.load()
	if err == nil {
		err = p.executor.Declare(r, jobs)
	}
	if err == nil {
		p.Log.Info("reloaded", "jobs", len(jobs))
		return
	}
	if bad, ok := errors.AsType[*crontab.Error](err); ok {
		for _, problem := range bad.Problems {
			p.Log.Error(problem.String())
		}
		p.Log.Error(kept)
		return
	}
	p.Log.Error(kept, "error", err)
}

func isPipe(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode()&fs.ModeNamedPipe != 0
}
