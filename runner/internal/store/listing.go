package store

import "time"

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
