package attempt

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/runner/internal/lifecycle"
	"github.com/tenure/tenure/runner/internal/store"
)

// settle stores what follows from the event. It returns the run as it is then, and the history's new
// entry if there is one.
func (a *Attempt) settle(e lifecycle.Event) (*store.Run, *store.Attempt) {
	err := a.env.Runs.TTL.Persist(a.Lease.Writes(), func(ctx context.Context) (err error) {
		e.Moment, err = a.env.Runs.Moment(ctx)
		return err
	})
	var run store.Run
	var move store.Move
	a.Journal.View(func(current *store.Run) {
		// A copy, because a goroutine that was left behind may still change the journal's.
		run = *current
		run.Steps, run.Inbox = maps.Clone(run.Steps), slices.Clone(run.Inbox)
	})
	if err == nil {
		move, err = lifecycle.Next(&run, e)
	}
	if err != nil {
		a.env.Log.Error("cannot settle an attempt; leaving it to lapse", "job", run.Job, "run", run.ID, "error", err)
		return nil, nil
	}
	// The pause comes first, so that no tick slips in between. Without a lease it is left to whoever
	// takes the run over, because the failure may be old news.
	if move.To.State == store.Failed && run.Origin != nil && run.Origin.PauseOnFailure {
		if a.Lease.Left() <= 0 || !a.Lease.Do(func(ctx context.Context) error { return a.env.PauseAfter(ctx, &run) }) {
			return nil, nil
		}
	}
	if move.Format > run.Format && !move.To.Ended() && !a.markRelay(run.UnreportedIDs()) {
		return nil, nil
	}
	if !a.commit(&move) {
		if err := a.Lease.Refusal(); err != nil {
			a.env.Log.Error("cannot write a run; leaving it to lapse", "job", run.Job, "run", run.ID, "error", err)
		} else {
			a.env.Log.Warn("another node has taken the run over", "job", run.Job, "run", run.ID, "attempt", run.AttemptNumber())
		}
		return nil, nil
	}
	move.Apply(&run)
	run.History = nil
	a.logEnd(&run, move.Attempt)
	if a.env.Runs.Announce(a.Lease.Writes(), &run); run.Ended() {
		a.report(&run)
	}
	return &run, move.Attempt
}

// markRelay comes before a write after which older nodes cannot report these children to the run.
func (a *Attempt) markRelay(ids []string) bool {
	return len(ids) == 0 || a.Lease.Do(func(ctx context.Context) error { return a.env.Runs.Store.MarkRelay(ctx, ids) })
}

func (a *Attempt) report(run *store.Run) {
	if run.Queue == "" {
		return
	}
	runs := a.env.Runs
	if err := runs.TTL.Persist(a.Lease.Writes(), func(ctx context.Context) error { return runs.Report(ctx, run) }); err != nil {
		a.env.Log.Warn("cannot report a run's end; another node will", "run", run.ID, "error", err)
	}
}

// commit makes the move, and reports false if it was refused. A message that came after the job
// last looked is not slept on: the run is then due at once.
func (a *Attempt) commit(move *store.Move) bool {
	runs, hold := a.env.Runs, a.Lease.Hold
	for giveUp := time.Now().Add(runs.TTL.Duration()); ; {
		var run *store.Run
		moved := a.Lease.Write(func(ctx context.Context) (moved bool, err error) {
			if moved, err = runs.Store.Move(ctx, *move); err != nil || moved {
				return moved, err
			}
			run, err = runs.Store.GetOutcome(ctx, hold.ID)
			if err == nil && a.Lease.Superseded(run.Claim, run.Claims) { // Only the history can tell.
				run, err = runs.Store.Get(ctx, hold.ID)
			}
			return false, err
		})
		switch {
		case moved || run == nil:
			return moved
		case a.Lease.Superseded(run.Claim, run.Claims):
			return recorded(run, move.Attempt)
		case run.Claims == hold.Claims && run.State != store.Running:
			return true
		case move.Version != nil && run.Version > *move.Version:
			move.Version = &run.Version
			if run.Cancel || move.To.State == store.Waiting {
				move.To.Due, move.Version = runs.Clock.Now(), nil
			}
		case run.Claims < hold.Claims:
			// The read is stale, or else the run was deleted and started again, or restored.
			if time.Now().After(giveUp) || !driver.Sleep(a.Lease.Writes(), runs.TTL.Duration()/30) {
				return false
			}
		}
	}
}

// recorded tells a move that was applied, and followed by another claim, from one that was refused.
func recorded(run *store.Run, entry *store.Attempt) bool {
	return entry == nil || slices.ContainsFunc(run.History, func(old store.Attempt) bool {
		return old.StartedAt.Equal(entry.StartedAt) && old.EndedAt.Equal(entry.EndedAt) && old.Outcome == entry.Outcome
	})
}

// logLevel keeps runs on demand, of which there may be thousands a second, out of the usual log.
func logLevel(run *store.Run) slog.Level {
	if run.Origin != nil {
		return slog.LevelInfo
	}
	return slog.LevelDebug
}

func (a *Attempt) logStart() {
	ctx, level := a.Lease.Writes(), logLevel(a.run)
	if !a.env.Log.Enabled(ctx, level) {
		return
	}
	attrs := []slog.Attr{slog.String("job", a.run.Job), slog.String("run", a.run.ID), slog.Int("attempt", a.run.AttemptNumber())}
	if a.Lease.Token != 0 {
		attrs = append(attrs, slog.Int64("token", a.Lease.Token))
	}
	a.env.Log.LogAttrs(ctx, level, "attempt started", attrs...)
}

func (a *Attempt) logEnd(run *store.Run, entry *store.Attempt) {
	ctx, level := a.Lease.Writes(), logLevel(run)
	switch {
	case entry == nil:
		return
	case run.State == store.Failed:
		level = slog.LevelError
	case entry.Failure != nil:
		level = slog.LevelWarn
	}
	if !a.env.Log.Enabled(ctx, level) {
		return
	}
	attrs := []slog.Attr{
		slog.String("job", run.Job), slog.String("run", run.ID), slog.Int("attempt", entry.Number),
		slog.Duration("took", entry.EndedAt.Sub(entry.StartedAt)),
	}
	if f := entry.Failure; f != nil {
		attrs = append(attrs, slog.String("code", f.Code), slog.String("error", f.Message))
		if run.State == store.Pending && run.Failure == nil {
			attrs = append(attrs, slog.Time("retry", run.Due))
		}
	}
	a.env.Log.LogAttrs(ctx, level, "attempt "+entry.Outcome, attrs...)
}
