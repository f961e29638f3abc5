package store

import "time"

// A Schedule is one document of the schedules collection. Every write is a compare-and-swap.
type Schedule struct {
	Name   string `bson:"_id"`
	Format int    `bson:"v"`
	// Rev changes with every write. It is empty on a schedule that is not stored yet.
	Rev string `bson:"rev"`
	// Edit changes with every write but those that fire ticks. The leader listens for it.
	Edit string `bson:"edit"`
	// Leader is the highest term that has written the schedule. No lower one may.
	Leader int64  `bson:"leader"`
	Spec   Spec   `bson:"spec"`
	Firing Firing `bson:"firing"`
	// Due is when the leader must look at the schedule next.
	Due time.Time `bson:"due"`
}

// Spec is what a schedule's author said.
type Spec struct {
	Job            string        `bson:"job"`
	Input          string        `bson:"input"`
	Expr           string        `bson:"expr"`
	Zone           string        `bson:"zone"`
	Overlap        string        `bson:"overlap"`
	CatchUp        string        `bson:"catchUp"`
	Window         time.Duration `bson:"window,omitempty"`
	Jitter         time.Duration `bson:"jitter,omitempty"`
	Start          time.Time     `bson:"start,omitempty"`
	End            time.Time     `bson:"end,omitempty"`
	PauseOnFailure bool          `bson:"pauseOnFailure,omitempty"`
	AnyNode        bool          `bson:"anyNode,omitempty"`
	Stored         bool          `bson:"stored"`
}

// Firing is how far a schedule has come. Every tick up to Cursor, but for those of paused or
// dormant time, is in Pending or in one of the counts.
type Firing struct {
	Cursor  time.Time `bson:"cursor"`
	Pending []Tick    `bson:"pending,omitempty"`
	Fired   int64     `bson:"fired"`
	Skipped int64     `bson:"skipped"`
	Dropped int64     `bson:"dropped"`
	Paused  bool      `bson:"paused,omitempty"`
	Note    string    `bson:"note,omitempty"`
	Dormant bool      `bson:"dormant,omitempty"`
}

// A Tick is recorded, and has no run yet as far as the schedule knows.
type Tick struct {
	At time.Time `bson:"at"`
	// Queued marks a tick of a catch-up or a backfill. It waits its turn whatever the overlap policy.
	Queued bool `bson:"queued,omitempty"`
	// Forced marks a tick that was backfilled during a pause. It runs in spite of that pause.
	Forced bool `bson:"forced,omitempty"`
}
