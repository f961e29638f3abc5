package schedule

import (
	"cmp"
	"context"
	"time"

	"github.com/tenure/tenure/runner/cron"
	"github.com/tenure/tenure/runner/internal/store"
)

// A batch is schedules that are fired together, as of one instant.
type batch struct {
	*FirerConfig
	term    Term
	blocked *blockedSet
	now     time.Time
	firings map[string]*firing
}

// A firing is one schedule on its way through a batch.
type firing struct {
	*store.Schedule
	cron *cron.Schedule // nil if this node cannot read the expression
	// counted has the counts that have been logged.
	counted store.Firing
	// started has the ticks that have got their runs, and blockers the runs that the next ran into.
	started  []time.Time
	blockers []blocker
	// retryAt is when to look again if a tick is still ready at the end.
	retryAt time.Time
}

// start notes that a tick has its run.
func (f *firing) start(tick time.Time) {
	if strike(&f.Firing, tick) {
		f.started = append(f.started, tick)
	}
}

func (b *batch) fire(ctx context.Context, due []*store.Schedule, declared Declarations) error {
	if err := b.record(ctx, due, declared); err != nil {
		return err
	}
	starting, err := b.findSlotless(ctx)
	if err != nil {
		return err
	}
	if err := b.insertRuns(ctx, starting); err != nil {
		return err
	}
	if err := b.applyOverlap(ctx); err != nil {
		return err
	}
	return b.strikeOff(ctx)
}

// record stores the ticks that have come. A schedule that has changed since it was read leaves the batch.
func (b *batch) record(ctx context.Context, due []*store.Schedule, declared Declarations) error {
	var changed []*store.Schedule
	unsaved := map[string]*firing{}
	for _, s := range due {
		if s.Leader > b.term.Token() {
			return errDeposed
		}
		f := &firing{Schedule: s, counted: s.Firing, retryAt: b.now}
		var err error
		if f.cron, err = Parse(s.Spec); err != nil {
			b.Log.Error("this node cannot fire a schedule", "schedule", s.Name, "error", err)
			f.retryAt, b.firings[s.Name] = b.now.Add(time.Minute), f
			continue
		}
		// An earlier leader's last write may have declared what this one lacks.
		if _, has := declared[s.Name]; !has && !s.Spec.Stored {
			s.Firing.Dormant = true
		}
		s.Slotless = s.Slotless || !exclusive(s.Spec)
		strike(&s.Firing, s.Begun...)
		ExpirePause(&s.Firing, b.now)
		if recordTicks(s, f.cron, b.now) {
			changed, unsaved[s.Name] = append(changed, s), f
		} else {
			b.firings[s.Name] = f
		}
	}
	saved, err := b.Store.SaveSchedules(ctx, changed, b.term.Token(), false)
	for _, s := range saved {
		b.firings[s.Name] = unsaved[s.Name]
		b.logCounts(ctx, unsaved[s.Name])
	}
	return err
}

// findSlotless finds the blockers that the slot's index does not know of, and returns the schedules
// that have a ready tick and no such blocker.
func (b *batch) findSlotless(ctx context.Context) ([]*firing, error) {
	var starting []*firing
	var doubtful []string
	for _, f := range b.firings {
		if f.cron == nil || len(readyTicks(f.Schedule, f.cron, b.now)) == 0 {
			continue
		}
		// Before any look at the runs, so that the end of a blocker cannot be missed.
		b.blocked.add(f.Name)
		if f.Slotless && exclusive(f.Spec) {
			doubtful = append(doubtful, f.Name)
		} else {
			starting = append(starting, f)
		}
	}
	if len(doubtful) == 0 {
		return starting, nil
	}
	runs, err := b.Store.UnfinishedRuns(ctx, doubtful)
	if err := b.noteBlockers(runs, err); err != nil {
		return nil, err
	}
	for _, name := range doubtful {
		if f := b.firings[name]; len(f.blockers) == 0 {
			f.Slotless, starting = false, append(starting, f)
		}
	}
	return starting, nil
}

// insertRuns gives the next ready ticks their runs, and finds the blockers of those that it cannot.
func (b *batch) insertRuns(ctx context.Context, starting []*firing) error {
	var runs []*store.Run
	for _, f := range starting {
		for _, tick := range nextToStart(f.Schedule, f.cron, b.now) {
			run := newRun(f.Schedule, f.cron, tick.At, b.Clock.Now())
			run.ID = cmp.Or(tick.Run, run.ID)
			runs = append(runs, run)
		}
	}
	if len(runs) == 0 {
		return nil
	}
	if err := b.term.Err(); err != nil {
		return err
	}
	results, err := b.Store.Insert(ctx, runs)
	if err != nil {
		return err
	}
	var blocked []string
	for i, run := range runs {
		if results[i].Blocked {
			blocked = append(blocked, run.Origin.Schedule)
			continue
		}
		b.Announce(store.Event{ID: run.ID, Job: run.Job, Due: run.Due})
		b.firings[run.Origin.Schedule].start(run.Origin.Tick)
	}
	if len(blocked) == 0 {
		return nil
	}
	return b.noteBlockers(b.Store.SlotHolders(ctx, blocked))
}

