// Package lease keeps track of how long this node may work on a run that it has claimed.
package lease

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/internal/times"
	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/store"
)

// A Guard is a further lease without which an attempt must not go on, such as a term or a permit.
type Guard struct {
	Lease interface {
		ValidUntil() time.Time
		Context() context.Context
		Err() error
	}
	// Loss is why the attempt stops if Lease ends.
	Loss error
}

// A Lease is one claim of a run by this node.
type Lease struct {
	Hold store.Hold
	// Token is the attempt's fence token, if it has one. It is set before the attempt begins.
	Token int64

	ttl    TTL
	ctx    context.Context
	stop   context.CancelCauseFunc
	writes context.Context

	outlast atomic.Bool

	mu      sync.Mutex
	renewed time.Time // when the last confirmed claim or renewal was sent
	expiry  *time.Timer
	guards  []Guard
	unwatch []func() bool
	refusal error // why a write could not be made
}

// New takes a claim whose request was sent at the given time. The job may go on until ctx ends, and
// MongoDB is waited for until writes does.
func New(ctx, writes context.Context, hold store.Hold, ttl TTL, sent time.Time) *Lease {
	l := &Lease{Hold: hold, ttl: ttl, writes: writes, renewed: sent}
	l.ctx, l.stop = context.WithCancelCause(ctx)
	// A timer of its own, so that a renewal that hangs cannot delay the end.
	l.expiry = time.AfterFunc(l.left(), func() { l.lapse(failure.ErrLost) })
	return l
}

// Context ends when the job must stop, and its cause says why.
func (l *Lease) Context() context.Context { return l.ctx }

// Writes is the context for the attempt's commands, which outlasts [Lease.Context].
func (l *Lease) Writes() context.Context { return l.writes }

// Stop ends the context, unless it has ended. The lease goes on.
func (l *Lease) Stop(cause error) { l.stop(cause) }

// Outlast keeps the context from ending with the lease, which a renewal may then bring back. That is
// safe, since a renewal is confirmed only while nobody else has claimed the run.
func (l *Lease) Outlast() { l.outlast.Store(true) }

func (l *Lease) lapse(cause error) {
	if !l.outlast.Load() {
		l.stop(cause)
	}
}

// Depend makes the attempt stop when one of the guards ends.
func (l *Lease) Depend(guards ...Guard) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, g := range guards {
		l.guards = append(l.guards, g)
		l.unwatch = append(l.unwatch, context.AfterFunc(g.Lease.Context(), func() { l.stop(g.Loss) }))
	}
}

// Close frees the lease's timers.
func (l *Lease) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stop(failure.ErrHalted)
	l.expiry.Stop()
	for _, unwatch := range l.unwatch {
		unwatch()
	}
}

// left ends a tenth of the TTL before the lease does on the server, for drift and skew. It reads both
// clocks, because the monotonic one stops during a suspend. The caller holds mu.
func (l *Lease) left() time.Duration {
	end := l.renewed.Add(l.ttl.Duration() - l.ttl.Duration()/10)
	return min(time.Until(end), time.Until(end.Round(0)))
}

// Left is how long the lease lasts unless it is renewed.
func (l *Lease) Left() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.left()
}

// WantsRenewal reports whether the lease is still valid, and a quarter of the TTL has passed.
func (l *Lease) WantsRenewal() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return (l.left() > 0 || l.outlast.Load()) && time.Since(l.renewed) >= l.ttl.Duration()/4
}

// Check ends the context if a lease has run out and its timer is yet to fire, as after a freeze.
func (l *Lease) Check() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.left() <= 0 {
		l.lapse(failure.ErrLost)
	}
	for _, g := range l.guards {
		if g.Lease.Err() != nil {
			l.stop(g.Loss)
		}
	}
}

// ValidUntil is the local time at which the first of the lease and its guards ends.
func (l *Lease) ValidUntil() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	until := time.Now().Add(l.left())
	for _, g := range l.guards {
		if g.Lease.Err() != nil {
			return time.Time{}
		}
		until = times.Earliest(until, g.Lease.ValidUntil())
	}
	return until
}

// Confirm records a renewal that was sent at the given time. A lease that has ended stays ended.
func (l *Lease) Confirm(sent time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if (l.left() > 0 || l.outlast.Load()) && sent.After(l.renewed) {
		l.renewed = sent
		l.expiry.Reset(l.left())
	}
}

// Lose ends the lease now.
func (l *Lease) Lose() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.renewed = time.Now().Add(-l.ttl.Duration())
	l.lapse(failure.ErrLost)
}

// Superseded reports whether a read shows that another has claimed the run since. A stale read,
// from before this claim, shows nothing.
func (l *Lease) Superseded(claim string, claims int) bool {
	return claims > l.Hold.Claims || claims == l.Hold.Claims && claim != l.Hold.Claim
}

// Do persists a command, and reports whether it got through. If not, the attempt cannot know what is
// stored, and is lost.
//
// It goes on after the lease has ended, because every write is conditional on the claim: work that
// was done during an outage is then recorded, unless another node has taken over.
func (l *Lease) Do(command func(context.Context) error) bool {
	err := l.ttl.Persist(l.writes, command)
	if err == nil {
		return true
	}
	if !errors.Is(err, store.ErrNotFound) {
		l.lapse(failure.New(failure.Retryable, failure.CodeLost, "the run cannot be written: %w", err))
	}
	l.Lose()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.refusal = fmt.Errorf("write run %q: %w", l.Hold.ID, err)
	return false
}

// Write is Do for a conditional write, and reports whether the condition held.
func (l *Lease) Write(command func(context.Context) (bool, error)) (applied bool) {
	return l.Do(func(ctx context.Context) (err error) {
		applied, err = command(ctx)
		return err
	}) && applied
}

// Refusal is the error of the last command that did not get through, or nil.
func (l *Lease) Refusal() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.refusal
}
