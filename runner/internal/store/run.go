// Package store defines the runner's documents, and what a store does with them. It decides nothing.
// Package mongostore has the queries, memstore does the same in memory, and storetest holds both to
// one behaviour.
package store

import (
	"strings"
	"time"
)

// The formats. Each only adds to the one before, and a document carries the oldest that reads all of
// it correctly. So older programs go on working with whatever uses nothing new. A field that they
// can ignore without harm is called advisory, and needs no new format.
const (
	Format1 = 1
	Format2 = 2
	// Format is the newest that this code reads.
	Format = Format2
)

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
	// Relay marks a child whose parent a node of format 1 cannot write. Such a node retires the child
	// all the same, but leaves this mark, by which a newer one finds the result. It is advisory.
	Relay bool `bson:"relay,omitempty"`
	// Priority and Key decide the run's place among those that are due.
	Priority int    `bson:"priority,omitempty"`
	Key      string `bson:"key,omitempty"`
	Turn     *Turn  `bson:"turn,omitempty"`
	// Labels are sorted, and each is as Label gives it. Unique is the key of a run that holds its
	// group's slot. These and Debounce are advisory.
	Labels   []string  `bson:"labels,omitempty"`
	Unique   string    `bson:"unique,omitempty"`
	Debounce *Debounce `bson:"debounce,omitempty"`

	Status `bson:",inline"`
	Lease  `bson:",inline"`

	Workflow `bson:",inline"`

	// Version counts the messages posted, so that a write can depend on having seen them all.
	Version    int64    `bson:"version"`
	Cancel     bool     `bson:"cancel,omitempty"`
	Inbox      []Signal `bson:"inbox,omitempty"`
	SignalKeys []string `bson:"signalKeys,omitempty"`

	Steps    map[string]Step `bson:"steps,omitempty"`
	Progress *Progress       `bson:"progress,omitempty"`
	History  []Attempt       `bson:"history,omitempty"`

	// Whole is never stored. It is set by a read that left out what the reader had.
	Whole *Counts `bson:"whole,omitempty"`
}

// NewRun makes a run that is due now, on any node.
func NewRun(id, job, input string, now time.Time) *Run {
	return &Run{
		ID: id, Format: Format1, Group: GroupOf(id), Job: job, Input: input, CreatedAt: now,
		Status: Status{State: Pending, Queue: AnyNode, Due: now},
	}
}

// GroupOf gives a run's shard key. All runs of a schedule share it, so that the index that forbids
// overlap stays unique in a sharded collection; and it follows from the id, so that ids do too.
func GroupOf(id string) string {
	if at := strings.LastIndexByte(id, '@'); at >= 0 {
		return id[:at]
	}
	return id
}

// OldestFormat is the oldest format that reads all of the run correctly.
func (r *Run) OldestFormat() int {
	format := r.workflowFormat()
	if r.State == Succeeded { // Its memos are never replayed again.
		return format
	}
	if r.Turn != nil || r.Rewind != nil {
		return Format2
	}
	for _, memo := range r.Steps {
		format = max(format, r.FormatOf(memo))
	}
	return format
}

// ReadyQueue is where the run waits when it is due.
func (r *Run) ReadyQueue() Queue {
	switch leaderOnly := r.Origin != nil && r.Origin.LeaderOnly; {
	case leaderOnly && r.Turn != nil:
		return LeaderTurn
	case leaderOnly:
		return Leader
	case r.Turn != nil:
		return AnyTurn
	}
	return AnyNode
}

// Hold gives the condition that the run is still as last claimed.
func (r *Run) Hold() Hold { return Hold{ID: r.ID, Claim: r.Claim, Claims: r.Claims, State: r.State} }

// AttemptNumber counts from 1, and stands still while a run parks, moves or compensates.
func (r *Run) AttemptNumber() int {
	if r.Failure != nil {
		return max(r.Failures, 1)
	}
	return r.Failures + 1
}

// FirstStart is when the first attempt began, also while that one is under way.
func (r *Run) FirstStart() time.Time {
	if r.StartedAt.IsZero() {
		return r.ClaimedAt
	}
	return r.StartedAt
}

