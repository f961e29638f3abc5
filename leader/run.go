package leader

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/mongolock"
)

const (
	// campaignPause keeps a callback that returns at once from spinning.
	campaignPause = 100 * time.Millisecond

	// failurePause follows a campaign that failed.
	failurePause = 500 * time.Millisecond

	// outageGap is longer than a campaign takes to fail, so failures that are
	// further apart belong to different outages.
	outageGap = 2 * time.Minute
)

// An activeTerm is a term with the means to end it.
type activeTerm struct {
	Term
	resign   context.CancelCauseFunc
	released chan struct{} // closed once the lease is released
}

// termKey marks the contexts of a term.
type termKey struct{}

// Run campaigns until ctx ends, and calls lead for each term that it wins.
//
// lead's context ends with ctx or with the term. The term is renewed until lead
// returns, however long that takes, and Run then resigns. What follows depends
// on why lead returned:
//
//   - The term was lost or resigned, or lead returned nil: Run campaigns again,
//     at the back of the queue.
//   - ctx ended, and lead returned nil or its context's error: Run returns nil.
//   - lead failed for any other reason: Run returns its error.
//
// Run rides out MongoDB outages of any length, and logs each once. It gives up
// only on what waiting cannot mend: a closed client, a user without the rights,
// or a document that is not a lock. An Election runs one Run at a time.
func (e *Election) Run(ctx context.Context, lead func(ctx context.Context, term Term) error) error {
	if lead == nil {
		return fmt.Errorf("election %q: %w: the function is nil", e.name, mongolock.ErrInvalid)
	}
	if !e.setRunning(true) {
		return fmt.Errorf("election %q: %w: Run is already running; make an Election for each candidate", e.name, mongolock.ErrInvalid)
	}
	defer e.setRunning(false)

	var lastFailure time.Time
	for ctx.Err() == nil {
		led, err := e.campaign(ctx, lead)
		pause := campaignPause
		switch {
		case led && err != nil:
			return err
		case led:
			lastFailure = time.Time{}
		case ctx.Err() != nil:
			return nil
		case permanent(err):
			return fmt.Errorf("election %q: %w", e.name, err)
		default:
			if time.Since(lastFailure) > outageGap {
				e.logger.WarnContext(ctx, "cannot campaign; retrying until it works", "error", err)
			}
			lastFailure, pause = time.Now(), failurePause
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
	return nil
}

// setRunning reports whether that was a change.
func (e *Election) setRunning(running bool) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	changed := e.running != running
	e.running = running
	return changed
}

func permanent(err error) bool {
	// A failed login is left out: a new connection can meet one while a password is being changed.
	return driver.Hopeless(err) && !driver.LoginFailed(err) || errors.Is(err, mongolock.ErrClosed) || errors.Is(err, mongolock.ErrBadDocument)
}

// campaign waits for one term and serves it. If it led, the error is lead's failure.
func (e *Election) campaign(ctx context.Context, lead func(context.Context, Term) error) (led bool, err error) {
	active := &activeTerm{released: make(chan struct{})}
	defer close(active.released)
	defer e.setActive(nil)

	var failure error
	err = e.locks.WithLock(context.WithValue(ctx, termKey{}, active), e.name, func(ctx context.Context, lease *mongolock.Lease) error {
		led, active.lease = true, lease
		failure = e.serve(ctx, active, lead)
		return nil
	}, e.claim...)
	if led {
		return true, failure
	}
	return false, err
}

// serve calls lead, and returns its error if that is a failure of its own.
func (e *Election) serve(ctx context.Context, active *activeTerm, lead func(context.Context, Term) error) error {
	termCtx, endTerm := context.WithCancelCause(active.lease.Context())
	ctx, stop := context.WithCancelCause(ctx)
	active.ctx = termCtx
	active.resign = func(cause error) {
		endTerm(cause)
		stop(cause)
	}
	e.setActive(active)
	e.note(ctx, "elected", "leadership won", active.Term)
	defer func() {
		active.resign(ErrResigned)
		if errors.Is(active.Err(), mongolock.ErrLeaseLost) {
			e.note(ctx, "lost", "leadership lost", active.Term)
		} else {
			e.note(ctx, "resigned", "leadership resigned", active.Term)
		}
	}()

	err := lead(ctx, active.Term)
	switch {
	case err == nil:
	case ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))):
	case active.Err() != nil:
		// Work that is cut off fails in many ways, and none is a reason to stop campaigning.
		e.logger.InfoContext(ctx, "the leader's work failed after its term had ended", "error", err)
	default:
		return err
	}
	return nil
}

func (e *Election) note(ctx context.Context, change, message string, term Term) {
	e.changes.Add(ctx, 1, metric.WithAttributes(attribute.String("tenure.change", change)))
	e.logger.InfoContext(ctx, message, "token", term.Token())
}

func (e *Election) setActive(active *activeTerm) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.active = active
}

func (e *Election) currentTerm() *activeTerm {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.active
}

// IsLeader reports whether this candidate is in a term now. It reads the clocks,
// and sends no command.
func (e *Election) IsLeader() bool {
	active := e.currentTerm()
	return active != nil && active.Err() == nil
}

// Resign ends the current term, if there is one, and waits until Run's callback
// has returned and the lease is released, or ctx ends. Run then campaigns again,
// behind the other candidates.
//
// The callback may call Resign too, with its own context or the term's. Resign
// then does not wait.
func (e *Election) Resign(ctx context.Context) error {
	active := e.currentTerm()
	if active == nil {
		return nil
	}
	active.resign(ErrResigned)
	if ctx.Value(termKey{}) == active {
		return nil
	}
	select {
	case <-active.released:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("resign from %q: the callback has not returned yet: %w", e.name, ctx.Err())
	}
}