// noteBlockers takes the result of a query for unfinished runs. One that cannot be read counts as
// lost: ticks wait for it, and it is left alone.
func (b *batch) noteBlockers(runs []*store.Run, err error) error {
	unreadable, err := passOver(b.Log, "run", err)
	now := b.Clock.Now()
	for _, run := range runs {
		f := b.firings[run.Group]
		f.blockers, f.retryAt = append(f.blockers, blockerOf(run, b.term.Token(), now)), now.Add(b.Poller.Idle())
		if tick, ok := tickOf(run); ok { // A tick does not overlap its own run.
			f.start(tick)
		}
	}
	for _, id := range unreadable {
		if f := b.firings[store.GroupOf(id)]; f != nil {
			// Not at the pace of polling, for each look logs the run again.
			f.blockers, f.retryAt = append(f.blockers, blocker{lost: true}), now.Add(max(b.Poller.Idle(), time.Second))
		}
	}
	return err
}

func (b *batch) applyOverlap(ctx context.Context) error {
	for _, f := range b.firings {
		if len(f.blockers) == 0 || !yield(f.Schedule, f.cron, f.blockers, b.now) {
			continue
		}
		for _, run := range f.blockers {
			if run.id == "" {
				continue
			}
			if err := b.Cancel(ctx, run.id); err != nil {
				return err
			}
		}
	}
	return nil
}

// strikeOff stores what became of the pending ticks, and when each schedule is due again.
func (b *batch) strikeOff(ctx context.Context) error {
	schedules := make([]*store.Schedule, 0, len(b.firings))
	for _, f := range b.firings {
		f.Due = f.retryAt
		if f.cron != nil {
			f.Due = nextLook(f.Schedule, f.cron, b.now, f.retryAt)
			if len(readyTicks(f.Schedule, f.cron, b.now)) == 0 {
				b.blocked.remove(f.Name)
			}
		}
		schedules = append(schedules, f.Schedule)
	}
	saved, err := b.Store.SaveSchedules(ctx, schedules, b.term.Token(), false)
	for _, s := range saved {
		b.logCounts(ctx, b.firings[s.Name])
		delete(b.firings, s.Name)
	}
	for _, f := range b.firings {
		if err == nil && len(f.started) > 0 {
			err = b.strikeOffEdited(ctx, f)
		}
	}
	return err
}

// strikeOffEdited strikes the started ticks off a schedule that someone has edited meanwhile. If
// that was a pause, they would otherwise stay pending for as long as it lasts.
func (b *batch) strikeOffEdited(ctx context.Context, f *firing) error {
	for {
		found, err := b.Store.Schedules(ctx, []string{f.Name})
		if len(found) == 0 || found[0].Leader > b.term.Token() {
			return err
		}
		f.Schedule, f.counted = found[0], found[0].Firing
		if !strike(&f.Firing, f.started...) {
			return nil
		}
		saved, err := b.Store.SaveSchedules(ctx, found, b.term.Token(), false)
		if err != nil {
			return err
		}
		if len(saved) > 0 {
			b.logCounts(ctx, f)
			return nil
		}
	}
}

// logCounts tells of the ticks that the schedule's last write has accounted for.
func (b *batch) logCounts(ctx context.Context, f *firing) {
	fired, skipped, dropped := f.Firing.Fired-f.counted.Fired, f.Firing.Skipped-f.counted.Skipped, f.Firing.Dropped-f.counted.Dropped
	f.counted = f.Firing
	if fired > 0 {
		b.Count(ctx, f.Spec.Job, "fired", fired)
	}
	if skipped > 0 {
		var run string
		if len(f.blockers) > 0 {
			run = f.blockers[0].id
		}
		b.Count(ctx, f.Spec.Job, "skipped", skipped)
		b.Log.Warn("skipped a tick: an earlier run is unfinished", "schedule", f.Name, "ticks", skipped, "run", run)
	}
	if dropped > 0 {
		b.Count(ctx, f.Spec.Job, "dropped", dropped)
		b.Log.Warn("dropped missed ticks", "schedule", f.Name, "ticks", dropped, "catchup", f.Spec.CatchUp)
	}
}
