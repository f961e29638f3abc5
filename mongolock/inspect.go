package mongolock

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/tenure/tenure/internal/driver"
)

// A Claim describes a holder or a waiter. Its times are by the server's clock.
type Claim struct {
	Owner string
	Value string
	Token int64

	// Since is when a holder was granted the name, or a waiter asked for it.
	Since time.Time

	// ExpiresAt is when the claim lapses unless it is renewed.
	ExpiresAt time.Time

	// Weight and Limit are 1 and 1 for an exclusive lock, 1 and 0 for a shared
	// one, and the permits and the size for a semaphore.
	Weight, Limit int

	Revoked bool
}

// A State is who holds a name and who waits for it, in the order of their
// tokens. It may be out of date by the time it is returned: only a [Lease] is
// a reason to act.
type State struct {
	Name    string
	Holders []Claim
	Waiters []Claim
}

func (c *claim) describe(holds bool, now time.Time) Claim {
	since := c.queuedAt
	if holds {
		// A waiter that was just promoted has yet to write down when.
		if since = c.acquiredAt; since.IsZero() {
			since = now
		}
	}
	return Claim{
		Owner: c.owner, Value: c.value, Token: c.token, Since: since, ExpiresAt: c.expiresAt,
		Weight: int(c.Weight), Limit: int(c.Limit), Revoked: c.revoked,
	}
}

func (r *record) state() State {
	s := State{Name: r.name}
	live := r.claims.liveAt(r.now)
	holders := live.holders()
	for i, c := range live {
		if i < holders {
			s.Holders = append(s.Holders, c.describe(true, r.now))
		} else {
			s.Waiters = append(s.Waiters, c.describe(false, r.now))
		}
	}
	return s
}

