// Package store holds the runner's documents and every query on them. It decides nothing: what a
// run or a schedule does next is the runner's business.
package store

import (
	"context"
	"strings"
	"time"
)

// Format is the version of the documents that this code reads and writes.
const Format = 1

// The states of a run.
const (
	Pending   = "pending"
	Running   = "running"
	Waiting   = "waiting"
	Succeeded = "succeeded"
	Failed    = "failed"
	Cancelled = "cancelled"
)

// A Queue says who must act on a run when it is due. A run that needs nothing more is in none.
type Queue string

// The queues.
const (
	AnyNode Queue = "any"    // any node that has the job claims it
	Leader  Queue = "leader" // the leader claims it, if it has the job
	Held    Queue = "held"   // a node has claimed it, and it is due when that lease lapses
)

// A Run is one document of the runs collection.
type Run struct {
	ID        string    `bson:"_id"`
	Format    int       `bson:"v"`
	Group     string    `bson:"group"`
	Job       string    `bson:"job"`
	Input     string    `bson:"input"`
	CreatedAt time.Time `bson:"createdAt"`
	Trace     string    `bson:"trace,omitempty"`
	Origin    *Origin   `bson:"origin,omitempty"`
	Parent    *Parent   `bson:"parent,omitempty"`

	Status `bson:",inline"`
	Lease  `bson:",inline"`

	// Version counts the messages posted, so that a write can depend on having seen them all.
	Version    int64    `bson:"version"`
	Cancel     bool     `bson:"cancel,omitempty"`
	Inbox      []Signal `bson:"inbox,omitempty"`
	SignalKeys []string `bson:"signalKeys,omitempty"`

	Steps    map[string]Step `bson:"steps,omitempty"`
	Progress *Progress       `bson:"progress,omitempty"`
	History  []Attempt       `bson:"history,omitempty"`
}

// Status is the part of a run that a Move replaces.
type Status struct {
	State string    `bson:"state"`
	Queue Queue     `bson:"queue,omitempty"`
	Due   time.Time `bson:"due,omitempty"`
	// Slot is set on the one unfinished run of a schedule that forbids overlap.
	Slot bool `bson:"slot,omitempty"`
	// Failures counts the attempts spent.
	Failures int `bson:"failures,omitempty"`
	// Retries counts the times that the run was retried after it had ended.
	Retries int `bson:"retries,omitempty"`
	// ParentRetries is the parent's Retries when it last started this run.
	ParentRetries int       `bson:"parentRetries,omitempty"`
	StartedAt     time.Time `bson:"startedAt,omitempty"`
	// Failure is the final failure. On an unfinished run it means that compensation has begun.
	Failure   *Failure  `bson:"failure,omitempty"`
	Output    string    `bson:"output,omitempty"`
	EndedAt   time.Time `bson:"endedAt,omitempty"`
	ExpiresAt time.Time `bson:"expiresAt,omitempty"`
}

// Ended reports whether the run has its final outcome.
func (s Status) Ended() bool { return !s.EndedAt.IsZero() }

// Lease says who claimed a run last.
type Lease struct {
	Claim     string    `bson:"claim"`
	Claims    int       `bson:"claims"`
	Node      string    `bson:"node,omitempty"`
	Term      int64     `bson:"term,omitempty"`
	ClaimedAt time.Time `bson:"claimedAt,omitempty"`
}

// Origin is what a run keeps of the schedule that started it.
type Origin struct {
	Schedule       string    `bson:"schedule"`
	Tick           time.Time `bson:"tick"`
	LeaderOnly     bool      `bson:"leaderOnly,omitempty"`
	Exclusive      bool      `bson:"exclusive,omitempty"`
	PauseOnFailure bool      `bson:"pauseOnFailure,omitempty"`
	// KeepUntil outlasts the retention for rare ticks, so that a schedule's last runs can be seen.
	KeepUntil time.Time `bson:"keepUntil,omitempty"`
}

// Parent says where a child run reports its outcome.
type Parent struct {
	ID   string `bson:"id"`
	Key  string `bson:"key"`
	Name string `bson:"name"`
}

// A Failure is a stored error.
type Failure struct {
	Code    string `bson:"code"`
	Message string `bson:"message"`
	Step    string `bson:"step,omitempty"`
	Stack   string `bson:"stack,omitempty"`
}

