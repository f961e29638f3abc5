package replay_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/bubble"
	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/runner/internal/attempt"
	"github.com/tenure/tenure/runner/internal/lease"
	"github.com/tenure/tenure/runner/internal/node"
	"github.com/tenure/tenure/runner/internal/replay"
	"github.com/tenure/tenure/runner/internal/setup"
	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/store/memstore"
)

var seeds = flag.Uint64("seeds", 12, "how many random jobs to run")

type fault string

const (
	crashBefore  fault = "a crash before"
	crashAfter   fault = "a crash after"
	park         fault = "a park after"
	attemptFails fault = "a failed attempt after"
)

// Each random job runs once undisturbed, and then with each fault at each of its writes. It is
// retried whenever it fails.
func TestRandomJobsKeepTheirPathThroughAFaultAtEveryWrite(t *testing.T) {
	t.Parallel()
	for seed := range *seeds {
		g := &generator{Rand: rand.New(rand.NewPCG(seed, 0))}
		playFaults(t, fmt.Sprint("seed ", seed), g, g.sequence(2))
	}
}

func playFaults(t *testing.T, job string, g *generator, root op) {
	bodies := slices.Concat(g.children, []op{root})
	play := func(f fault, at int64) (writes int64) {
		bubble.Test(t, func(t *testing.T) {
			w := newWorld(t, bodies, f, at)
			w.where = fmt.Sprintf("%s, %s write %d", job, f, at)
			w.run(len(bodies) - 1)
			writes = w.writes.Load()
		})
		return writes
	}
	for at := range play("no fault at", -1) {
		for _, f := range []fault{crashBefore, crashAfter, park, attemptFails} {
			if play(f, at+1); t.Failed() {
				t.FailNow()
			}
		}
	}
}

// A world is a runner in memory with a node that can crash, and the checks on what its job does.
type world struct {
	*memstore.Store
	t       *testing.T
	where   string
	clock   memstore.Clock
	env     *attempt.Env
	catalog func() *node.Catalog
	runner  *runner.Runner
	job     *runner.Job[int, string]

	fault   fault
	faultAt int64
	writes  atomic.Int64
	// crashed refuses the attempt's writes. struck is for the fault that its next stored memo sets off.
	crashed, struck, mended atomic.Bool

	mu    sync.Mutex
	words map[string]string
	// signals has the run that each signal is for, and sent those that were acknowledged.
	signals map[string]string
	sent    map[string]bool
}

func newWorld(t *testing.T, bodies []op, f fault, at int64) *world {
	w := &world{t: t, fault: f, faultAt: at, words: map[string]string{}, signals: map[string]string{}, sent: map[string]bool{}}
	w.clock.AdvanceTo(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))
	w.Store = memstore.New(&w.clock)
	var err error
	w.runner, err = runner.New(t.Context(), nil, func(c *setup.Config) {
		c.Interceptors = []attempt.Interceptor{{Stored: w.stored}}
		c.Backend = func(env *attempt.Env, catalog func() *node.Catalog) setup.Backend {
			w.env, w.catalog = env, catalog
			return setup.Backend{Store: w, Clock: &w.clock}
		}
	})
	w.check(err)
	w.job, err = runner.Define(w.runner, "job", func(ctx context.Context, body int) (string, error) { return bodies[body](ctx, w) },
		runner.WithRetry(runner.RetryPolicy{MaxAttempts: 2, FirstDelay: time.Millisecond}))
	w.check(err)
	return w
}

func (w *world) check(err error) {
	if err != nil {
		w.t.Fatalf("%s: %v", w.where, err)
	}
}

func (w *world) run(body int) {
	ctx := w.t.Context()
	_, err := w.job.Start(ctx, body, runner.WithID("root"))
	w.check(err)
	for range 1000 {
		root, err := w.Get(ctx, "root")
		switch w.check(err); {
		case root.State == store.Succeeded:
			w.checkSignals()
			return
		case root.Ended() && (root.Failure.Code != "broken" || w.mended.Swap(true)):
			w.t.Fatalf("%s: the run ended with %+v", w.where, *root.Failure)
		case root.Ended():
			w.check(w.runner.Retry(ctx, "root"))
		case w.attempt(store.Held, store.Never()) || w.attempt(store.AnyNode, w.clock.Now().Add(time.Second)) || w.send():
		case !w.attempt(store.AnyNode, store.Never().Add(-time.Second)):
			w.t.Fatalf("%s: the run hangs: %+v", w.where, root.Steps)
		}
	}
	w.t.Fatalf("%s: the run does not end", w.where)
}

