package mongolock

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/internal/times"
)

// A Lease is the right to a name for a limited time. It ends when it is
// released or lost, and then stays ended. It is safe for concurrent use.
type Lease struct {
	hold   *hold
	ctx    context.Context
	scoped bool

	// These are guarded by the hold's mutex.
	err      error
	released bool
	cancels  []*context.CancelCauseFunc // of the contexts that end with it
}

// newLease needs the hold to be locked.
func (h *hold) newLease(ctx context.Context, scoped bool) *Lease {
	l := &Lease{hold: h, scoped: scoped}
	ctx, cancel := context.WithCancelCause(withLease(detach(ctx), l))
	l.ctx, l.cancels = ctx, []*context.CancelCauseFunc{&cancel}
	h.leases = append(h.leases, l)
	return l
}

// Name returns the name that the lease is on.
func (l *Lease) Name() string { return l.hold.name }

// Token returns the fence token. It is higher than that of every earlier claim
// on the name, and below 2^53, so that JSON and JavaScript keep it exact.
func (l *Lease) Token() int64 { return l.hold.token }

// Context returns a context that ends when the lease does. After a loss its
// cause matches [ErrLeaseLost].
//
// It has the values of the context that the lease was acquired with, but not
// its deadline, its cancellation, or its MongoDB session and transaction.
func (l *Lease) Context() context.Context { return l.ctx }

// ValidUntil returns when the lease ends, by this machine's clock, unless it is
// renewed first. It is before the time at which anyone else can be granted the
// name. Once the lease has ended it is in the past.
func (l *Lease) ValidUntil() time.Time {
	defer l.hold.lock()()
	if l.err != nil {
		return times.Earliest(l.hold.validUntil, time.Now())
	}
	return l.hold.validUntil
}

// Err returns nil while the lease is valid, and afterwards an error that
// matches [ErrLeaseLost] or [ErrReleased]. It reads the clocks, so it is right
// even just after a pause, before any timer has ended the lease's context.
func (l *Lease) Err() error {
	defer l.hold.lock()()
	return l.err
}

// Extend makes the lease last for at least ttl from now, less the safety
// margin. It never shortens a lease, does not change the TTL of renewals, and
// does not go past [WithMaxHold]. If the lease is lost it fails with
// [ErrLeaseLost]; after any other error the lease is as it was.
func (l *Lease) Extend(ctx context.Context, ttl time.Duration) error {
	if err := checkTTL(ttl); err != nil {
		return failed("extend", l.Name(), err)
	}
	if err := l.Err(); err != nil {
		return err
	}
	ctx, cancel := l.bind(driver.WithoutSession(ctx))
	defer cancel()
	err := retry(ctx, time.Now().Add(retryTime), func(timeout time.Duration) error {
		call, over := l.hold.extension(ttl, timeout)
		if over != nil {
			return over
		}
		return l.hold.extended(call, l.hold.client.extend(ctx, call))
	})
	if over := l.Err(); over != nil {
		return over
	}
	return failed("extend", l.Name(), err)
}

// Release ends the lease and frees the name. It fails with [ErrLeaseLost] if
// the lease was lost before, and never touches a successor. A second call does
// nothing and returns nil.
//
// Release works with a context that has ended, and waits for the server for
// five seconds at most. Whatever it returns, the lease is over; a claim that
// could not be removed lapses with its TTL.
func (l *Lease) Release(ctx context.Context) error {
	h := l.hold
	h.client.calls.add() // Close no longer finds the hold once it has ended.
	defer h.client.calls.done()
	remove, loss := l.letGo()
	if !remove {
		return loss
	}
	h.mu.Lock()
	ttl, start := h.longestTTL, h.client.release
	if loss != nil || h.transactions > 0 {
		// The claim of a lost lease may still be in others' way. And a transaction
		// is fenced on the ground that nobody is granted the name while its claim is stored.
		start = h.client.remove
	}
	h.mu.Unlock()
	r := start(ctx, h.claimRef, ttl)
	if loss != nil {
		_, _ = r.wait(cleanupTime(ctx, 2*driver.CancelGrace))
		return loss
	}
	missing, err := r.wait(cleanupTime(ctx, briefRetryTime))
	if missing {
		loss = h.loss(errVanished)
		h.mu.Lock()
		l.err = loss
		h.mu.Unlock()
		h.client.telemetry.lost(h.kind, loss)
		return loss
	}
	return failed("release", h.name, err)
}

// letGo ends the lease here, before anyone else can be granted the name. It
// reports whether the claim is now to be removed, and any earlier loss.
func (l *Lease) letGo() (remove bool, loss error) {
	h := l.hold
	defer h.lock()()
	if l.released {
		return false, nil
	}
	l.released = true
	if errors.Is(l.err, ErrLeaseLost) {
		loss = l.err
	}
	l.end(ErrReleased)
	h.leases = slices.DeleteFunc(h.leases, func(other *Lease) bool { return other == l })
	if h.removed || h.inUse() {
		return false, loss
	}
	h.end(ErrReleased)
	h.removed = true
	return true, loss
}

// end needs the hold to be locked.
func (l *Lease) end(err error) {
	if l.err != nil {
		return
	}
	l.err = err
	for _, cancel := range l.cancels {
		(*cancel)(causeOf(err))
	}
	l.cancels = nil
}

// causeOf gives a context that ends on release the ordinary cause.
func causeOf(err error) error {
	if errors.Is(err, ErrReleased) {
		return context.Canceled
	}
	return err
}

// bind returns a child of ctx that comes from the lease and ends with it, in
// the same step as the lease's own context.
func (l *Lease) bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(withLease(ctx, l))
	defer l.hold.lock()()
	if l.err != nil {
		cancel(causeOf(l.err))
	} else {
		l.cancels = append(l.cancels, &cancel)
	}
	return ctx, func() {
		cancel(nil)
		defer l.hold.lock()()
		l.cancels = slices.DeleteFunc(l.cancels, func(c *context.CancelCauseFunc) bool { return c == &cancel })
	}
}

// A lineage lists the leases that a context comes from, the latest first.
type lineage struct {
	lease *Lease
	outer *lineage
}

type lineageKey struct{}

func withLease(ctx context.Context, l *Lease) context.Context {
	outer, _ := ctx.Value(lineageKey{}).(*lineage)
	return context.WithValue(ctx, lineageKey{}, &lineage{l, outer})
}

func leasesIn(ctx context.Context) iter.Seq[*Lease] {
	return func(yield func(*Lease) bool) {
		link, _ := ctx.Value(lineageKey{}).(*lineage)
		for link != nil && yield(link.lease) {
			link = link.outer
		}
	}
}
