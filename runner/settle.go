package runner

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/wake"
)

// An ending is how an attempt stopped executing. With no other field set, output is its result.
type ending struct {
	output string
	err    error
	// parked waits until wake, or for a message that is newer than version.
	parked  bool
	wake    time.Time
	version int64
	// unstarted gives the run back without having called the job.
	unstarted bool
}

// follow decides what an ending makes of the run, and how the history describes it.
func (r *Runner) follow(run *store.Run, def *definition, end ending) (store.Status, Outcome, *store.Failure) {
	to := run.Status
	to.State, to.Queue, to.Due = store.Pending, run.ReadyQueue(), r.clock.Now()
	if end.unstarted {
		return to, "", nil
	}
	to.StartedAt = startOf(run)
	unwinding := run.Failure != nil
	wakeAt := func(t time.Time) time.Time {
		if deadline, limited := runDeadline(run, def); limited && !unwinding {
			t = store.Earliest(t, deadline)
		}
		return store.Ceil(t)
	}
	switch {
	case end.parked:
		to.State, to.Due = store.Waiting, wakeAt(end.wake)
		return to, OutcomeParked, nil
	case end.err == nil && unwinding:
		return r.ended(run, to, "", run.Failure), OutcomeCompensated, nil
	case end.err == nil:
		return r.ended(run, to, end.output, nil), OutcomeSucceeded, nil
	}

	failure := toFailure(end.err)
	interrupted := errors.Is(end.err, errShutdown) || errors.Is(end.err, errTermEnded) || errors.Is(end.err, errPermitLost)
	switch {
	case unwinding && isFinal(end.err):
		failure.Code, failure.Step = CodeCompensationFailed, run.Failure.Step
		failure.Message = clip(fmt.Sprintf("%s; the run had failed with %s: %s", failure.Message, run.Failure.Code, run.Failure.Message), 2*maxMessage)
		return r.ended(run, to, "", failure), OutcomeFailed, failure
	case unwinding, interrupted && !def.noResume:
		return to, OutcomeInterrupted, failure
	}

	to.Failures++
	if delay, retry := def.retry.after(to.Failures); retry && !isFinal(end.err) {
		if !run.Cancel {
			to.Due = wakeAt(r.clock.Latest().Add(delay))
		}
		return to, OutcomeFailed, failure
	}
	outcome := OutcomeFailed
	if errors.Is(end.err, errCancelled) {
		outcome = OutcomeCancelled
	}
	if needsUnwinding(run) {
		to.Failure = failure
		return to, outcome, failure
	}
	return r.ended(run, to, "", failure), outcome, failure
}

// ended gives a run its final outcome. A child stays under a lease until its parent has been told.
func (r *Runner) ended(run *store.Run, to store.Status, output string, failure *store.Failure) store.Status {
	to.State, to.Output, to.Failure = store.Succeeded, output, failure
	to.Slot, to.EndedAt = false, r.clock.Now()
	switch {
	case failure != nil && failure.Code == CodeCancelled && run.Cancel:
		to.State = store.Cancelled
	case failure != nil:
		to.State = store.Failed
	}
	if run.Parent != nil {
		to.Queue, to.Due = store.Held, r.clock.Latest().Add(r.config.TTL)
		return to
	}
	return r.retired(run, to)
}

// retired takes an ended run out of the queues, and leaves it to the TTL index.
func (r *Runner) retired(run *store.Run, to store.Status) store.Status {
	to.Queue, to.Due, to.ExpiresAt = "", time.Time{}, r.clock.Latest().Add(r.config.Retention)
	if run.Origin != nil {
		to.ExpiresAt = store.Latest(to.ExpiresAt, run.Origin.KeepUntil)
	}
	return to
}

// settle stores what follows from the ending, and returns the history's entry for it.
func (a *attempt) settle(end ending) store.Attempt {
	r := a.r
	a.mu.Lock()
	run := *a.run
	to, outcome, failure := r.follow(&run, a.def, end)
	valid := a.leaseLeft() > 0
	a.mu.Unlock()

	entry := store.Attempt{
		Number: attemptNumber(&run), Node: run.Node, Token: a.token, StartedAt: run.ClaimedAt, EndedAt: r.clock.Now(),
		Outcome: string(outcome), Failure: failure,
	}
	if run.Progress != nil && run.Progress.Claims == run.Claims {
		entry.Progress = run.Progress.Value
	}
	move := store.Move{From: a.hold, To: to}
	if !end.unstarted {
		move.Attempt = &entry
	}
	if end.parked {
		run.Version = end.version
	}
	if to.Due.After(r.clock.Now()) && !to.Ended() {
		move.Version = new(run.Version)
	}
	// The pause comes first, so that no tick slips in between. Without a lease it is left to whoever
	// takes the run over, because the failure may be old news.
	if to.State == store.Failed && run.Origin != nil && run.Origin.PauseOnFailure {
		if !valid || !a.do(func(ctx context.Context) error { return r.schedules.PauseAfter(ctx, &run) }) {
			return store.Attempt{}
		}
	}
	if !a.commit(&move) {
		r.log.Warn("another node has taken the run over", "job", run.Job, "run", run.ID, "attempt", entry.Number)
		return store.Attempt{}
	}

	run.Status = move.To
	a.logEnd(&run, entry)
	if run.Ended() {
		a.handoff.output = run.Output
		r.announceEnd(a.writes, &run)
	} else {
		r.expect(run.Job, run.Due)
	}
	return entry
}

