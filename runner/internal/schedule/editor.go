package schedule

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/tenure/tenure/internal/times"
	"github.com/tenure/tenure/runner/internal/store"
)

var (
	errDeclared = store.Invalid("it is declared in a program or a crontab; change it there")
	errDormant  = store.Invalid("it is dormant: the leader's program or crontab does not have it")
)

// An Editor changes schedules, in any process. Its errors do not name the schedule.
type Editor struct{ cfg Config }

// NewEditor returns one that is safe for concurrent use.
func NewEditor(cfg Config) *Editor { return &Editor{cfg: cfg} }

// edit applies a change to a schedule, again if another write came between. With create, a
// schedule that does not exist begins blank.
func (e *Editor) edit(ctx context.Context, name string, create bool, change func(s *store.Schedule, now time.Time) error) error {
	for {
		s, err := e.cfg.Store.GetSchedule(ctx, name)
		if create && errors.Is(err, store.ErrNotFound) {
			s, err = &store.Schedule{Name: name}, nil
		}
		if err != nil {
			return err
		}
		now := e.cfg.Clock.Now()
		ExpirePause(&s.Firing, now)
		if err := change(s, now); err != nil {
			return err
		}
		reconsider(s, now)
		saved, err := e.cfg.Store.SaveSchedules(ctx, []*store.Schedule{s}, 0, true)
		if err != nil {
			return err
		}
		if len(saved) > 0 {
			e.cfg.Announce(store.Event{ID: name, Schedule: true, Due: s.Due})
			return nil
		}
	}
}

// isDeclared reports whether the leader's program has the schedule.
func isDeclared(s *store.Schedule) bool { return s.Rev != "" && !s.Spec.Stored && !s.Firing.Dormant }

// Put creates or changes a stored schedule.
func (e *Editor) Put(ctx context.Context, name string, spec store.Spec) error {
	spec.Stored, spec.AnyNode = true, true
	return e.edit(ctx, name, true, func(s *store.Schedule, now time.Time) error {
		if _, here := e.cfg.Declared()[name]; here || isDeclared(s) {
			return errDeclared
		}
		respecify(s, spec, now, now)
		return nil
	})
}

// Delete deletes a stored or a dormant schedule, and with it the ticks that have no run yet.
func (e *Editor) Delete(ctx context.Context, name string) error {
	for {
		s, err := e.cfg.Store.GetSchedule(ctx, name)
		if err != nil {
			return err
		}
		if isDeclared(s) {
			return errDeclared
		}
		if deleted, err := e.cfg.Store.DeleteSchedule(ctx, s); deleted || err != nil {
			return err
		}
	}
}

// Pause stops a schedule from firing, and holds its pending ticks back.
func (e *Editor) Pause(ctx context.Context, name, note string) error {
	return e.edit(ctx, name, false, func(s *store.Schedule, _ time.Time) error {
		pause(&s.Firing, note, time.Time{})
		return nil
	})
}

// PauseAfter pauses the schedule of a run that has failed for good, if that schedule still exists.
func (e *Editor) PauseAfter(ctx context.Context, failed *store.Run) error {
	switch err := e.Pause(ctx, failed.Origin.Schedule, fmt.Sprintf("run %s failed", failed.ID)); {
	case errors.Is(err, store.ErrNotFound):
		return nil
	case err != nil:
		return fmt.Errorf("pause schedule %.140q: %w", failed.Origin.Schedule, err)
	}
	e.cfg.Log.Warn("paused a schedule after a failure", "schedule", failed.Origin.Schedule, "run", failed.ID)
	return nil
}

// Resume ends a pause, and passes over the ticks of the paused time.
func (e *Editor) Resume(ctx context.Context, name string) error {
	return e.edit(ctx, name, false, func(s *store.Schedule, now time.Time) error {
		resume(&s.Firing, now)
		return nil
	})
}

// Exclusive reports whether the schedule exists and forbids overlap.
func (e *Editor) Exclusive(ctx context.Context, name string) (bool, error) {
	s, err := e.cfg.Store.GetSchedule(ctx, name)
	if errors.Is(err, store.ErrNotFound) {
		return false, nil
	}
	return err == nil && exclusive(s.Spec), err
}

