package runner

import (
	"context"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/tenure/tenure/runner/internal/schedule"
	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/wake"
)

// maxClaim is the most runs that one command claims.
const maxClaim = 1000

// dispatch claims due runs for the free slots.
func (w *worker) dispatch(ctx context.Context) error {
	if len(w.slots) == cap(w.slots) {
		// Say so before looking again: a slot that is freed after that rings the alarm.
		if w.backlog.Store(true); len(w.slots) == cap(w.slots) {
			return nil
		}
	}
	jobs := w.registry.current.Load().jobs
	names := w.claimable(jobs)
	limit := max(min(cap(w.slots)-len(w.slots), maxClaim), 1)
	due, err := w.dueRuns(ctx, w.dispatching, w.readyQueues(), names, limit)
	if err != nil {
		return err
	}
	more := len(due) == limit
	var ids []string
	for _, run := range due {
		switch def := jobs[run.Job]; {
		case def.limit > 0:
			w.seekPermits(def)
		case w.takeSlot():
			ids = append(ids, run.ID)
		default:
			more = true
		}
	}
	if w.backlog.Store(more); more {
		w.dispatching.Ring()
	}
	claimed, err := w.claim(ids, jobs, nil)
	for range len(ids) - claimed {
		<-w.slots
	}
	return err
}

// claimable names the jobs that the dispatcher looks after: all but those that wait for a permit.
func (w *worker) claimable(jobs map[string]*definition) []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	names := make([]string, 0, len(jobs))
	for name := range jobs {
		if !w.seeking[name] {
			names = append(names, name)
		}
	}
	return names
}

func (w *worker) readyQueues() []store.Queue {
	if o := w.office.Load(); o != nil && o.term.Err() == nil {
		return []store.Queue{store.AnyNode, store.Leader}
	}
	return []store.Queue{store.AnyNode}
}

// dueRuns returns up to limit runs that are due, and sets the alarm for the first that soon will be.
func (w *worker) dueRuns(ctx context.Context, alarm *wake.Alarm, queues []store.Queue, jobs []string, limit int) ([]store.Candidate, error) {
	if len(jobs) == 0 {
		return nil, nil
	}
	runs, err := w.db.Candidates(ctx, queues, jobs, w.clock.Now().Add(w.patience()), limit)
	now := w.clock.Now()
	if i := slices.IndexFunc(runs, func(run store.Candidate) bool { return run.Due.After(now) }); i >= 0 {
		alarm.Set(runs[i].Due)
		runs = runs[:i]
	}
	return runs, err
}

func (w *worker) takeSlot() bool {
	select {
	case w.slots <- struct{}{}:
		return true
	default:
		return false
	}
}

func (w *worker) freeSlot() {
	if <-w.slots; w.backlog.Load() {
		w.dispatching.Ring()
	}
}

// claim begins an attempt at each of the runs that it can get, and returns how many those are.
// The caller has a slot for each run, and each attempt takes one over. So it does with the permit.
func (w *worker) claim(ids []string, jobs map[string]*definition, permit *permit) (int, error) {
	if len(ids) == 0 {
		return 0, nil
	}
	c := store.Claim{IDs: ids, Queues: []store.Queue{store.AnyNode}}
	o := w.enterOffice()
	if o != nil {
		defer o.attempts.Done()
		c.Queues, c.Lease.Term = append(c.Queues, store.Leader), o.term.Token()
	}
	posts := w.posts.Load()
	attempts, err := w.take(c, jobs)
	w.giveTokens(attempts)
	for _, a := range attempts {
		if w.posts.Load() != posts { // One of the messages meanwhile may have been for this run.
			wake.Nudge(a.posted)
		}
		leaderOnly := a.run.ReadyQueue() == store.Leader
		if leaderOnly {
			o.attempts.Add(1)
			a.guards = append(a.guards, o.term)
		}
		if permit != nil {
			a.guards = append(a.guards, permit.Lease)
		}
		w.busy.Go(func() {
			a.execute()
			w.release(a)
			if leaderOnly {
				o.attempts.Done()
			}
			w.freeSlot()
			if permit != nil {
				permit.release()
			}
		})
	}
	return len(attempts), err
}

// take makes the claim, and from then on renews what it got. It insists on an answer, because a
// claim that went through unknown to its node would lapse and cost the run an attempt.
func (w *worker) take(c store.Claim, jobs map[string]*definition) ([]*attempt, error) {
	sent := time.Now()
	c.Lease.Claim, c.Lease.Node, c.Lease.ClaimedAt = uuid.NewString(), w.config.Node, w.clock.Now()
	var runs []*store.Run
	err := w.persist(w.writes, func(ctx context.Context) (err error) {
		// Anew for each try, or a claim that outlasted an outage would be stored as lapsed already.
		c.Until = w.clock.Latest().Add(w.config.TTL)
		runs, err = w.db.Claim(ctx, c)
		return err
	})
	_, err = w.passOver("run", err)
	attempts := make([]*attempt, 0, len(runs))
	for _, run := range runs {
		if def := jobs[run.Job]; def != nil { // unless the id has passed to a run of another job
			attempts = append(attempts, w.hold(def, run, sent))
		}
	}
	return attempts, err
}

