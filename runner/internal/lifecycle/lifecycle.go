// Package lifecycle decides every change of a run's state. It has no clock and does no I/O.
//
//	          Claimed              Returned, or Failed for good
//	Queued ────────────▶ Executing ────────────────────────────▶ Reporting ──Reported──▶ Ended
//	 ▲ ▲ │ ◀──────────── │         with nothing to unwind          ▲  (if it has duties)   │
//	 │ │ │  Parked,      │                                         │                       │
//	 │ │ │  Released,    └─ Failed for good, with children or      │                       │
//	 │ │ │  Continued,      compensations: Queued, then Unwinding ─┤                       │
//	 │ │ │  Failed                                                 │                       │
//	 │ │ └──────────────── Cancelled, with nothing to unwind ──────┘                       │
//	 │ └── Unwinding parks and is released as Executing is                                 │
//	 └──────────────────────────────────── Retried ────────────────────────────────────────┘
package lifecycle

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/store"
)

// A Phase is what a run's stored status amounts to.
type Phase string

// The phases.
const (
	Queued    Phase = "queued"    // pending or waiting
	Executing Phase = "executing" // claimed, to call its job
	Unwinding Phase = "unwinding" // claimed, to cancel its children and run its compensations
	Reporting Phase = "reporting" // ended, and held until its parent knows, its locks are free and its hook has begun
	Ended     Phase = "ended"
)

// PhaseOf gives a run's phase.
func PhaseOf(run *store.Run) Phase {
	switch {
	case run.Ended() && run.Queue != "":
		return Reporting
	case run.Ended():
		return Ended
	case run.State != store.Running:
		return Queued
	case run.Failure != nil:
		return Unwinding
	}
	return Executing
}

// A Kind is a kind of event.
type Kind string

// The kinds of event. The first six are an attempt's, and the others come from outside.
const (
	Claimed   Kind = "claimed"
	Released  Kind = "released" // given back without the job having been called
	Parked    Kind = "parked"
	Continued Kind = "continued"
	Returned  Kind = "returned"
	Failed    Kind = "failed"
	Cancelled Kind = "cancelled"
	Retried   Kind = "retried"
	Reported  Kind = "reported"
)

// An Event is something that happens to a run, with the circumstances.
type Event struct {
	Kind Kind
	Moment
	Policy Policy

	Output string    // Returned; Continued: the next input
	Wake   time.Time // Parked: until when
	Seen   int64     // Parked: the version of the last message that the job saw
	Logged int       // Parked: the records that the job has logged

	Err *failure.Error // Failed
	// Handled has the keys of the failures that the job went on from, and is nil if that is not known.
	// Forget has those of memos that were given up only because of Err, or that Parked is to drop.
	Handled, Forget []string

	ParentRetries int    // Retried
	FromStep      string // Retried: the first step to execute again, if not the one that failed
	Token         int64  // of the attempt, for the history
}

// A Moment is all that a decision takes from the world.
type Moment struct {
	// Now is not ahead of the database's clock, and Latest is not behind it.
	Now, Latest    time.Time
	TTL, Retention time.Duration
	// Random is in [0, 1).
	Random float64
}

// The outcomes in a run's history.
const (
	OutcomeSucceeded   = "succeeded"
	OutcomeFailed      = "failed"
	OutcomeCancelled   = "cancelled"
	OutcomeParked      = "parked"
	OutcomeSnoozed     = "snoozed"
	OutcomeContinued   = "continued"
	OutcomeInterrupted = "interrupted"
	OutcomeCompensated = "compensated"
)

var (
	// ErrEnded means that the event is too late.
	ErrEnded = errors.New("the run has ended")
	// ErrMustAsk means that a run cannot be cancelled from outside. A node must stop or unwind it.
	ErrMustAsk = errors.New("the run has something to stop or to undo")
	// ErrMustReport means that a run cannot be retried before its parent knows how it ended.
	ErrMustReport = errors.New("the run has not reported to its parent")
)

// Next returns the write that the event calls for, or why there is none. It does not change run.
func Next(run *store.Run, e Event) (store.Move, error) {
	t := transition{run: run, Event: e, Move: store.Move{From: run.Hold(), To: run.Status}}
	type when struct {
		Phase
		Kind
	}
	t.Move.To.OnEnd = cmp.Or(e.Policy.OnEnd, run.OnEnd)
	var err error
	switch (when{PhaseOf(run), e.Kind}) {
	case when{Queued, Claimed}:
		t.hold(store.Running)
	case when{Executing, Released}, when{Unwinding, Released}:
		t.queue(store.Pending, e.Now)
	case when{Executing, Parked}, when{Unwinding, Parked}:
		t.park()
	case when{Executing, Returned}:
		t.succeed()
	case when{Executing, Continued}:
		t.nextGeneration()
	case when{Executing, Failed}:
		t.failAttempt()
	case when{Unwinding, Returned}:
		t.finishUnwinding()
	case when{Unwinding, Failed}:
		t.failUnwinding()
	case when{Reporting, Reported}, when{Ended, Reported}:
		t.report()

	case when{Queued, Cancelled}:
		err = t.cancel()
	case when{Executing, Cancelled}, when{Unwinding, Cancelled}:
		err = ErrMustAsk
	case when{Reporting, Cancelled}, when{Ended, Cancelled}:
		err = fmt.Errorf("%w: it %s", ErrEnded, run.State)

	case when{Queued, Retried}, when{Executing, Retried}, when{Unwinding, Retried}, when{Reporting, Retried}, when{Ended, Retried}:
		err = t.retry()
	default:
		err = fmt.Errorf("a run that is %s cannot be %s", PhaseOf(run), e.Kind)
	}
	if err != nil {
		return store.Move{}, err
	}
	t.reformat()
	return t.Move, nil
}