// Trigger starts a run now, in the given trace, and returns its id.
func (e *Editor) Trigger(ctx context.Context, name, trace string) (string, error) {
	s, err := e.cfg.Store.GetSchedule(ctx, name)
	if err != nil {
		return "", err
	}
	c, err := Parse(s.Spec)
	if err != nil {
		return "", err
	}
	if s.Firing.Dormant {
		return "", errDormant
	}
	if s.Slotless && exclusive(s.Spec) {
		if blockers, err := e.cfg.Store.UnfinishedRuns(ctx, []string{name}); err != nil {
			return "", err
		} else if len(blockers) > 0 {
			return "", overlapError(blockers)
		}
	}
	now := e.cfg.Clock.Now()
	run := newRun(s, c, now.Truncate(time.Second), now)
	run.ID, run.Trace = run.ID+"-"+uuid.NewString()[:8], trace
	results, err := e.cfg.Store.Insert(ctx, []*store.Run{run})
	if err != nil {
		return "", err
	}
	if results[0].Blocked {
		blockers, _ := e.cfg.Store.SlotHolders(ctx, []string{name}) // It only adds to the message.
		return "", overlapError(blockers)
	}
	e.cfg.Announce(store.Event{ID: run.ID, Job: run.Job, Due: run.Due})
	return run.ID, nil
}

func overlapError(blockers []*store.Run) error {
	if len(blockers) == 0 {
		return store.ErrOverlap
	}
	return fmt.Errorf("%w: wait for %q, or cancel it", store.ErrOverlap, blockers[0].ID)
}

// Backfill queues the past ticks from one time through another that have no run, and returns how many.
func (e *Editor) Backfill(ctx context.Context, name string, from, through time.Time) (int, error) {
	var ticks []time.Time
	err := e.edit(ctx, name, false, func(s *store.Schedule, now time.Time) (err error) {
		if ticks, err = pastTicks(s, from, through, now); err != nil {
			return err
		}
		if ticks, err = e.withoutRuns(ctx, name, ticks); err != nil {
			return err
		}
		ticks, err = enqueue(s, ticks)
		return err
	})
	if err != nil {
		return 0, err
	}
	return len(ticks), nil
}

// pastTicks returns the ticks of a span, up to now.
func pastTicks(s *store.Schedule, from, through, now time.Time) ([]time.Time, error) {
	c, err := Parse(s.Spec)
	switch {
	case err != nil:
		return nil, err
	case s.Firing.Dormant:
		return nil, errDormant
	case through.Before(from) || from.After(now):
		return nil, store.Invalid("%s to %s is no span of the past", from.Format(time.RFC3339), through.Format(time.RFC3339))
	}
	after, through := clamp(s.Spec, from.Add(-time.Nanosecond), times.Earliest(through, now))
	var ticks []time.Time
	for tick := c.Next(after); !tick.After(through); tick = c.Next(tick) {
		if len(ticks) == maxPending {
			return nil, store.Invalid("the span has more than %d ticks; backfill it in parts", maxPending)
		}
		ticks = append(ticks, tick.UTC())
	}
	return ticks, nil
}

func (e *Editor) withoutRuns(ctx context.Context, name string, ticks []time.Time) ([]time.Time, error) {
	ids := make([]string, len(ticks))
	for i, tick := range ticks {
		ids[i] = tickID(name, tick)
	}
	runs, err := e.cfg.Store.Outlines(ctx, ids)
	stored := make(map[string]bool, len(runs))
	for _, run := range runs {
		stored[run.ID] = true
	}
	return slices.DeleteFunc(ticks, func(tick time.Time) bool { return stored[tickID(name, tick)] }), err
}

// enqueue makes those of the ticks pending that the schedule does not know yet, and returns them.
func enqueue(s *store.Schedule, ticks []time.Time) ([]time.Time, error) {
	f := &s.Firing
	ticks = slices.DeleteFunc(ticks, func(tick time.Time) bool { return f.IsPending(tick) || slices.ContainsFunc(s.Begun, tick.Equal) })
	if len(f.Pending)+len(ticks) > maxPending {
		return nil, store.Invalid("%d ticks wait already, and %d more would pass the limit of %d", len(f.Pending), len(ticks), maxPending)
	}
	for _, tick := range ticks {
		f.Pending = append(f.Pending, store.Tick{At: tick, Queued: true, Forced: f.Paused})
	}
	return ticks, nil
}
