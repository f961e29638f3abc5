package store

import (
	"context"
	"time"
)

// A RunQuery selects runs, newest first. Zero fields select everything.
type RunQuery struct {
	Job, Schedule string
	States        []string
	Since, Until  time.Time
	// The page begins after the run with this creation time and id.
	AfterTime time.Time
	AfterID   string
	Limit     int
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

// Listing finds runs by anything but their being due, in outline.
type Listing interface {
	ScheduledRuns
	// ListRuns returns a page of runs.
	ListRuns(ctx context.Context, q RunQuery) ([]*Run, error)
	// LastRuns returns up to n runs for each of the schedules that exists, newest first within each.
	LastRuns(ctx context.Context, schedules []string, n int) ([]*Run, error)
}
