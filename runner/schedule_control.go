package runner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/tenure/tenure/runner/internal/store"
)

// editSchedule applies a change to a schedule, again if another write came between.
func (r *Runner) editSchedule(ctx context.Context, verb, name string, create bool, change func(s *store.Schedule, now time.Time) error) error {
	err := r.ready(ctx)
	for saved := []*store.Schedule(nil); len(saved) == 0 && err == nil; {
		var s *store.Schedule
		if s, err = r.db.GetSchedule(ctx, name); create && errors.Is(err, ErrNotFound) {
			s, err = &store.Schedule{Name: name}, nil
		}
		now := r.clock.Now()
		if err == nil {
			err = change(s, now)
		}
		if err == nil {
			reconsider(s, now)
			saved, err = r.db.SaveSchedules(ctx, []*store.Schedule{s}, 0, true)
		}
		if w := r.worker.Load(); w != nil && len(saved) > 0 {
			w.firing.Set(s.Due)
		}
	}
	if err != nil {
		return fmt.Errorf("%s schedule %.140q: %w", verb, name, err)
	}
	return nil
}

// Pause stops a schedule from firing until [Runner.Resume], also across restarts and failovers. The
// note says why, for people. Runs that have started go on, and ticks that wait go on waiting.
func (r *Runner) Pause(ctx context.Context, name, note string) error {
	return r.editSchedule(ctx, "pause", name, false, func(s *store.Schedule, _ time.Time) error {
		s.Firing.Paused, s.Firing.Note = true, clip(note, maxMessage)
		for i := range s.Firing.Pending {
			s.Firing.Pending[i].Forced = false
		}
		return nil
	})
}

func (r *Runner) pauseAfter(ctx context.Context, failed *store.Run) error {
	err := r.Pause(ctx, failed.Origin.Schedule, fmt.Sprintf("run %s failed", failed.ID))
	if errors.Is(err, ErrNotFound) {
		return nil
	} else if err == nil {
		r.log.Warn("paused a schedule after a failure", "schedule", failed.Origin.Schedule, "run", failed.ID)
	}
	return err
}

// Resume ends a pause. The ticks of the paused time do not run, and are not counted.
func (r *Runner) Resume(ctx context.Context, name string) error {
	return r.editSchedule(ctx, "resume", name, false, func(s *store.Schedule, now time.Time) error {
		if s.Firing.Paused {
			s.Firing.Paused, s.Firing.Note, s.Firing.Cursor = false, "", store.Latest(s.Firing.Cursor, now)
		}
		return nil
	})
}

var errDormant = errors.New("it is dormant: the leader's program or crontab does not have it")

// Trigger starts a run of a schedule now, even if it is paused, and returns the run's id. It returns
// [ErrOverlap] while another run is unfinished, unless the schedule allows overlap.
func (r *Runner) Trigger(ctx context.Context, name string, _ ...TriggerOption) (string, error) {
	id, err := r.trigger(ctx, name)
	if err != nil {
		return "", fmt.Errorf("trigger schedule %.140q: %w", name, err)
	}
	return id, nil
}

func (r *Runner) trigger(ctx context.Context, name string) (string, error) {
	if err := r.ready(ctx); err != nil {
		return "", err
	}
	s, err := r.db.GetSchedule(ctx, name)
	if err != nil {
		return "", err
	}
	c, err := parseSpec(s.Spec)
	if err != nil {
		return "", err
	}
	if s.Firing.Dormant {
		return "", errDormant
	}
	run := r.tickRun(ctx, s, c, r.clock.Now().Truncate(time.Second))
	run.ID, run.Due, run.Trace = run.ID+"-"+uuid.NewString()[:8], run.CreatedAt, traceOf(ctx)
	results, err := r.runs.Insert(ctx, []*store.Run{run})
	if err != nil {
		return "", err
	}
	if results[0].Blocked {
		if blockers, _ := r.db.SlotHolders(ctx, []string{name}); len(blockers) > 0 {
			return "", fmt.Errorf("%w: wait for %q, or cancel it", ErrOverlap, blockers[0].ID)
		}
		return "", ErrOverlap
	}
	r.expect(run.Job, run.Due)
	return run.ID, nil
}

// Backfill runs the past ticks of a schedule from one time through another, even if it is paused,
// and returns how many. Ticks that have a run already are left out, as far as the retention
// remembers. The runs go one after another unless the schedule allows overlap. At most 1,000 ticks
// can wait in a schedule.
func (r *Runner) Backfill(ctx context.Context, name string, from, through time.Time, _ ...TriggerOption) (int, error) {
	var added int
	err := r.editSchedule(ctx, "backfill", name, false, func(s *store.Schedule, now time.Time) error {
		c, err := parseSpec(s.Spec)
		switch {
		case err != nil:
			return err
		case s.Firing.Dormant:
			return errDormant
		case through.Before(from) || from.After(now):
			return fmt.Errorf("%s to %s is no span of the past", from.Format(time.RFC3339), through.Format(time.RFC3339))
		}
		after, through := clamp(s.Spec, from.Add(-time.Nanosecond), store.Earliest(through, now))
		var ids []string
		ticks := map[string]time.Time{}
		for tick := c.Next(after); !tick.After(through); tick = c.Next(tick) {
			if len(ids) == maxPending {
				return fmt.Errorf("the span has more than %d ticks; backfill it in parts", maxPending)
			}
			ids = append(ids, tickID(name, tick))
			ticks[ids[len(ids)-1]] = tick.UTC()
		}
		existing, err := r.db.Outlines(ctx, ids)
		if err != nil {
			return err
		}
		for _, run := range existing {
			delete(ticks, run.ID)
		}
		ids = slices.DeleteFunc(ids, func(id string) bool { return ticks[id].IsZero() || isPending(&s.Firing, ticks[id]) })
		if waiting := len(s.Firing.Pending); waiting+len(ids) > maxPending {
			return fmt.Errorf("%d ticks wait already, and %d more would pass the limit of %d", waiting, len(ids), maxPending)
		}
		for _, id := range ids {
			s.Firing.Pending = append(s.Firing.Pending, store.Tick{At: ticks[id], Queued: true, Forced: s.Firing.Paused})
		}
		added = len(ids)
		return nil
	})
	if err != nil {
		return 0, err
	}
	return added, nil
}

// DeleteSchedule deletes a stored or a dormant schedule. Its runs go on, and stay for their retention.
func (r *Runner) DeleteSchedule(ctx context.Context, name string) error {
	err := r.ready(ctx)
	for deleted := false; !deleted && err == nil; {
		var s *store.Schedule
		switch s, err = r.db.GetSchedule(ctx, name); {
		case err != nil:
		case !s.Spec.Stored && !s.Firing.Dormant:
			err = errDeclared
		default:
			deleted, err = r.db.DeleteSchedule(ctx, s)
		}
	}
	if err != nil {
		return fmt.Errorf("delete schedule %.140q: %w", name, err)
	}
	return nil
}
