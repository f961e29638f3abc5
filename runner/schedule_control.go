package runner

import (
	"context"
	"fmt"
	"time"

	"github.com/tenure/tenure/runner/internal/failure"
)

// editSchedule makes a call of the schedule editor, and says in its error what was tried.
func (r *Runner) editSchedule(ctx context.Context, verb, name string, edit func() error) error {
	err := r.ready(ctx)
	if err == nil {
		err = edit()
	}
	if err != nil {
		return fmt.Errorf("%s schedule %.140q: %w", verb, name, err)
	}
	return nil
}

// Pause stops a schedule from firing until [Runner.Resume], also across restarts and failovers. The
// note says why, for people. Runs that have started go on, and ticks that wait go on waiting.
func (r *Runner) Pause(ctx context.Context, name, note string) error {
	return r.editSchedule(ctx, "pause", name, func() error { return r.schedules.Pause(ctx, name, failure.Clip(note, failure.MaxMessage)) })
}

// PauseFor pauses a schedule as [Runner.Pause] does, and lets it resume by itself after d, by the
// database's clock.
func (r *Runner) PauseFor(ctx context.Context, name, note string, d time.Duration) error {
	return r.editSchedule(ctx, "pause", name, func() error { return r.schedules.PauseFor(ctx, name, failure.Clip(note, failure.MaxMessage), d) })
}

// Resume ends a pause. The ticks of the paused time do not run, and are not counted.
func (r *Runner) Resume(ctx context.Context, name string) error {
	return r.editSchedule(ctx, "resume", name, func() error { return r.schedules.Resume(ctx, name) })
}

// A TriggerOption is reserved for [Runner.Trigger] and [Runner.Backfill].
type TriggerOption func(*triggerConfig)

type triggerConfig struct {
	key  string
	tick *time.Time
}

// QueueTick is for package runneropt.
func (c *triggerConfig) QueueTick(key string, tick time.Time) { c.key, c.tick = key, &tick }

// Trigger starts a run of a schedule now, even if it is paused, and returns the run's id. It returns
// [ErrOverlap] while another run is unfinished, unless the schedule allows overlap.
func (r *Runner) Trigger(ctx context.Context, name string, opts ...TriggerOption) (string, error) {
	var c triggerConfig
	if apply(&c, opts); c.tick != nil {
		return "", r.editSchedule(ctx, "add a tick to", name, func() error { return r.schedules.AddTick(ctx, name, c.key, *c.tick) })
	}
	var id string
	err := r.editSchedule(ctx, "trigger", name, func() (err error) {
		id, err = r.schedules.Trigger(ctx, name, traceOf(ctx))
		return err
	})
	return id, err
}

// Backfill runs the past ticks of a schedule from one time through another, even if it is paused,
// and returns how many. Ticks that have a run already are left out, as far as the retention
// remembers. The runs go one after another unless the schedule allows overlap. At most 1,000 ticks
// can wait in a schedule.
func (r *Runner) Backfill(ctx context.Context, name string, from, through time.Time, _ ...TriggerOption) (int, error) {
	var added int
	err := r.editSchedule(ctx, "backfill", name, func() (err error) {
		added, err = r.schedules.Backfill(ctx, name, from, through)
		return err
	})
	return added, err
}

// DeleteSchedule deletes a stored or a dormant schedule, and with it the ticks that wait for their
// jitter or their turn. Its runs go on, and stay for their retention.
func (r *Runner) DeleteSchedule(ctx context.Context, name string) error {
	return r.editSchedule(ctx, "delete", name, func() error { return r.schedules.Delete(ctx, name) })
}