// call runs a command that is safe to repeat, outside the caller's session.
func (c *Client) call(ctx context.Context, command func(context.Context) error) error {
	ctx, leave, err := c.enter(driver.WithoutSession(ctx))
	if err != nil {
		return err
	}
	defer leave()
	return retryWithin(ctx, time.Now().Add(briefRetryTime), func(ctx context.Context) error {
		select {
		case c.inspections <- struct{}{}:
			defer func() { <-c.inspections }()
			return command(ctx)
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

func (c *Client) read(ctx context.Context, name string) (rec *record, err error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	err = c.call(ctx, func(ctx context.Context) (err error) {
		rec, err = c.store.read(ctx, name)
		return err
	})
	return rec, err
}

// Inspect returns the holders and waiters of name. A free name has neither.
func (c *Client) Inspect(ctx context.Context, name string) (State, error) {
	released := c.handedOver(name)
	rec, err := c.read(ctx, name)
	if err != nil {
		return State{}, failed("inspect", name, err)
	}
	rec.claims = slices.DeleteFunc(rec.claims, func(c *claim) bool { return slices.Contains(released, c.id) })
	return rec.state(), nil
}

// IsLocked reports whether anyone holds name, in any mode. To act on the
// answer, use [Client.TryAcquire] instead.
func (c *Client) IsLocked(ctx context.Context, name string) (bool, error) {
	state, err := c.Inspect(ctx, name)
	return len(state.Holders) > 0, err
}

const (
	defaultPageSize = 100
	maxPageSize     = 1000
)

// A ListOption configures [Client.List].
type ListOption func(*selection)

// WithPageSize sets how many names a page has at most, from 1 to 1,000. The
// default is 100.
func WithPageSize(n int) ListOption { return func(s *selection) { s.limit = n } }

// After starts the page after the given name, which is the last page's Next.
func After(name string) ListOption { return func(s *selection) { s.after = name } }

// A Page is a part of a list.
type Page struct {
	Locks []State

	// Next is what to pass to [After] for the next page. On the last it is empty.
	Next string
}

// List returns the names that start with prefix and are held, in byte order.
func (c *Client) List(ctx context.Context, prefix string, opts ...ListOption) (Page, error) {
	sel := selection{prefix: prefix, minClaims: 1, limit: defaultPageSize}
	applyOptions(&sel, opts)
	size := sel.limit
	err := errors.Join(checkText("prefix", prefix, maxNameLength), checkText("name to start after", sel.after, maxNameLength))
	if size < 1 || size > maxPageSize {
		err = invalid("the page size is %d; give one from 1 to %d", size, maxPageSize)
	}
	if err != nil || strings.ContainsRune(prefix, 0) { // No name has a NUL.
		return Page{}, failed("list", prefix, err)
	}
	sel.limit++
	recs, err := c.list(ctx, sel)
	if err != nil {
		return Page{}, failed("list", prefix, err)
	}
	var page Page
	if len(recs) > size {
		recs, page.Next = recs[:size], recs[size-1].name
	}
	for _, rec := range recs {
		page.Locks = append(page.Locks, rec.state())
	}
	return page, nil
}

// list has no timeout of its own, as a scan takes longer with more names.
func (c *Client) list(ctx context.Context, sel selection) ([]*record, error) {
	ctx, leave, err := c.enter(driver.WithoutSession(ctx))
	if err != nil {
		return nil, err
	}
	defer leave()
	return c.store.list(ctx, sel)
}

// Watch yields the state of name at once, and again whenever its holders have
// changed: when it is taken, changes hands, is revoked, or comes free. Changes
// that follow each other quickly may be seen as one.
//
// It rides out outages, and stops when ctx ends. Any other reason to stop, such
// as [ErrClosed], is yielded as the last error.
func (c *Client) Watch(ctx context.Context, name string) iter.Seq2[State, error] {
	return func(yield func(State, error) bool) {
		sub := c.dispatcher.hub.subscribe(name)
		defer sub.close()
		waitCtx, cancel := until(ctx, c.closing)
		defer cancel()

		var last *State
		for {
			rec, err := c.read(ctx, name)
			switch {
			case ctx.Err() != nil:
				return
			case transient(err):
				continue // The read has already paused between its attempts.
			case err != nil:
				yield(State{}, failed("watch", name, err))
				return
			}
			state, read := rec.state(), time.Now()
			if last == nil || !slices.EqualFunc(last.Holders, state.Holders, sameHolder) {
				last = &State{Holders: slices.Clone(state.Holders)}
				if !yield(state, nil) {
					return
				}
			}
			// A claim that lapses makes no event.
			next := maxWaiterTTL
			for _, holder := range rec.claims.liveAt(rec.now) {
				next = min(next, holder.expiresAt.Sub(rec.now)+time.Millisecond)
			}
			sub.wait(waitCtx, next-time.Since(read))
		}
	}
}

func sameHolder(a, b Claim) bool {
	return a.Token == b.Token && a.Owner == b.Owner && a.Value == b.Value && a.Revoked == b.Revoked
}

// Revoke takes the claim with the given token away from its holder or waiter,
// or fails with [ErrNoClaim].
//
// The claim is only marked, so that it cannot be extended. Its holder loses the
// lease at its next renewal, and the name moves on when the holder releases it
// or the claim lapses. So there are never two holders, even if the first one
// cannot be reached. A waiter's Acquire fails with [ErrRevoked].
func (c *Client) Revoke(ctx context.Context, name string, token int64, _ ...RevokeOption) error {
	err := checkName(name)
	found := false
	if err == nil {
		err = c.call(ctx, func(ctx context.Context) (err error) {
			found, err = c.store.revoke(ctx, claimKey{name, token})
			return err
		})
	}
	if err == nil && !found {
		// The document may be one that this client cannot use.
		if _, err = c.read(ctx, name); err == nil {
			err = fmt.Errorf("%w: none has token %d; it may have ended already", ErrNoClaim, token)
		}
	}
	return failed("revoke", name, err)
}
