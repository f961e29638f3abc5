package store

import (
	"context"
	"time"
)

// Pauses keeps the pauses of jobs.
type Pauses interface {
	// PauseJob stores a pause. If the job is paused already, only the note changes.
	PauseJob(ctx context.Context, p Pause) error
	ResumeJob(ctx context.Context, job string) error
	// PausedJobs returns the pauses by job.
	PausedJobs(ctx context.Context) (map[string]Pause, error)
}

// A Pause stops the claiming of a job's runs.
type Pause struct {
	Job   string    `bson:"job"`
	Note  string    `bson:"note,omitempty"`
	Since time.Time `bson:"since"`
}

// A Limit bounds a job's attempts. It is runner.Limit, which documents it.
type Limit struct {
	Max    int           `bson:"max"`
	Per    time.Duration `bson:"per,omitempty"`
	PerKey bool          `bson:"perKey,omitempty"`
	Shared string        `bson:"shared,omitempty"`
}

// Window gives the id of the window in which a rate limit counts a job's runs with a key. No name has
// a tab, so no two limits share an id by accident.
func (l Limit) Window(job, key string) string {
	id := "job\t" + job
	if l.Shared != "" {
		id = "shared\t" + l.Shared
	}
	if id += "\t" + l.Per.String(); l.PerKey {
		id += "\t" + key
	}
	return id
}

// JobLimits is the limits of a job as one node has defined it.
type JobLimits struct {
	Job    string  `bson:"job"`
	Limits []Limit `bson:"limits"`
}
