package lifecycle

import (
	"cmp"
	"fmt"
	"maps"
	"time"

	"github.com/tenure/tenure/internal/times"
	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/payload"
	"github.com/tenure/tenure/runner/internal/store"
)

// A transition builds the move for one event.
type transition struct {
	run *store.Run
	Event
	Move store.Move
}

func (t *transition) hold(state string) {
	t.Move.To.State, t.Move.To.Queue, t.Move.To.Due = state, store.Held, t.Latest.Add(t.TTL)
}

// queue makes the run wait, though not past its timeout. It must not sleep on a message that has
// come meanwhile.
func (t *transition) queue(state string, due time.Time) {
	if deadline, limited := t.Policy.Deadline(t.run); limited && t.run.Failure == nil && due.After(t.Now) {
		due = times.Earliest(due, deadline)
	}
	t.Move.To.State, t.Move.To.Queue, t.Move.To.Due = state, t.run.ReadyQueue(), store.Ceil(due)
	if due.After(t.Now) {
		t.Move.Version = new(t.run.Version)
	}
	switch turn := t.run.Turn; {
	case turn == nil:
	case due.After(t.Now) || t.Kind == Retried || t.Kind == Continued: // It gets a new place when it wakes.
		t.Move.To.Queue = store.Later
	default: // It keeps its place, and is due by every node's clock.
		t.Move.To.Due = times.Earliest(t.Move.To.Due, turn.At)
	}
}

// record adds the attempt to the history.
func (t *transition) record(outcome string, f *store.Failure) {
	run := t.run
	t.Move.To.StartedAt = run.FirstStart()
	t.Move.Attempt = &store.Attempt{
		Number: run.AttemptNumber(), Node: run.Node, Token: t.Token, StartedAt: run.ClaimedAt, EndedAt: t.Now,
		Outcome: outcome, Failure: f,
	}
	if run.Progress != nil && run.Progress.Claims == run.Claims {
		t.Move.Attempt.Progress = run.Progress.Value
	}
}

func (t *transition) park() {
	t.record(OutcomeParked, nil)
	t.Move.To.Logged, t.Move.Forget = max(t.Logged, t.run.Logged), t.Forget
	if t.queue(store.Waiting, t.Wake); t.Move.Version != nil {
		t.Move.Version = new(t.Seen)
	}
}

func (t *transition) succeed() {
	t.record(OutcomeSucceeded, nil)
	t.Move.To.Output = t.Output
	t.end(store.Succeeded)
}

func (t *transition) failAttempt() {
	run, to, stored := t.run, &t.Move.To, t.Err.Stored()
	if t.Err.Class == failure.Interruption && !t.Policy.NoResume {
		t.record(OutcomeInterrupted, stored)
		t.queue(store.Pending, t.Now)
		return
	}
	if t.Err.Snoozes() && !run.Cancel {
		t.record(OutcomeSnoozed, stored)
		t.Move.Forget = t.Forget
		t.queue(store.Pending, t.Latest.Add(t.Err.Delay.After))
		return
	}
	outcome := OutcomeFailed
	if run.Cancel && stored.Code == failure.CodeCancelled {
		outcome = OutcomeCancelled
	}
	t.record(outcome, stored)
	to.Failures, to.Streak, t.Move.Forget = run.Failures+1, streak(run), t.Forget
	spent := to.Failures
	if to.Streak != nil {
		spent -= to.Streak.Before
	}
	switch delay, again := t.Policy.Backoff.After(spent, t.Random); {
	case !again || t.Err.Class == failure.Final:
		if t.Handled != nil {
			to.Handled = &store.Handled{Retries: run.Retries, Keys: t.Handled}
		}
		t.failRun(stored, run.Cancel)
	case run.Cancel:
		t.failRun(failure.ErrCancelled.Stored(), true)
	default:
		t.queue(store.Pending, t.Latest.Add(cmp.Or(t.Err.Delay.After, delay)))
	}
}