// A Step is the memo of one named thing that a run did.
type Step struct {
	Name      string    `bson:"name"`
	Kind      string    `bson:"kind"`
	Seq       int       `bson:"seq"`
	StartedAt time.Time `bson:"startedAt"`
	EndedAt   time.Time `bson:"endedAt,omitempty"`
	// Due is when a sleep ends, a wait times out, or a failed step is tried again.
	Due      time.Time `bson:"due,omitempty"`
	Attempts int       `bson:"attempts,omitempty"`
	Output   string    `bson:"output,omitempty"`
	Failure  *Failure  `bson:"failure,omitempty"`
	// Job and Input are a compensation's. Child is the id of the run that the step started, and
	// Aborted says that the parent's failure cancelled it.
	Job     string `bson:"job,omitempty"`
	Input   string `bson:"input,omitempty"`
	Child   string `bson:"child,omitempty"`
	Aborted bool   `bson:"aborted,omitempty"`
}

// Ended reports whether the step has its final outcome.
func (s Step) Ended() bool { return !s.EndedAt.IsZero() }

// A Signal is a value in a run's inbox.
type Signal struct {
	ID    string    `bson:"id"`
	Name  string    `bson:"name"`
	Value string    `bson:"value"`
	At    time.Time `bson:"at"`
}

// Progress is a run's last heartbeat.
type Progress struct {
	Value  string `bson:"value"`
	Seq    int64  `bson:"seq"`
	Claims int    `bson:"claims"`
}

// An Attempt is one entry of a run's history.
type Attempt struct {
	Number    int       `bson:"number"`
	Node      string    `bson:"node"`
	Token     int64     `bson:"token,omitempty"`
	StartedAt time.Time `bson:"startedAt"`
	EndedAt   time.Time `bson:"endedAt"`
	Outcome   string    `bson:"outcome"`
	Failure   *Failure  `bson:"failure,omitempty"`
	Progress  string    `bson:"progress,omitempty"`
}

// MaxHistory is how many of its latest attempts a run keeps.
const MaxHistory = 20

// GroupOf gives a run's shard key. All runs of a schedule share it, so that the index that forbids
// overlap stays unique in a sharded collection; and it follows from the id, so that ids do too.
func GroupOf(id string) string {
	if at := strings.LastIndexByte(id, '@'); at >= 0 {
		return id[:at]
	}
	return id
}

// ReadyQueue is where the run waits between attempts.
func (r *Run) ReadyQueue() Queue {
	if r.Origin != nil && r.Origin.LeaderOnly {
		return Leader
	}
	return AnyNode
}

// Hold gives the condition that the run is still as last claimed.
func (r *Run) Hold() Hold { return Hold{ID: r.ID, Claim: r.Claim, Claims: r.Claims, State: r.State} }

// A Hold is the condition on which a run is written: no claim and no change of state has intervened.
type Hold struct {
	ID     string
	Claim  string
	Claims int
	State  string
}

// A StepWrite stores a step's memo. It may be repeated, and an unfinished memo never replaces a
// finished one, however late it lands.
type StepWrite struct {
	Key  string
	Step Step
	// Consume is the id of a signal that leaves the inbox in the same write.
	Consume string
	// Version, if set, must be the run's.
	Version *int64
}

// A Move replaces a run's status.
type Move struct {
	From Hold
	// Version, if set, must be the run's.
	Version *int64
	To      Status
	// Attempt, if set, joins the history.
	Attempt *Attempt
	// Reopen withdraws a request to cancel, and deletes the steps in Forget.
	Reopen bool
	Forget []string
}

// A Message reaches an unfinished run from outside, and wakes it if it is parked. It is a request
// to cancel, a signal, or a child's result.
type Message struct {
	At     time.Time
	Cancel bool

	Signal    *Signal
	SignalKey string

	ResultKey string
	Result    *Step
}

// A run takes no message that carries a value once its document or its inbox is this large. With
// the runner's caps on steps and history, that keeps it below MongoDB's 16 MiB.
const (
	MaxPostedBytes = 6 << 20
	MaxInbox       = 1000
)

// Inserted is what became of a run given to Insert. The zero value means that it was stored.
type Inserted struct {
	// Existing is the run that had the id already.
	Existing *Run
	// Blocked says that another run has the schedule's slot.
	Blocked bool
}

// Runs is what an attempt needs of a store. MongoDB implements it, and so does the test kit.
// The writes report whether their condition held.
type Runs interface {
	Insert(ctx context.Context, runs []*Run) ([]Inserted, error)
	Get(ctx context.Context, id string) (*Run, error)
	SaveStep(ctx context.Context, h Hold, w StepWrite) (bool, error)
	SaveProgress(ctx context.Context, h Hold, p Progress) (bool, error)
	// Move of a running run can report false although it was applied. Read the run to know.
	Move(ctx context.Context, m Move) (bool, error)
	Post(ctx context.Context, id string, m Message) (bool, error)
}
