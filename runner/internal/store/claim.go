package store

import "time"

// A Candidate is a run that is due, or soon will be.
type Candidate struct {
	ID  string    `bson:"_id"`
	Job string    `bson:"job"`
	Due time.Time `bson:"due"`
}

// A Claim takes runs under a lease. It may be repeated.
type Claim struct {
	IDs    []string
	Queues []Queue
	// Lease names the claim. Its ClaimedAt is the time by which the runs must be due.
	Lease Lease
	Until time.Time
}

// Standing is how a run's lease stands with a majority of the replica set.
type Standing struct {
	ID      string    `bson:"_id"`
	Claim   string    `bson:"claim"`
	Claims  int       `bson:"claims"`
	Queue   Queue     `bson:"queue"`
	Due     time.Time `bson:"due"`
	Version int64     `bson:"version"`
}
