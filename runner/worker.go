package runner

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/runner/internal/schedule"
	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/wake"
)

// A worker is one call of Run. It stops in three stages, each the end of a context: taking (no new
// work), jobs (attempts must stop), and writes (MongoDB is not waited for any longer).
type worker struct {
	*Runner
	id        string
	startedAt time.Time
	locks     *mongolock.Client

	taking, jobs, writes context.Context
	stopTaking, giveUp   context.CancelFunc
	interrupt            context.CancelCauseFunc

	dispatching, rescuing, announcing, mail *wake.Alarm
	firer                                   *schedule.Firer

	slots   chan struct{} // holds a value for each slot in use
	backlog atomic.Bool   // more runs are due than the last look could take
	live    atomic.Bool   // the change stream is open
	posts   atomic.Int64  // counts the messages heard of

	mailMissed atomic.Bool                 // messages from before the change stream opened may be unread
	office     atomic.Pointer[office]      // set while the node fires ticks and claims the leader's runs
	tenure     atomic.Pointer[leader.Term] // the term, which outlasts the office in a drain

	busy     sync.WaitGroup // attempts, and whatever may yet make one
	mu       sync.Mutex
	attempts map[*attempt]struct{}
	seeking  map[string]bool // jobs for which a permit is being sought
	troubles map[string]bool // loops whose last command failed
}

func newWorker(ctx context.Context, r *Runner, locks *mongolock.Client) *worker {
	w := &worker{
		Runner: r, locks: locks, id: uuid.NewString(), startedAt: r.clock.Now(),
		dispatching: wake.NewAlarm(), rescuing: wake.NewAlarm(), announcing: wake.NewAlarm(), mail: wake.NewAlarm(),
		slots:    make(chan struct{}, r.config.Concurrency),
		attempts: map[*attempt]struct{}{}, seeking: map[string]bool{}, troubles: map[string]bool{},
	}
	w.firer = w.newFirer()
	w.writes, w.giveUp = context.WithCancel(mongo.NewSessionContext(context.WithoutCancel(ctx), nil))
	w.jobs, w.interrupt = context.WithCancelCause(w.writes)
	w.taking, w.stopTaking = context.WithCancel(w.jobs)
	return w
}

func (w *worker) run(ctx context.Context) error {
	election, err := leader.New(w.locks, electionName, leader.WithTTL(w.config.TTL), leader.WithOwner(w.config.Node), leader.WithValue(w.id))
	if err != nil {
		return fmt.Errorf("run: %w", err)
	}
	defer context.AfterFunc(ctx, w.stopTaking)()
	if ctx.Err() != nil {
		w.stopTaking()
	}
	var support sync.WaitGroup
	support.Go(w.renew)
	support.Go(w.announce)
	support.Go(func() { w.repeat(w.writes, "look for messages", w.mail, w.checkMail) })
	support.Go(func() { w.db.WatchWork(w.writes, store.Listener{Live: w.setLive, Event: w.hear}) })
	support.Go(func() {
		err = election.Run(w.taking, w.lead)
		w.stopTaking()
	})
	w.spawn(func() { w.repeat(w.taking, "claim runs", w.dispatching, w.dispatch) })
	w.spawn(func() { w.repeat(w.taking, "look for lost attempts", w.rescuing, w.rescue) })

	<-w.taking.Done()
	w.drain()
	w.giveUp()
	support.Wait()

	leaving, cancel := context.WithTimeout(context.WithoutCancel(w.writes), lastWrites)
	defer cancel()
	_ = w.db.DeleteNode(leaving, w.id) // The notice expires by itself, and so do claims.
	_ = w.locks.Close(leaving)
	if err != nil {
		return fmt.Errorf("run: %w", err)
	}
	return nil
}

// lastWrites is how long a node that is stopping waits for a MongoDB that does not answer.
const lastWrites = 3 * time.Second