// streak begins anew if the run has stored a step since it last failed.
func streak(run *store.Run) *store.Streak {
	var steps int
	for _, memo := range run.Steps {
		if memo.Ended() && memo.Failure == nil && memo.Kind != store.KindResult {
			steps++
		}
	}
	last := run.Streak
	switch {
	case last != nil && last.Retries == run.Retries && steps <= last.Steps:
		return last
	case steps == 0:
		return nil
	}
	return &store.Streak{Retries: run.Retries, Before: run.Failures, Steps: steps}
}

// NeedsUnwinding reports whether a run that fails has children to cancel or compensations to run.
func NeedsUnwinding(run *store.Run) bool {
	return run.Failure != nil || len(run.StepsOfKind(store.KindCompensation)) > 0 || len(run.Unreported(store.KindChild)) > 0
}

func (t *transition) failRun(f *store.Failure, cancelled bool) {
	if t.Move.To.Failure = f; NeedsUnwinding(t.run) {
		t.queue(store.Pending, t.Now)
	} else {
		t.endFailed(cancelled)
	}
}

// finishUnwinding records nothing for a run that only had children to cancel. It was not
// compensated, and can be retried.
func (t *transition) finishUnwinding() {
	if len(t.run.StepsOfKind(store.KindUndo)) > 0 {
		t.record(OutcomeCompensated, nil)
	}
	t.endFailed(t.run.Cancel)
}

func (t *transition) failUnwinding() {
	f, first := t.Err.Stored(), t.run.Failure
	if t.Err.Class != failure.Final {
		t.record(OutcomeInterrupted, f)
		t.queue(store.Pending, t.Now)
		return
	}
	f.Code, f.Step = failure.CodeCompensationFailed, first.Step
	f.Message = failure.Clip(fmt.Sprintf("%s; the run had failed with %s: %s", f.Message, first.Code, first.Message), 2*failure.MaxMessage)
	t.record(OutcomeFailed, f)
	t.Move.To.Failure = f
	t.end(store.Failed)
}

// cancel needs no node, and so works even if none has the job.
func (t *transition) cancel() error {
	if NeedsUnwinding(t.run) {
		return ErrMustAsk
	}
	t.failRun(failure.ErrCancelled.Stored(), true)
	return nil
}

func (t *transition) endFailed(cancelled bool) {
	if cancelled && t.Move.To.Failure.Code == failure.CodeCancelled {
		t.end(store.Cancelled)
	} else {
		t.end(store.Failed)
	}
}

// end gives a run its final state. It stays under a lease until its parent has been told, its locks
// are free and its hook has been started.
func (t *transition) end(state string) {
	t.Move.To.State, t.Move.To.Slot, t.Move.To.EndedAt = state, false, t.Now
	if t.run.Parent != nil || t.Move.To.OnEnd != "" || len(t.run.OpenLocks()) > 0 {
		t.hold(state)
	} else {
		t.retire()
	}
}

func (t *transition) report() {
	if t.Move.Reported = true; t.run.Queue != "" {
		t.retire()
	}
}

// retire takes an ended run out of the queues, and leaves it to the TTL index.
func (t *transition) retire() {
	to := &t.Move.To
	to.Queue, to.Due, to.ExpiresAt = "", time.Time{}, t.Latest.Add(t.Retention)
	if t.run.Origin != nil {
		to.ExpiresAt = times.Latest(to.ExpiresAt, t.run.Origin.KeepUntil)
	}
}

// reformat hands the run back to older programs once it holds nothing that they would misread.
func (t *transition) reformat() {
	to := t.Move.To
	if t.run.Format == store.Format1 && !t.Move.Reopen && t.Move.Next == nil && to.OnEnd == "" && !payload.Encoded(to.Output) {
		return
	}
	after := *t.run
	if next := t.Move.Next; next != nil {
		after.Generation = next.Generation
	}
	if after.Status = to; len(t.Move.Forget) > 0 {
		after.Steps = maps.Clone(after.Steps)
		for _, key := range t.Move.Forget {
			delete(after.Steps, key)
		}
	}
	if format := after.OldestFormat(); format != t.run.Format {
		t.Move.Format = format
	}
}
