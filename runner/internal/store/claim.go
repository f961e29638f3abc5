package store

import (
	"context"
	"time"
)

// Queues finds runs that need a node, and keeps the leases on them.
type Queues interface {
	// Candidates lists the runs that a search asks for, earliest first.
	Candidates(ctx context.Context, s Search) ([]Candidate, error)
	// FirstDue gives the earliest due time of each of the jobs that has runs in the queue.
	FirstDue(ctx context.Context, queue Queue, jobs []string) (map[string]time.Time, error)
	// Lapsing lists held runs whose leases end by a time, in no order: those of the search's jobs, and
	// those of any job that are cancelled or only have to report. It ignores the search's queues.
	Lapsing(ctx context.Context, s Search) ([]Candidate, error)
	// Abandoned lists the cancelled or unwinding runs that were due by a time, and whose jobs are not the search's
	// or that have a Turn, for which a limit may keep them waiting.
	Abandoned(ctx context.Context, s Search) ([]Candidate, error)
	// Unrelayed returns the ids of ended runs that have the mark Relay. With scan, it does so even
	// if that is slow.
	Unrelayed(ctx context.Context, limit int, scan bool) ([]string, error)

	// Claim takes those of the runs that are still due, and returns them without history. From the
	// Held queue it takes over a lapsed attempt in order to settle it, and leaves the record of who
	// made that attempt. Runs that cannot be written or read are named by a PassedOverError.
	Claim(ctx context.Context, c Claim) ([]*Run, error)
	// Renew moves the leases forward to until. Only what it reads back confirms a renewal.
	Renew(ctx context.Context, holds []Hold, until time.Time) ([]*Standing, error)
	// Standings reads how those of the runs stand that exist and can be read.
	Standings(ctx context.Context, ids []string) ([]*Standing, error)
	// Tokens takes n fence tokens, all higher than any taken before, and returns the first.
	Tokens(ctx context.Context, n int) (int64, error)
}

// MaxSearchJobs is the most jobs that one search for candidates should name. MongoDB merges up to
// 200 ranges of an index, and sorts the whole backlog if there are more.
const MaxSearchJobs = 64

// A Search asks for runs that are due by a time.
type Search struct {
	Queues []Queue
	Jobs   []string
	By     time.Time
	// Except has ids to leave out.
	Except []string
	Limit  int
}

// A Candidate is a run that is due, or soon will be.
type Candidate struct {
	ID    string    `bson:"_id"`
	Job   string    `bson:"job"`
	Queue Queue     `bson:"queue"`
	Due   time.Time `bson:"due"`
	// Turn is zero for a run without a priority and a key.
	Turn Turn `bson:"turn"`
	// Size is the document's, in bytes.
	Size int `bson:"size"`
}

// Announced begins the name of a claim that the feed is to tell of.
const Announced = "announced-"

// A Claim takes runs under a lease. It may be repeated.
type Claim struct {
	IDs    []string
	Queues []Queue
	// Lease names the claim. Its ClaimedAt is the time by which the runs must be due.
	Lease Lease
	Until time.Time
	// Known has the runs of which only the rest is to be read.
	Known map[string]Known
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