// drain waits for the attempts, stops them after the grace time, and in the end stops waiting for
// MongoDB to take their last writes.
func (w *worker) drain() {
	// running takes the lock, after which nobody who saw that work was still taken is yet to join busy.
	if running := w.running(); running > 0 {
		w.log.Info("draining", "running", running, "grace", w.config.Grace)
	}
	w.announcing.Ring()
	grace := time.AfterFunc(w.config.Grace, func() { w.interrupt(errShutdown) })
	defer grace.Stop()
	var deadline sync.WaitGroup
	waiting, drained := context.WithCancel(w.writes)
	deadline.Go(func() {
		select {
		case <-w.jobs.Done():
			if wake.Pause(waiting, w.config.StopTimeout+lastWrites) {
				w.giveUp()
			}
		case <-waiting.Done():
		}
	})
	w.busy.Wait()
	drained()
	deadline.Wait()
}

func (w *worker) running() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.attempts)
}

// spawn runs fn as part of what a drain waits for, unless the drain has begun.
func (w *worker) spawn(fn func()) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.taking.Err() != nil {
		return false
	}
	w.busy.Go(fn)
	return true
}

func (w *worker) held() []*attempt {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Keys(w.attempts))
}

// repeat calls look whenever the alarm rings, and at the latest after the poll interval.
func (w *worker) repeat(ctx context.Context, what string, alarm *wake.Alarm, look func(context.Context) error) {
	defer w.forgetTrouble(what)
	for alarm.Wait(ctx, w.clock, w.patience()) {
		try, cancel := context.WithTimeout(ctx, w.writeTimeout())
		err := look(try)
		cancel()
		if ctx.Err() != nil {
			return
		}
		if w.report(what, err); err != nil {
			wake.Pause(ctx, min(w.config.TTL/10, time.Second))
			alarm.Ring()
		}
	}
}

// patience is how long a loop waits without being woken.
func (w *worker) patience() time.Duration {
	const withoutEvents = 250 * time.Millisecond
	if w.live.Load() {
		return w.pollInterval()
	}
	return withoutEvents
}

// report logs the start and the end of an outage, and nothing in between.
func (w *worker) report(what string, err error) {
	w.mu.Lock()
	before := len(w.troubles)
	if err != nil {
		w.troubles[what] = true
	} else {
		delete(w.troubles, what)
	}
	after := len(w.troubles)
	w.mu.Unlock()
	switch {
	case before == 0 && after > 0:
		w.log.Error("cannot "+what+"; trying again until MongoDB answers", "error", err)
	case before > 0 && after == 0:
		w.log.Info("MongoDB answers again")
	}
}

// passOver logs the documents that a query could not read, and returns their ids. They must not
// hold up the rest, so they are no error.
func (w *worker) passOver(what string, err error) ([]string, error) {
	ids, other := store.PassedOver(err)
	if len(ids) > 0 {
		w.log.Error("passing over a "+what, "error", err)
	}
	return ids, other
}

func (w *worker) forgetTrouble(what string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.troubles, what)
}

func (w *worker) setLive(live bool) {
	w.live.Store(live)
	w.mailMissed.Store(true)
	w.mail.Ring()
	w.dispatching.Ring()
	w.firer.Wake()
}

func (w *worker) wakeAll() {
	w.firer.Wake()
	for _, alarm := range []*wake.Alarm{w.dispatching, w.rescuing, w.announcing} {
		alarm.Ring()
	}
}

// hear passes an event, from the change stream or from this process, to whomever it concerns.
func (w *worker) hear(e store.Event) {
	if w.firer.Hear(e); e.Schedule {
		return
	}
	if !e.Due.IsZero() {
		w.expect(e.Job, e.Due)
	}
	if e.Posted {
		w.posts.Add(1)
		for _, a := range w.held() {
			if a.hold.ID == e.ID {
				wake.Nudge(a.posted)
			}
		}
	}
}
