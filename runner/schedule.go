package runner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tenure/tenure/runner/cron"
	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/store"
)

// Overlap says what becomes of a tick while an earlier run of its schedule is unfinished, which
// includes being parked and waiting for a retry.
type Overlap string

// The overlap policies. A tick that does not get a run counts as skipped.
const (
	OverlapSkip      Overlap = "skip"       // the tick gets no run; the default
	OverlapBufferOne Overlap = "buffer-one" // the first such tick waits, and later ones are skipped
	OverlapBufferAll Overlap = "buffer-all" // up to 1,000 ticks wait, and run in order
	OverlapReplace   Overlap = "replace"    // the earlier run is cancelled, and the newest tick runs once it has ended
	OverlapAllow     Overlap = "allow"      // the runs overlap
)

// CatchUp says what becomes of the ticks that passed while nobody led.
type CatchUp string

// The catch-up policies. A tick that does not get a run counts as dropped.
const (
	CatchUpLatest CatchUp = "latest" // the latest runs, however late; the default
	CatchUpAll    CatchUp = "all"    // the latest 1,000 run, one after another unless overlap is allowed
	CatchUpNone   CatchUp = "none"   // the latest runs only if it is at most 10 seconds late
)

type scheduleConfig struct {
	spec store.Spec
	zone *time.Location
}

// A ScheduleOption configures a schedule.
type ScheduleOption func(*scheduleConfig)

// WithOverlap sets the overlap policy.
func WithOverlap(policy Overlap) ScheduleOption {
	return func(c *scheduleConfig) { c.spec.Overlap = string(policy) }
}

// WithCatchUp sets the catch-up policy.
func WithCatchUp(policy CatchUp) ScheduleOption {
	return func(c *scheduleConfig) { c.spec.CatchUp = string(policy) }
}

// WithCatchUpWindow drops every tick that is more than d late, under any policy. d is at least a
// second, or 0 for no window.
func WithCatchUpWindow(d time.Duration) ScheduleOption {
	return func(c *scheduleConfig) { c.spec.Window = d }
}

// WithJitter delays each run by less than d, and less than the time to the next tick. The delay
// follows from the schedule's name and the tick, so it is the same on every node. The tick waits in
// its schedule meanwhile, and the overlap policy applies when the delay is over.
func WithJitter(d time.Duration) ScheduleOption { return func(c *scheduleConfig) { c.spec.Jitter = d } }

// WithZone sets the time zone of an expression without a CRON_TZ= prefix. The default is UTC.
func WithZone(zone *time.Location) ScheduleOption { return func(c *scheduleConfig) { c.zone = zone } }

// WithStart leaves out the ticks before t. It does not run past ticks; [Runner.Backfill] does.
func WithStart(t time.Time) ScheduleOption {
	return func(c *scheduleConfig) { c.spec.Start = store.Ceil(t) }
}

// WithEnd leaves out the ticks after t.
func WithEnd(t time.Time) ScheduleOption {
	return func(c *scheduleConfig) { c.spec.End = t.Truncate(time.Millisecond).UTC() }
}

// PauseOnFailure pauses the schedule when one of its runs has failed for good.
func PauseOnFailure() ScheduleOption { return func(c *scheduleConfig) { c.spec.PauseOnFailure = true } }

// OnAnyNode lets the runs of a declared schedule execute on any node that has the job, and outlast
// the leader's term. The runs of stored schedules always do.
func OnAnyNode() ScheduleOption { return func(c *scheduleConfig) { c.spec.AnyNode = true } }

// Schedule declares that the job runs with in at every tick of a [cron] expression. The runs execute
// on the leader, and stop when its term does.
//
// The expression "@manual" has no ticks. Such a schedule runs only on [Runner.Trigger].
//
// A declared schedule is part of the program: the leader's are the ones that fire. One that the
// leader lacks lies dormant and keeps its history, and followers that have it warn. Its place in
// time, its counts and a pause outlast restarts. When its times change, ticks count from then on.
func (j *Job[In, Out]) Schedule(name, expr string, in In, opts ...ScheduleOption) error {
	spec, err := j.specify(name, expr, in, opts)
	if err == nil {
		err = j.r.addSchedule(name, spec)
	}
	if err != nil {
		return fmt.Errorf("declare schedule %.140q: %w", name, err)
	}
	return nil
}

