package runner

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/tenure/tenure/runner/internal/schedule"
	"github.com/tenure/tenure/runner/internal/store"
)

// lastRuns is how many of a schedule's runs are shown with it.
const lastRuns = 10

// ScheduleInfo describes a schedule.
type ScheduleInfo struct {
	Name  string          `json:"name"`
	Job   string          `json:"job"`
	Input json.RawMessage `json:"input"`
	Expr  string          `json:"expr"`
	Zone  string          `json:"zone"`

	Overlap        Overlap       `json:"overlap"`
	CatchUp        CatchUp       `json:"catchUp"`
	CatchUpWindow  time.Duration `json:"catchUpWindowNanos,omitempty"`
	Jitter         time.Duration `json:"jitterNanos,omitempty"`
	Start          time.Time     `json:"start,omitzero"`
	End            time.Time     `json:"end,omitzero"`
	PauseOnFailure bool          `json:"pauseOnFailure"`
	AnyNode        bool          `json:"anyNode"`
	Priority       int           `json:"priority,omitempty"`

	// Stored is false for a declared schedule, which is Dormant while the leader lacks it.
	Stored  bool   `json:"stored"`
	Dormant bool   `json:"dormant"`
	Paused  bool   `json:"paused"`
	Note    string `json:"note,omitempty"`
	// PausedUntil is when a pause ends by itself, if it does.
	PausedUntil time.Time `json:"pausedUntil,omitzero"`
	// Format is set if the first release cannot read the schedule. It fires only while the leader's
	// [NodeInfo.Format] is as high.
	Format int `json:"format,omitempty"`

	// Next has up to five ticks to come, in the schedule's zone, and none if it does not fire.
	Next []time.Time `json:"next"`
	// Overdue is how long ago a tick came that no leader has dealt with.
	Overdue time.Duration `json:"overdueNanos"`

	// The ticks that got a run, that wait for one, that overlapped, and that were missed.
	Fired   int64 `json:"fired"`
	Waiting int   `json:"waiting"`
	Skipped int64 `json:"skipped"`
	Dropped int64 `json:"dropped"`

	// LastRuns has up to ten, newest first. A list has them only if its filter asks.
	LastRuns []RunInfo `json:"lastRuns,omitempty"`
}

// DescribeSchedule returns a schedule with its last runs. A declared one is found once a leader has
// applied it.
func (r *Runner) DescribeSchedule(ctx context.Context, name string) (ScheduleInfo, error) {
	var s *store.Schedule
	var runs RunPage
	err := r.ready(ctx)
	if err == nil {
		s, err = r.db.GetSchedule(ctx, name)
	}
	if err == nil {
		runs, err = r.ListRuns(ctx, RunFilter{Schedule: name, Limit: lastRuns})
	}
	if err != nil {
		return ScheduleInfo{}, fmt.Errorf("describe schedule %.140q: %w", name, err)
	}
	info := r.describeSchedule(s)
	info.LastRuns = runs.Runs
	return info, nil
}

// A ScheduleFilter selects schedules. Its zero value selects the first page of all.
type ScheduleFilter struct {
	Job string
	// LastRuns fills in each schedule's LastRuns, with one more query for the page.
	LastRuns bool
	// Limit is the size of a page: 100 by default, and at most 1,000.
	Limit int
	// Cursor is the Next of the page before.
	Cursor string
}

// A SchedulePage is schedules in order of name. Next is "" on the last page.
type SchedulePage struct {
	Schedules []ScheduleInfo `json:"schedules"`
	Next      string         `json:"next,omitempty"`
}

// ListSchedules returns a page of schedules.
func (r *Runner) ListSchedules(ctx context.Context, filter ScheduleFilter) (SchedulePage, error) {
	var schedules []*store.Schedule
	limit, err := pageSize(filter.Limit)
	if err == nil {
		err = r.ready(ctx)
	}
	if err == nil {
		schedules, err = r.db.ListSchedules(ctx, filter.Job, filter.Cursor, limit+1)
	}
	if err != nil {
		return SchedulePage{}, fmt.Errorf("list schedules: %w", err)
	}
	page := SchedulePage{Schedules: []ScheduleInfo{}}
	if len(schedules) > limit {
		schedules, page.Next = schedules[:limit], schedules[limit-1].Name
	}
	for _, s := range schedules {
		page.Schedules = append(page.Schedules, r.describeSchedule(s))
	}
	if filter.LastRuns {
		if err := r.addLastRuns(ctx, page.Schedules); err != nil {
			return SchedulePage{}, fmt.Errorf("list the last runs of schedules: %w", err)
		}
	}
	return page, nil
}

func (r *Runner) addLastRuns(ctx context.Context, schedules []ScheduleInfo) error {
	names := make([]string, len(schedules))
	for i, s := range schedules {
		names[i] = s.Name
	}
	runs, err := r.backend.Store.LastRuns(ctx, names, lastRuns)
	if err != nil {
		return err
	}
	bySchedule := map[string][]RunInfo{}
	for _, run := range runs {
		bySchedule[run.Origin.Schedule] = append(bySchedule[run.Origin.Schedule], describeRun(run))
	}
	for i, s := range schedules {
		schedules[i].LastRuns = bySchedule[s.Name]
	}
	return nil
}

func (r *Runner) describeSchedule(s *store.Schedule) ScheduleInfo {
	now := r.backend.Clock.Now()
	schedule.ExpirePause(&s.Firing, now)
	spec, f := s.Spec, s.Firing
	info := ScheduleInfo{
		Name: s.Name, Job: spec.Job, Input: rawJSON(revealed(r.env.Codec, spec.Input)), Expr: spec.Expr, Zone: spec.Zone,
		Overlap: Overlap(spec.Overlap), CatchUp: CatchUp(spec.CatchUp), CatchUpWindow: spec.Window, Jitter: spec.Jitter,
		Start: spec.Start, End: spec.End, PauseOnFailure: spec.PauseOnFailure, AnyNode: spec.AnyNode, Priority: spec.Priority,
		Stored: spec.Stored, Dormant: f.Dormant, Paused: f.Paused, Note: f.Note, Next: []time.Time{},
		Fired: f.Fired, Waiting: len(f.Pending), Skipped: f.Skipped, Dropped: f.Dropped, PausedUntil: f.PausedUntil,
	}
	if s.Format > store.Format1 {
		info.Format = s.Format
	}
	c, err := schedule.Parse(spec)
	if err != nil {
		info.Note = "this program cannot read the schedule: " + err.Error()
		return info
	}
	next, overdue := schedule.Upcoming(s, c, now, 5)
	info.Next, info.Overdue = append(info.Next, next...), overdue
	return info
}
