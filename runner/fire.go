package runner

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/tenure/tenure/runner/cron"
	"github.com/tenure/tenure/runner/internal/store"
)

// fire does what is due. A tick is first recorded in its schedule, then given its run, and then
// struck off; any leader can go on from wherever another stopped, since a run's id is its tick's.
func (o *office) fire(ctx context.Context) error {
	if err := o.declare(ctx); err != nil {
		return err
	}
	now := o.clock.Now()
	due, err := o.dueSchedules(ctx, now)
	if err != nil {
		return err
	}
	if len(due) == 0 {
		next, err := o.db.NextDue(ctx, now)
		o.firing.Set(next)
		return err
	}
	defer o.firing.Ring()
	firings, err := o.record(ctx, due, now)
	if err == nil {
		err = o.startRuns(ctx, firings)
	}
	if err == nil {
		err = o.strikeOff(ctx, firings)
	}
	return err
}

// A firing is one schedule on its way through fire.
type firing struct {
	*store.Schedule
	cron *cron.Schedule // nil if this node cannot read the expression
	// counted has the counts that have been logged.
	counted store.Firing
	// blocker is the run that a tick ran into.
	blocker string
	// started has the ticks that have got their runs.
	started []time.Time
	retryAt time.Time
}

// record stores the ticks that have come, and returns the schedules for which that held.
func (o *office) record(ctx context.Context, due []*store.Schedule, now time.Time) (map[string]*firing, error) {
	firings := make(map[string]*firing, len(due))
	var changed []*store.Schedule
	for _, s := range due {
		if s.Leader > o.term.Token() {
			return nil, errors.New("a later leader has taken over")
		}
		f := &firing{Schedule: s, counted: s.Firing, retryAt: store.Never()}
		firings[s.Name] = f
		var err error
		if f.cron, err = parseSpec(s.Spec); err != nil {
			o.log.Error("this node cannot fire a schedule", "schedule", s.Name, "error", err)
			f.retryAt = now.Add(time.Minute)
			continue
		}
		// An earlier leader's last write may have declared what this one lacks.
		if _, declared := o.applied.schedules[s.Name]; !declared && !s.Spec.Stored {
			s.Firing.Dormant = true
		}
		if recordTicks(s, f.cron, now) {
			changed = append(changed, s)
		}
	}
	saved, err := o.db.SaveSchedules(ctx, changed, o.term.Token(), false)
	lost := make(map[string]bool, len(changed))
	for _, s := range changed {
		lost[s.Name] = true
	}
	for _, s := range saved {
		delete(lost, s.Name)
		o.logCounts(ctx, firings[s.Name])
	}
	maps.DeleteFunc(firings, func(name string, _ *firing) bool { return lost[name] })
	return firings, err
}

// startRuns gives the next pending ticks their runs, and applies the overlap policy where it cannot.
func (o *office) startRuns(ctx context.Context, firings map[string]*firing) error {
	var runs []*store.Run
	for _, f := range firings {
		if f.cron == nil {
			continue
		}
		for _, tick := range nextToStart(f.Schedule) {
			// Before the insert, so that the end of a run that blocks it cannot be missed.
			o.setBlocked(f.Name, true)
			runs = append(runs, o.tickRun(ctx, f.Schedule, f.cron, tick.At))
		}
	}
	if len(runs) == 0 {
		return nil
	}
	if err := o.term.Err(); err != nil {
		return err
	}
	results, err := o.runs.Insert(ctx, runs)
	if err != nil {
		return err
	}
	var blocked []string
	for i, run := range runs {
		f := firings[run.Origin.Schedule]
		// Unless a blocker is found below, there may be more to start at once.
		f.retryAt = o.clock.Now()
		if results[i].Blocked {
			blocked = append(blocked, f.Name)
			continue
		}
		o.expect(run.Job, run.Due)
		f.started = append(f.started, run.Origin.Tick)
		strike(&f.Firing, run.Origin.Tick)
	}
	if len(blocked) == 0 {
		return nil
	}
	blockers, err := o.db.SlotHolders(ctx, blocked)
	unreadable, err := o.passOver("run", err)
	for _, id := range unreadable {
		if f := firings[store.GroupOf(id)]; f != nil {
			f.retryAt = o.clock.Now().Add(o.pollInterval())
		}
	}
	for _, run := range blockers {
		f := firings[run.Group]
		f.blocker, f.retryAt = run.ID, o.clock.Now().Add(o.patience())
		if yield(f.Schedule, run, o.doomed(run)) {
			if err := o.cancel(ctx, run.ID); err != nil && !errors.Is(err, ErrEnded) && !errors.Is(err, ErrNotFound) {
				return err
			}
		}
	}
	return err
}

