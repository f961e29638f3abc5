package store

import (
	"cmp"
	"context"
	"time"
)

// The queues of the runs that have a Turn. Only those that are due are in the first two, so that a
// run that sleeps costs the search for a turn nothing. They need format 2.
const (
	AnyTurn    Queue = "any-turn"    // as AnyNode
	LeaderTurn Queue = "leader-turn" // as Leader
	Later      Queue = "later"       // a node that has the job moves it to one of those
)

// UnclaimedQueues returns all but Held.
func UnclaimedQueues() []Queue { return []Queue{AnyNode, Leader, AnyTurn, LeaderTurn, Later} }

// NeedsLeader reports whether only the leader claims from the queue.
func (q Queue) NeedsLeader() bool { return q == Leader || q == LeaderTurn }

// MaxPriority bounds a priority both ways.
const MaxPriority = 1000

// A Turn is the place of a run that has a priority or a key. It repeats them, because an index must
// have their zero values too.
type Turn struct {
	Priority int    `bson:"priority"`
	Key      string `bson:"key"`
	// At is when the run last became due, and Seq orders the starts of one process within a millisecond.
	At  time.Time `bson:"at"`
	Seq int64     `bson:"seq"`
	// Postponed marks a run in Later that is due, and waits for a limit. It keeps At when it wakes.
	Postponed bool `bson:"postponed,omitempty"`
}

// Compare orders the runs of one key and priority.
func (t Turn) Compare(other Turn) int {
	return cmp.Or(t.At.Compare(other.At), cmp.Compare(t.Seq, other.Seq))
}

// SetOrder gives a new run, whose due time is set, its priority and key. Without either it stays in
// the queues of format 1.
func (r *Run) SetOrder(priority int, key string, seq int64) {
	if priority == 0 && key == "" {
		return
	}
	r.Priority, r.Key, r.Format = priority, key, Format2
	r.Turn = &Turn{Priority: priority, Key: key, At: r.Due, Seq: seq}
	if r.Queue = r.ReadyQueue(); r.Due.After(r.CreatedAt) {
		r.Queue = Later
	}
}

// Turns finds the runs that have a Turn. No query reads past what it returns, however many runs a key has.
type Turns interface {
	// Occupied returns those of the queues that have a run, of any job.
	Occupied(ctx context.Context, queues []Queue) ([]Queue, error)
	// Wake moves those of the runs that are in Later and due by a time to their ready queues.
	Wake(ctx context.Context, ids []string, by time.Time) error
	// Levels returns, for each of the jobs, its highest level in the queue that is below a priority.
	Levels(ctx context.Context, queue Queue, jobs []string, below int) ([]Level, error)
	// Unkeyed lists the runs of a priority that have no key, in order. It takes MaxSearchJobs at most.
	Unkeyed(ctx context.Context, s Search, priority int) ([]Candidate, error)
	// Heads returns the first run of each of the search's next Limit keys.
	Heads(ctx context.Context, s KeySearch) (HeadPage, error)
	// Fronts returns the first Limit runs of each of the search's Keys, key by key.
	Fronts(ctx context.Context, s KeySearch) ([]Candidate, error)
	// Holders returns the held runs that have one of the jobs and one of the keys.
	Holders(ctx context.Context, jobs, keys []string) ([]Candidate, error)
	// Postpone moves those of the runs that are in a ready queue to Later. They keep their places.
	Postpone(ctx context.Context, until map[string]time.Time) error
}

// A Level is the runs of one job and priority in one queue.
type Level struct {
	Queue    Queue
	Job      string
	Priority int
}

// A KeySearch asks for those runs of a level that have a key and are due by a time.
type KeySearch struct {
	Level
	// After leaves out the keys up to it, and Keys, if not nil, all others.
	After string
	Keys  []string
	By    time.Time
	// Except has ids to leave out.
	Except []string
	Limit  int
}

// A HeadPage is runs in order of key. Next is the After of the next page, and "" on the last.
type HeadPage struct {
	Runs []Candidate
	Next string
}

// Level gives the one that a run with a Turn is in.
func (c Candidate) Level() Level { return Level{c.Queue, c.Job, c.Turn.Priority} }
