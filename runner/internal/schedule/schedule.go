// Package schedule turns schedules into runs.
//
// The decisions are pure functions of a schedule's document and a time: which ticks have come
// (ticks.go), which of them start beside an unfinished run (overlap.go), and what a leader's
// declarations change (reconcile.go). A [Firer] carries them out on the leader, an [Editor] changes
// schedules from any process, and an [Auditor] warns on a follower.
//
// A tick is first recorded in its schedule as pending, then given its run, and then struck off. Any
// leader can go on from wherever another stopped, since a run's id is its tick's. That holds as long
// as the run is stored, and [Begin] covers the time after.
package schedule

import (
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/tenure/tenure/runner/cron"
	"github.com/tenure/tenure/runner/internal/payload"
	"github.com/tenure/tenure/runner/internal/store"
)

// Store is the schedules, and as much of the runs as firing needs.
type Store interface {
	store.Schedules
	store.ScheduledRuns
	Insert(ctx context.Context, runs []*store.Run) ([]store.Inserted, error)
}

// Config is what an Editor, a Firer and an Auditor need.
type Config struct {
	Store Store
	Clock store.Clock
	Log   *slog.Logger
	// Codec may be nil.
	Codec payload.Codec
	// Declared gives this process's declared schedules. A map that it has returned never changes.
	Declared func() Declarations
	// Announce tells this process of a new run or of an edit, sooner than a change stream could.
	Announce func(store.Event)
}

// Declarations are a program's schedules, by name.
type Declarations map[string]Declaration

// A Declaration is a schedule that is part of a program.
type Declaration struct {
	Spec store.Spec
	// Since is when this process first had a schedule of the name.
	Since time.Time
}

// Parse returns the times of a spec. Those of a manual one are every second, of which none counts.
func Parse(spec store.Spec) (*cron.Schedule, error) {
	if spec.Expr == store.Manual {
		spec.Expr = "@every 1s"
	}
	return cron.Parse("CRON_TZ=" + spec.Zone + " " + spec.Expr)
}

// tickID is the id of a tick's run, which is why a tick cannot have two.
func tickID(schedule string, tick time.Time) string {
	return schedule + "@" + tick.UTC().Format(time.RFC3339)
}

// IsTickID reports whether id has the form that is kept for the runs of ticks.
func IsTickID(id string) bool {
	at := strings.LastIndexByte(id, '@')
	_, err := time.Parse(time.RFC3339, id[at+1:])
	return at >= 0 && err == nil
}

// tickOf gives the tick whose run this is. A triggered run is no tick's.
func tickOf(run *store.Run) (time.Time, bool) {
	if o := run.Origin; o != nil && run.ID == tickID(o.Schedule, o.Tick) {
		return o.Tick, true
	}
	return time.Time{}, false
}

// newRun makes the run of a tick, due now.
func newRun(s *store.Schedule, c *cron.Schedule, tick, now time.Time) *store.Run {
	run := &store.Run{
		ID: tickID(s.Name, tick), Format: s.MinFormat(), Group: s.Name, Job: s.Spec.Job, Input: s.Spec.Input, CreatedAt: now,
		Origin: &store.Origin{
			Schedule: s.Name, Tick: tick, LeaderOnly: !s.Spec.AnyNode, PauseOnFailure: s.Spec.PauseOnFailure,
			Exclusive: exclusive(s.Spec), KeepUntil: c.Next(c.Next(c.Next(tick))).UTC(),
		},
	}
	run.Status = store.Status{State: store.Pending, Queue: run.ReadyQueue(), Due: now, Slot: run.Origin.Exclusive}
	run.SetOrder(s.Spec.Priority, "", tick.Unix())
	return run
}

// Begin must succeed before a node executes runs that it has claimed. Where their leader has not
// struck their ticks off yet, it leaves a mark in the schedule, so that no later leader starts such a
// tick again after its run has expired. It sends nothing if no run is a tick's.
func Begin(ctx context.Context, schedules store.Schedules, runs []*store.Run) error {
	var ticks []store.ScheduleTick
	for _, run := range runs {
		if tick, ok := tickOf(run); ok {
			ticks = append(ticks, store.ScheduleTick{Schedule: run.Origin.Schedule, At: tick})
		}
	}
	if len(ticks) == 0 {
		return nil
	}
	return schedules.MarkBegun(ctx, ticks)
}

// passOver logs the documents that a query could not read, and returns their ids. They must not
// hold up the rest, so they are no error.
func passOver(log *slog.Logger, what string, err error) ([]string, error) {
	ids, other := store.PassedOver(err)
	if len(ids) > 0 {
		log.Error("passing over a "+what, "error", err)
	}
	return ids, other
}
