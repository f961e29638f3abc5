package store

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"
)

// A RunQuery selects runs, newest first. Zero fields select everything.
type RunQuery struct {
	Job, Schedule, Key, Parent, IDPrefix, FailureCode string
	// A run has one of the States, and all of the Labels.
	States, Labels []string
	// Since and Until bound the time of creation, and the others that of ending. The ends are excluded.
	Since, Until, EndedSince, EndedUntil time.Time

	OldestFirst bool
	// The page begins after the run with this creation time and id.
	AfterTime time.Time
	AfterID   string
	Limit     int
}

// Matches reports whether the query selects the run, on any page.
func (q RunQuery) Matches(run *Run) bool {
	within := func(t, since, until time.Time) bool { return !t.Before(since) && (until.IsZero() || t.Before(until)) }
	return (q.Job == "" || run.Job == q.Job) &&
		(q.Schedule == "" || run.Origin != nil && run.Origin.Schedule == q.Schedule) &&
		(q.Key == "" || run.Key == q.Key) &&
		(q.Parent == "" || run.Parent != nil && run.Parent.ID == q.Parent) &&
		strings.HasPrefix(run.ID, q.IDPrefix) &&
		(q.FailureCode == "" || run.Failure != nil && run.Failure.Code == q.FailureCode) &&
		(len(q.States) == 0 || slices.Contains(q.States, run.State)) &&
		!slices.ContainsFunc(q.Labels, func(label string) bool { return !slices.Contains(run.Labels, label) }) &&
		within(run.CreatedAt, q.Since, q.Until) &&
		(q.EndedSince.IsZero() && q.EndedUntil.IsZero() || run.Ended() && within(run.EndedAt, q.EndedSince, q.EndedUntil))
}

// Compare orders two runs as the query's pages do.
func (q RunQuery) Compare(a, b *Run) int {
	if !q.OldestFirst {
		a, b = b, a
	}
	return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID))
}

// Label gives a label as it is stored. Its name has no "=".
func Label(name, value string) string { return name + "=" + value }

// A RunCount is how many runs a job has in a state.
type RunCount struct {
	Job   string `bson:"job"`
	State string `bson:"state"`
	Runs  int    `bson:"runs"`
}

// A Backlog is the runs of a job that are due and not claimed.
type Backlog struct {
	Job  string `bson:"_id"`
	Runs int    `bson:"runs"`
	// Since is when the first of them became due.
	Since time.Time `bson:"since"`
}

// ScheduledRuns finds the runs of schedules. It gives them in outline, which is without their input,
// output, steps, history, inbox and progress, and with a PassedOverError if it left some out.
type ScheduledRuns interface {
	// Outlines returns those of the runs that exist.
	Outlines(ctx context.Context, ids []string) ([]*Run, error)
	// SlotHolders returns the run that holds the slot, for each of the schedules that has one.
	SlotHolders(ctx context.Context, schedules []string) ([]*Run, error)
	// UnfinishedRuns returns all of the schedules' runs that have not ended. It costs more than SlotHolders.
	UnfinishedRuns(ctx context.Context, schedules []string) ([]*Run, error)
}

// Listing finds runs for people and programs to look at, in outline.
type Listing interface {
	ScheduledRuns
	// ListRuns returns a page of runs.
	ListRuns(ctx context.Context, q RunQuery) ([]*Run, error)
	// LastRuns returns up to n runs for each of the schedules that exists, newest first within each.
	LastRuns(ctx context.Context, schedules []string, n int) ([]*Run, error)
	// CountRuns counts the runs on all of the query's pages, in order of job and state.
	CountRuns(ctx context.Context, q RunQuery) ([]RunCount, error)
	// Backlogs returns those of the jobs that have runs due by a time, in order of job.
	Backlogs(ctx context.Context, by time.Time) ([]Backlog, error)
}
