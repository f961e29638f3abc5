// Package runnertest unit-tests jobs without MongoDB.
//
// A [Kit] has a real [runner.Runner], with the step logic, retry policies and JSON codec of
// production, on a store in memory and a clock that skips ahead. Define jobs on it and start runs as
// usual. Nothing executes in the background: attempts are made one at a time, in the calls of
// [Kit.Advance], [runner.Run.Result] and [runner.Update.Send]. The last two skip as much time as the
// run needs.
//
// Priorities, the turns of keys and the pauses of jobs apply. Limits are checked but hold no run back.
// Schedules are checked but do not fire, and the calls that list or control them return an error.
// A run fails if it races waits in goroutines and more than one of them completes, because a later
// attempt could then pick another winner. The timeouts of an attempt and of a heartbeat
// go by real time.
package runnertest

import (
	"context"
	"time"

	"github.com/google/uuid"

	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/runner/internal/attempt"
	"github.com/tenure/tenure/runner/internal/node"
	"github.com/tenure/tenure/runner/internal/order"
	"github.com/tenure/tenure/runner/internal/setup"
	"github.com/tenure/tenure/runner/internal/store/memstore"
)

const nodeName = "runnertest"

// A Kit is a runner in memory, and the means to drive it.
type Kit struct {
	runner *runner.Runner
	clock  memstore.Clock
	driver driver
	faults faults
}

type config struct {
	start  time.Time
	replay bool
	runner []runner.Option
}

// An Option configures a [Kit].
type Option func(*config)

// ReplayAfterEveryStep ends the attempt each time a step has finished, as a deploy might, so that the
// job is called again from the top. A job that is safe to resume gives the same result and has the
// same effects. One that keeps state or has effects outside its steps does not.
func ReplayAfterEveryStep() Option { return func(c *config) { c.replay = true } }

// WithStartTime sets the kit's clock. The default is the start of the year 2030 in UTC.
func WithStartTime(t time.Time) Option {
	return func(c *config) { c.start = t.Truncate(time.Millisecond).UTC() }
}

// WithRunnerOptions gives the kit's runner options such as [runner.WithInterceptor], [runner.WithCodec]
// and [runner.WithLogger]. The kit keeps its own node name and TTL. New panics if they are invalid.
func WithRunnerOptions(opts ...runner.Option) Option {
	return func(c *config) { c.runner = append(c.runner, opts...) }
}

// New returns an empty kit. It needs no closing.
func New(opts ...Option) *Kit {
	cfg := config{start: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
	for _, opt := range opts {
		if opt != nil {
			opt(&cfg)
		}
	}
	k := &Kit{}
	k.clock.AdvanceTo(cfg.start)
	inMemory := func(c *setup.Config) {
		c.Interceptors = append(c.Interceptors, attempt.Interceptor{Step: k.faults.step, Stored: (&checker{replay: cfg.replay}).stored})
		c.Backend = func(env *attempt.Env, catalog func() *node.Catalog) setup.Backend {
			// Time passes only between attempts, so every wait parks.
			env.ShortWait, env.Home = 0, "kit-"+uuid.NewString()[:8]
			k.driver = driver{store: memstore.New(&k.clock), clock: &k.clock, env: env, catalog: catalog}
			k.driver.picker = order.NewPicker(k.driver.store)
			return setup.Backend{Store: k.driver.store, Clock: &k.clock, Await: k.driver.await, Poll: k.driver.poll}
		}
	}
	// Nobody renews leases here, so they must outlast a test, and a pause in a debugger.
	r, err := runner.New(context.Background(), nil, append(cfg.runner, inMemory, runner.WithNode(nodeName), runner.WithTTL(time.Hour))...)
	if err != nil {
		panic(err) // There is no database to fail, so an option is invalid.
	}
	k.runner = r
	return k
}

// Runner returns the runner on which to define jobs, send signals, and cancel, retry and describe runs.
func (k *Kit) Runner() *runner.Runner { return k.runner }

// Now returns the kit's time.
func (k *Kit) Now() time.Time { return k.clock.Now() }

// Advance moves the clock on by d, and makes every attempt that is due on the way. Advance(0) takes
// the runs as far as they can go without time passing.
func (k *Kit) Advance(d time.Duration) { k.driver.advance(d) }

// FailStep makes the next tries of the steps with this name, in any run, return errs in turn instead
// of executing. Use [runner.Permanent] for a failure that is not retried.
func (k *Kit) FailStep(name string, errs ...error) { k.faults.add(name, errs) }
