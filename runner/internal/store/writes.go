package store

import (
	"context"
	"maps"
	"slices"
	"time"
)

// Runs reads and writes single runs. The writes report whether their condition held.
type Runs interface {
	Workflows
	Insert(ctx context.Context, runs []*Run) ([]Inserted, error)
	Get(ctx context.Context, id string) (*Run, error)
	// GetOutcome leaves out the input, the memos, the messages, the progress and the history.
	GetOutcome(ctx context.Context, id string) (*Run, error)
	// GetRest leaves out what the reader has, and the history and the signals' keys.
	GetRest(ctx context.Context, id string, known Known) (*Run, error)
	SaveStep(ctx context.Context, h Hold, w StepWrite) (bool, error)
	SaveProgress(ctx context.Context, h Hold, p Progress) (bool, error)
	// Move of a running run, or with Reported, can report false although it was applied. Read the run to know.
	Move(ctx context.Context, m Move) (bool, error)
	// Post of a report that is refused can report true, if a concurrent one to the run is taken.
	Post(ctx context.Context, id string, m Message) (bool, error)
	// MarkRelay sets Relay on those of the runs that exist.
	MarkRelay(ctx context.Context, ids []string) error
}

// Inserted is what became of a run given to Insert. The zero value means that it was stored.
type Inserted struct {
	// Existing is the run that had the id already.
	Existing *Run
	// Blocked says that another run has the schedule's slot.
	Blocked bool
}

// A Hold is the condition on which a run is written: no claim and no change of state has intervened.
type Hold struct {
	ID     string
	Claim  string
	Claims int
	State  string
}

// A StepWrite stores a step's memo. It may be repeated, and an unfinished memo never replaces a
// finished one, however late it lands, unless Reopen is set.
type StepWrite struct {
	Key    string
	Step   Step
	Reopen bool
	// Format, if set, becomes the run's.
	Format int
	// Version, if set, must be the run's.
	Version *int64
	// Consume is the id of a signal that leaves the inbox in the same write. The whole inbox is logged
	// when it shrinks, so the signal leaves a gap, and only Compact closes the gaps.
	Consume string
	Compact bool
	// With has more memos to store, and Forget the keys of memos to delete. A write whose Step has a
	// Round is refused once a later round has landed.
	With   map[string]Step
	Forget []string
}

// Apply does to the memos of a copy of the run what a store does to the run's.
func (w StepWrite) Apply(run *Run) {
	run.SetStep(w.Key, w.Step)
	maps.Copy(run.Steps, w.With)
	for _, key := range w.Forget {
		delete(run.Steps, key)
	}
}

// A Move replaces a run's status.
type Move struct {
	From Hold
	// Version, if set, must be the run's.
	Version *int64
	To      Status
	// Format, if set, becomes the run's.
	Format int
	// Attempt, if set, joins the history.
	Attempt *Attempt
	// Forget has the keys of memos to delete.
	Forget []string
	// Reopen withdraws a request to cancel, and ends the last claim.
	Reopen bool
	// Reported takes the mark Relay off.
	Reported bool
	// Withdraw has the ids of signals that leave the inbox, and of their keys.
	Withdraw []string
	// Next, if set, begins a generation. The inbox and a request to cancel stay.
	Next *Continuation
}

// Apply does to a copy of the run what a store does to the run.
func (m Move) Apply(run *Run) {
	run.Status, run.Relay = m.To, run.Relay && !m.Reported
	if m.Format != 0 {
		run.Format = m.Format
	}
	if m.Attempt != nil {
		run.History = append(run.History[max(len(run.History)+1-MaxHistory, 0):], *m.Attempt)
	}
	for _, key := range m.Forget {
		delete(run.Steps, key)
	}
	if m.Reopen {
		run.Cancel = false
		run.Claims++
	}
	if withdrawn := func(id string) bool { return slices.Contains(m.Withdraw, id) }; len(m.Withdraw) > 0 {
		run.Inbox = slices.DeleteFunc(run.Inbox, func(s Signal) bool { return withdrawn(s.ID) })
		run.SignalKeys = slices.DeleteFunc(run.SignalKeys, withdrawn)
	}
	if next := m.Next; next != nil {
		run.Generation, run.Input, run.FirstInput = next.Generation, next.Input, next.FirstInput
		run.Steps, run.Progress, run.SignalKeys = maps.Clone(next.Steps), nil, run.LatestSignalKeys()
	}
}

// A Message reaches an unfinished run from outside, and wakes it if it is parked. It is a request
// to cancel, a signal, a child's report or a lock's grant. It never changes the run's format.
type Message struct {
	At     time.Time
	Cancel bool

	Signal    *Signal
	SignalKey string
	// Start is set for a signal that comes with a start. The run must be of this job, and the write
	// joins a transaction that its context carries.
	Start string

	Report *Report
	Grant  *Grant
}

// A Report is a child's outcome. A run takes it only if it is the one that started the child, still
// has the memo of that, has not retried the child since, and has no result yet.
type Report struct {
	Child  *Run
	Result Step
}

// The room for messages. Signals and results each have their own, so that neither crowds the other
// out. With the runner's caps on history, they keep a run below MongoDB's 16 MiB.
const (
	// A run takes no signal once it has this size, or this many unread.
	MaxPostedBytes = 6 << 20
	MaxInbox       = 1000
	// MaxStepBytes bounds the memos. Past it, a run takes a result only without its value.
	MaxStepBytes = 4 << 20
)