// PutSchedule creates or changes a stored schedule, which lives in the database until
// [Runner.DeleteSchedule]. Any leader fires it, and its runs execute on any node that has the job.
// A change keeps its counts and a pause. Putting the same again changes nothing.
func (j *Job[In, Out]) PutSchedule(ctx context.Context, name, expr string, in In, opts ...ScheduleOption) error {
	spec, err := j.specify(name, expr, in, opts)
	if err != nil {
		return fmt.Errorf("put schedule %.140q: %w", name, err)
	}
	return j.r.editSchedule(ctx, "put", name, func() error { return j.r.schedules.Put(ctx, name, spec) })
}

// specify checks a schedule's arguments. Its errors match ErrInvalid, unless they are the codec's.
func (j *Job[In, Out]) specify(name, expr string, in In, opts []ScheduleOption) (store.Spec, error) {
	spec, err := configureSchedule(expr, opts)
	if err == nil {
		err = errors.Join(failure.CheckName("schedule name", name, maxName), checkTime("start", spec.Start), checkTime("end", spec.End))
	}
	if err == nil {
		spec.Job = j.name
		spec.Input, err = encodeCall(j, in)
	}
	if err != nil {
		return spec, store.Invalid("%w", err)
	}
	spec.Input, err = packJSON(j.r.env.Codec, "the input", spec.Input, maxValue)
	return spec, err
}

func configureSchedule(expr string, opts []ScheduleOption) (store.Spec, error) {
	c := scheduleConfig{zone: time.UTC, spec: store.Spec{Overlap: store.OverlapSkip, CatchUp: store.CatchUpLatest}}
	for _, opt := range opts {
		if opt != nil {
			opt(&c)
		}
	}
	spec := c.spec
	manual := strings.EqualFold(strings.TrimSpace(expr), store.Manual)
	if manual {
		expr = "@daily" // Its zone is checked all the same.
	}
	parsed, err := cron.Parse(expr, cron.In(c.zone))
	if err != nil {
		return spec, err
	}
	spec.Expr, spec.Zone = bareExpr(parsed), parsed.Location().String()
	if manual {
		spec.Expr = store.Manual
	}
	overlaps := []Overlap{OverlapSkip, OverlapBufferOne, OverlapBufferAll, OverlapReplace, OverlapAllow}
	catchUps := []CatchUp{CatchUpLatest, CatchUpAll, CatchUpNone}
	switch {
	case !slices.Contains(overlaps, Overlap(spec.Overlap)):
		return spec, fmt.Errorf("overlap policy %q is not one of %q", spec.Overlap, overlaps)
	case !slices.Contains(catchUps, CatchUp(spec.CatchUp)):
		return spec, fmt.Errorf("catch-up policy %q is not one of %q", spec.CatchUp, catchUps)
	case spec.Window != 0 && spec.Window < time.Second:
		return spec, fmt.Errorf("catch-up window %v must be at least 1s", spec.Window)
	case spec.Priority < -store.MaxPriority || spec.Priority > store.MaxPriority:
		return spec, priorityError("WithSchedulePriority", spec.Priority)
	case spec.Jitter < 0:
		return spec, fmt.Errorf("jitter %v must not be negative", spec.Jitter)
	case !spec.End.IsZero() && spec.End.Before(spec.Start):
		return spec, fmt.Errorf("its end %s is before its start %s", spec.End.Format(time.RFC3339), spec.Start.Format(time.RFC3339))
	}
	return spec, nil
}

// bareExpr is the expression without its zone.
func bareExpr(c *cron.Schedule) string {
	return strings.TrimPrefix(c.String(), "CRON_TZ="+c.Location().String()+" ")
}