// attempt makes or settles the attempt that is due first, if that is by the given time.
func (w *world) attempt(queue store.Queue, by time.Time) bool {
	ctx, queues := w.t.Context(), []store.Queue{queue}
	due, _ := w.Candidates(ctx, store.Search{Queues: queues, Jobs: []string{"job"}, By: by, Limit: 1})
	if len(due) == 0 {
		return false
	}
	w.clock.AdvanceTo(due[0].Due.Add(time.Millisecond))
	now, ttl := w.clock.Now(), w.env.Runs.TTL
	runs, _ := w.Claim(ctx, store.Claim{IDs: []string{due[0].ID}, Queues: queues, Until: now.Add(ttl.Duration()), Lease: store.Lease{Claim: now.String(), ClaimedAt: now}})
	l := lease.New(ctx, ctx, runs[0].Hold(), ttl, time.Now())
	if a := attempt.New(w.env, w.catalog().Jobs["job"], l, runs[0]); queue == store.Held {
		a.SettleLost()
	} else {
		a.Execute()
	}
	l.Close()
	synctest.Wait()
	w.crashed.Store(false)
	return true
}

var errCrashed = errors.New("the node has crashed")

// write counts a write of the node's, and strikes the fault at the chosen one.
func write[T any](w *world, do func() (T, error)) (none T, _ error) {
	chosen := w.writes.Add(1) == w.faultAt
	if chosen && w.fault == crashBefore {
		w.crashed.Store(true)
	}
	if w.crashed.Load() {
		return none, errCrashed
	}
	v, err := do()
	if chosen && w.fault == crashAfter {
		w.crashed.Store(true)
		return none, errCrashed
	} else if chosen {
		w.struck.Store(true)
	}
	return v, err
}

func byNode(ctx context.Context) bool { _, bounded := ctx.Deadline(); return bounded }

func (w *world) SaveStep(ctx context.Context, h store.Hold, s store.StepWrite) (bool, error) {
	return write(w, func() (bool, error) { return w.Store.SaveStep(ctx, h, s) })
}

func (w *world) Move(ctx context.Context, m store.Move) (bool, error) {
	if !byNode(ctx) {
		return w.Store.Move(ctx, m)
	}
	return write(w, func() (bool, error) { return w.Store.Move(ctx, m) })
}

func (w *world) Insert(ctx context.Context, runs []*store.Run) ([]store.Inserted, error) {
	if !byNode(ctx) {
		return w.Store.Insert(ctx, runs)
	}
	return write(w, func() ([]store.Inserted, error) { return w.Store.Insert(ctx, runs) })
}

func (w *world) Post(ctx context.Context, id string, m store.Message) (bool, error) {
	if !byNode(ctx) {
		return w.Store.Post(ctx, id, m)
	}
	return write(w, func() (bool, error) { return w.Store.Post(ctx, id, m) })
}

func (w *world) stored(ctx context.Context, _ store.Step) error {
	p, err := replay.From(ctx)
	switch {
	case !w.struck.Swap(false):
		return err
	case w.fault == park:
		return p.Yield()
	}
	return p.Misuse(errors.New("timed out"))
}

// executes fails the test if a step executes although its result is stored.
func (w *world) executes(ctx context.Context, name string) {
	current, _ := runner.Current(ctx)
	if run, _ := w.Get(ctx, current.RunID); run.Steps[store.KeyOf(name)].Ended() {
		w.t.Errorf("%s: the stored step %s executes again", w.where, name)
	}
}

// saw fails the test if an earlier pass took another path.
func (w *world) saw(name, word string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if before, seen := w.words[name]; seen && before != word {
		w.t.Errorf("%s: %s gave %q, and now %q", w.where, name, before, word)
	}
	w.words[name] = word
}

func (w *world) sendWhenIdle(ctx context.Context, name string) {
	current, _ := runner.Current(ctx)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.signals[name] = current.RunID
}

// send reports whether there was a signal to send.
func (w *world) send() bool {
	for _, name := range slices.Sorted(maps.Keys(w.signals)) {
		if !w.sent[name] && runner.Signal[string](name).Send(w.t.Context(), w.runner, w.signals[name], "got "+name) == nil {
			w.sent[name] = true
			return true
		}
	}
	return false
}

// checkSignals fails the test unless each acknowledged signal is in one memo, or else in the inbox.
func (w *world) checkSignals() {
	for name := range w.sent {
		run, err := w.Get(w.t.Context(), w.signals[name])
		w.check(err)
		places := len(slices.DeleteFunc(run.Inbox, func(s store.Signal) bool { return s.Name != name }))
		if run.Steps[store.KeyOf(name)].Output == `"got `+name+`"` {
			places++
		}
		if places != 1 {
			w.t.Errorf("%s: the signal %s is in %d places", w.where, name, places)
		}
	}
}