func (w *worker) hold(def *definition, run *store.Run, sent time.Time) *attempt {
	a := w.newAttempt(w.jobs, w.writes, def, run, sent)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.attempts[a] = struct{}{}
	return a
}

func (w *worker) release(a *attempt) {
	w.mu.Lock()
	delete(w.attempts, a)
	w.mu.Unlock()
	a.close()
}

// giveTokens takes fence tokens for the scheduled runs. They are taken after the claim, and an
// attempt checks its lease after that, so a token is older than any of the attempt's successors.
// An attempt without its token gives the run back.
func (w *worker) giveTokens(attempts []*attempt) {
	scheduled := slices.DeleteFunc(slices.Clone(attempts), func(a *attempt) bool { return a.run.Origin == nil })
	if len(scheduled) == 0 {
		return
	}
	slices.SortFunc(scheduled, func(a, b *attempt) int { return a.run.Origin.Tick.Compare(b.run.Origin.Tick) })
	runs := make([]*store.Run, len(scheduled))
	for i, a := range scheduled {
		runs[i] = a.run
	}
	var first int64
	err := w.persist(w.writes, func(ctx context.Context) (err error) {
		if first, err = w.db.Tokens(ctx, len(scheduled)); err != nil {
			return err
		}
		return schedule.Begin(ctx, w.db, runs)
	})
	if err != nil {
		w.log.Error("cannot take fence tokens", "error", err)
		return
	}
	for i, a := range scheduled {
		a.token = first + int64(i)
	}
}

// rescue settles attempts whose leases have lapsed. That calls no job, and so needs no slot.
func (w *worker) rescue(ctx context.Context) error {
	jobs := w.registry.current.Load().jobs
	queues := []store.Queue{store.Held}
	lapsed, err := w.dueRuns(ctx, w.rescuing, queues, jobNames(jobs), maxClaim)
	// This node's own attempts settle themselves, and know what they got done during an outage.
	own := map[string]bool{}
	for _, a := range w.held() {
		own[a.hold.ID] = true
	}
	c := store.Claim{Queues: queues}
	for _, run := range lapsed {
		if !own[run.ID] {
			c.IDs = append(c.IDs, run.ID)
		}
	}
	if len(c.IDs) == 0 {
		return err
	}
	w.rescuing.Ring()
	attempts, err := w.take(c, jobs)
	for _, a := range attempts {
		a.lapsed = true
		w.busy.Go(func() {
			a.execute()
			w.release(a)
		})
	}
	return err
}

type started struct {
	store.Inserted
	handoff *handoff
	err     error
}

// startHere stores a new run as claimed by this node, which saves the round trips of a claim.
// It returns nil if the run must go through the queue.
func (w *worker) startHere(pending *store.Run) <-chan started {
	def := w.registry.job(pending.Job)
	if def == nil || def.limit > 0 || pending.Due.After(pending.CreatedAt) || w.backlog.Load() || !w.takeSlot() {
		return nil
	}
	result := make(chan started, 1)
	run := *pending
	spawned := w.spawn(func() {
		defer w.freeSlot()
		sent := time.Now()
		run.Status = store.Status{State: store.Running, Queue: store.Held, Due: w.clock.Latest().Add(w.config.TTL)}
		run.Lease = store.Lease{Claim: uuid.NewString(), Claims: 1, Node: w.config.Node, ClaimedAt: run.CreatedAt}
		a := w.hold(def, &run, sent)
		defer w.release(a)
		if w.insertClaimed(a, run, result) {
			a.execute()
		}
	})
	if !spawned {
		w.freeSlot()
		return nil
	}
	return result
}

// insertClaimed answers the caller of Start, and reports whether the run is this node's.
func (w *worker) insertClaimed(a *attempt, run store.Run, result chan<- started) bool {
	results, err := w.runs.Insert(w.writes, []*store.Run{&run})
	if err == nil {
		// The driver may have sent the insert twice.
		if old := results[0].Existing; old != nil && old.Hold() != a.hold {
			result <- started{Inserted: results[0]}
			return false
		}
		result <- started{handoff: a.handoff}
		return true
	}
	result <- started{err: err}
	var stored *store.Run
	err = w.persist(w.taking, func(ctx context.Context) (err error) {
		stored, err = w.runs.Get(ctx, run.ID)
		return err
	})
	return err == nil && stored.Hold() == a.hold
}