// doomed reports whether a run's attempt is as good as lost, and only waits to be settled.
func (o *office) doomed(run *store.Run) bool {
	return run.State == store.Running && (run.Due.Before(o.clock.Now()) || run.Origin.LeaderOnly && run.Term < o.term.Token())
}

func (o *office) strikeOff(ctx context.Context, firings map[string]*firing) error {
	schedules := make([]*store.Schedule, 0, len(firings))
	for _, f := range firings {
		f.Due = f.retryAt
		if f.cron != nil {
			f.Due = nextTick(f.Schedule, f.cron)
			if len(nextToStart(f.Schedule)) > 0 {
				f.Due = store.Earliest(f.Due, f.retryAt)
			} else {
				o.setBlocked(f.Name, false)
			}
		}
		schedules = append(schedules, f.Schedule)
	}
	saved, err := o.db.SaveSchedules(ctx, schedules, o.term.Token(), false)
	for _, s := range saved {
		o.logCounts(ctx, firings[s.Name])
		delete(firings, s.Name)
	}
	for _, f := range firings {
		if err == nil && len(f.started) > 0 {
			err = o.strikeOffEdited(ctx, f)
		}
	}
	return err
}

// strikeOffEdited strikes the started ticks off a schedule that someone has edited meanwhile. If
// that was a pause, they would stay pending, and run again once their runs had expired.
func (o *office) strikeOffEdited(ctx context.Context, f *firing) error {
	for {
		found, err := o.db.Schedules(ctx, []string{f.Name})
		if len(found) == 0 || found[0].Leader > o.term.Token() {
			return err
		}
		f.Schedule, f.counted = found[0], found[0].Firing
		if !strike(&f.Firing, f.started...) {
			return nil
		}
		saved, err := o.db.SaveSchedules(ctx, found, o.term.Token(), false)
		if err != nil {
			return err
		}
		if len(saved) > 0 {
			o.logCounts(ctx, f)
			return nil
		}
	}
}

// logCounts tells of the ticks that the schedule's last write has accounted for.
func (o *office) logCounts(ctx context.Context, f *firing) {
	fired, skipped, dropped := f.Firing.Fired-f.counted.Fired, f.Firing.Skipped-f.counted.Skipped, f.Firing.Dropped-f.counted.Dropped
	f.counted = f.Firing
	o.telemetry.countTicks(ctx, f.Spec.Job, "fired", fired)
	o.telemetry.countTicks(ctx, f.Spec.Job, "skipped", skipped)
	o.telemetry.countTicks(ctx, f.Spec.Job, "dropped", dropped)
	if skipped > 0 {
		o.log.Warn("skipped a tick: an earlier run is unfinished", "schedule", f.Name, "ticks", skipped, "run", f.blocker)
	}
	if dropped > 0 {
		o.log.Warn("dropped missed ticks", "schedule", f.Name, "ticks", dropped, "catchup", f.Spec.CatchUp)
	}
}

// tickRun makes the run of a tick.
func (r *Runner) tickRun(ctx context.Context, s *store.Schedule, c *cron.Schedule, tick time.Time) *store.Run {
	run := r.newRun(ctx, tickID(s.Name, tick), s.Spec.Job, s.Spec.Input)
	next := c.Next(tick)
	run.Trace = "" // A tick belongs to nobody's trace.
	run.Origin = &store.Origin{
		Schedule: s.Name, Tick: tick, LeaderOnly: !s.Spec.AnyNode, PauseOnFailure: s.Spec.PauseOnFailure,
		Exclusive: Overlap(s.Spec.Overlap) != OverlapAllow, KeepUntil: c.Next(c.Next(next)).UTC(),
	}
	run.Queue, run.Slot = run.ReadyQueue(), run.Origin.Exclusive
	run.Due = store.Latest(run.Due, tick.Add(jitter(s.Name, tick, min(s.Spec.Jitter, next.Sub(tick)))))
	return run
}