// commit makes the move, and reports false if it was refused. A message that came after the job
// last looked is not slept on: the run is then due at once.
func (a *attempt) commit(move *store.Move) bool {
	for giveUp := time.Now().Add(a.r.config.TTL); ; {
		var run *store.Run
		moved := a.write(func(ctx context.Context) (moved bool, err error) {
			if moved, err = a.r.runs.Move(ctx, *move); err == nil && !moved {
				run, err = a.r.runs.Get(ctx, a.hold.ID)
			}
			return moved, err
		})
		switch {
		case moved || run == nil:
			return moved
		case a.superseded(run.Claim, run.Claims):
			return recorded(run, move.Attempt)
		case run.Claims == a.hold.Claims && run.State != store.Running:
			return true
		case move.Version != nil && run.Version > *move.Version:
			move.Version = &run.Version
			if run.Cancel || move.To.State == store.Waiting {
				move.To.Due, move.Version = a.r.clock.Now(), nil
			}
		case run.Claims < a.hold.Claims:
			// The read is stale, or else the run was deleted and started again, or restored.
			if time.Now().After(giveUp) || !wake.Pause(a.writes, a.r.config.TTL/30) {
				return false
			}
		}
	}
}

// recorded tells a move that was applied, and followed by another claim, from one that was refused.
func recorded(run *store.Run, entry *store.Attempt) bool {
	for _, old := range run.History {
		if entry != nil && old.StartedAt.Equal(entry.StartedAt) && old.EndedAt.Equal(entry.EndedAt) && old.Outcome == entry.Outcome {
			return true
		}
	}
	return entry == nil
}

// attemptNumber counts from 1, and stands still while a run parks, moves or compensates.
func attemptNumber(run *store.Run) int {
	if run.Failure != nil {
		return max(run.Failures, 1)
	}
	return run.Failures + 1
}

// announceEnd tells whoever waits for a run that has just ended.
func (r *Runner) announceEnd(ctx context.Context, run *store.Run) {
	r.results.wake(run.ID)
	r.telemetry.runEnded(ctx, run)
	if w := r.worker.Load(); w != nil && run.Origin != nil {
		w.hear(store.Event{ID: run.ID, SlotFreed: true})
	}
	if run.Queue != "" {
		if err := r.persist(ctx, func(ctx context.Context) error { return r.reportToParent(ctx, run) }); err != nil {
			r.log.Warn("cannot tell a run's parent; another node will", "run", run.ID, "error", err)
		}
	}
}

// logLevel keeps runs on demand, of which there may be thousands a second, out of the usual log.
func logLevel(run *store.Run) slog.Level {
	if run.Origin != nil {
		return slog.LevelInfo
	}
	return slog.LevelDebug
}

func (a *attempt) logStart() {
	attrs := []slog.Attr{slog.String("job", a.run.Job), slog.String("run", a.run.ID), slog.Int("attempt", attemptNumber(a.run))}
	if a.token != 0 {
		attrs = append(attrs, slog.Int64("token", a.token))
	}
	a.r.log.LogAttrs(a.writes, logLevel(a.run), "attempt started", attrs...)
}

func (a *attempt) logEnd(run *store.Run, entry store.Attempt) {
	if entry.Outcome == "" {
		return
	}
	level := logLevel(run)
	attrs := []slog.Attr{
		slog.String("job", run.Job), slog.String("run", run.ID), slog.Int("attempt", entry.Number),
		slog.Duration("took", entry.EndedAt.Sub(entry.StartedAt)),
	}
	if f := entry.Failure; f != nil {
		level = slog.LevelWarn
		attrs = append(attrs, slog.String("code", f.Code), slog.String("error", f.Message))
		if run.State == store.Pending && run.Failure == nil {
			attrs = append(attrs, slog.Time("retry", run.Due))
		}
	}
	if run.State == store.Failed {
		level = slog.LevelError
	}
	a.r.log.LogAttrs(a.writes, level, "attempt "+entry.Outcome, attrs...)
}