// Status is the part of a run that a Move replaces.
type Status struct {
	State string    `bson:"state"`
	Queue Queue     `bson:"queue,omitempty"`
	Due   time.Time `bson:"due,omitempty"`
	// Slot is set on the one unfinished run of a unique key, or of a schedule that forbids overlap.
	Slot bool `bson:"slot,omitempty"`
	// Failures counts the attempts that failed, and Streak says which of them count against the policy.
	Failures int     `bson:"failures,omitempty"`
	Streak   *Streak `bson:"streak,omitempty"`
	// Retries counts the times that the run was retried after it had ended.
	Retries int `bson:"retries,omitempty"`
	// ParentRetries is the parent's Retries when it last started this run.
	ParentRetries int       `bson:"parentRetries,omitempty"`
	StartedAt     time.Time `bson:"startedAt,omitempty"`
	// Rewind needs format 2.
	Rewind *Rewind `bson:"rewind,omitempty"`
	// OnEnd is the job to start when the run has ended. It needs format 2.
	OnEnd string `bson:"onEnd,omitempty"`
	// Logged counts the records that the job had logged when it last parked. It is advisory.
	Logged int `bson:"logged,omitempty"`
	// Failure is the final failure. On an unfinished run it means that compensation has begun.
	Failure   *Failure  `bson:"failure,omitempty"`
	Handled   *Handled  `bson:"handled,omitempty"`
	Output    string    `bson:"output,omitempty"`
	EndedAt   time.Time `bson:"endedAt,omitempty"`
	ExpiresAt time.Time `bson:"expiresAt,omitempty"`
}

// Ended reports whether the run has its final outcome.
func (s Status) Ended() bool { return !s.EndedAt.IsZero() }

// A Rewind says that a run which may have children has been retried from a step. A child from before
// that is replaced if the job now starts it with another input.
type Rewind struct {
	// Count says how many such retries there have been, and Retries is the run's after the last.
	Count   int `bson:"count"`
	Retries int `bson:"retries"`
	// Kept has the keys of the children and maps that are retried, but began before the step.
	Kept []string `bson:"kept,omitempty"`
}

// A Streak is the failures since a run last stored a step. It is advisory, and holds only while
// the run's Retries are the same, because format 1 leaves it in place.
type Streak struct {
	Retries int `bson:"retries"`
	// Before counts the failures that came earlier, and Steps the steps that had succeeded.
	Before int `bson:"before"`
	Steps  int `bson:"steps"`
}

// Handled names the failed memos that the job had gone on from when it failed for good. It is
// advisory in the same way as a Streak.
type Handled struct {
	Retries int      `bson:"retries"`
	Keys    []string `bson:"keys,omitempty"`
}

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
	// CreatedAt tells the parent from a later run with the same id. It is advisory.
	CreatedAt time.Time `bson:"createdAt,omitempty"`
}

// ParentBorn gives the span in which the run's parent was created. Without a stored time, it allows
// for clocks that differ: a later run with the id comes at least a retention time after.
func (r *Run) ParentBorn() (from, through time.Time) {
	if at := r.Parent.CreatedAt; !at.IsZero() {
		return at, at
	}
	return time.Time{}, r.CreatedAt.Add(30 * time.Second)
}

// ChildOf reports whether parent started the run, and not an earlier run with parent's id.
func (r *Run) ChildOf(parent *Run) bool {
	if r.Parent == nil || r.Parent.ID != parent.ID {
		return false
	}
	from, through := r.ParentBorn()
	return !parent.CreatedAt.Before(from) && !parent.CreatedAt.After(through)
}

// A Failure is a stored error.
type Failure struct {
	Code    string `bson:"code"`
	Message string `bson:"message"`
	Step    string `bson:"step,omitempty"`
	Stack   string `bson:"stack,omitempty"`
}

// Size is the length of the failure's texts. Nil has none.
func (f *Failure) Size() int {
	if f == nil {
		return 0
	}
	return len(f.Code) + len(f.Message) + len(f.Step) + len(f.Stack)
}

// A Signal is a value in a run's inbox. One without an id has been taken, and only keeps its place.
type Signal struct {
	ID    string    `bson:"id"`
	Name  string    `bson:"name"`
	Value string    `bson:"value"`
	At    time.Time `bson:"at"`
	// Version is the run's once it had this message. It is advisory, and set by the store.
	Version int64 `bson:"version,omitempty"`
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
