package httpapi

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tenure/tenure/mongolock"
)

// A lease is a claim that was handed over to a client.
type lease struct {
	name, ticket string
	token        int64
	// until is when the client must have stopped, by this machine's clock.
	until time.Time
}

// safeUntil is the end of a lease that a command sent after began has extended. The claim lasts a
// tenth of the TTL longer, which covers the drift of the client's clock and the members' skew.
func safeUntil(began time.Time, ttl time.Duration) time.Time { return began.Add(ttl - ttl/10) }

// grant describes the lease to a client whose message arrived at the given time.
//
// An answer can be late by any amount, so the client cannot count from receiving it. It counts from
// sending its message, which was no later than the arrival. The time since then is therefore
// included, less a thousandth for drift, as a wait can be much longer than the TTL.
func (l lease) grant(arrived time.Time) grant {
	validFor := l.until.Sub(arrived)
	return grant{Name: l.name, FenceToken: l.token, Ticket: l.ticket, ValidForMs: max(validFor-validFor/1000, 0).Milliseconds()}
}

// take waits for a lock until giveUp, or for ever if that is zero, and hands it over. After an error
// no claim is left. A claim can be lost before its client has heard of it, as when this process
// stalls; the client then has no lease to lose, and is still a waiter.
func (a *lockAPI) take(ctx context.Context, name string, ttl time.Duration, giveUp time.Time, opts []mongolock.Option) (lease, error) {
	for {
		bounded := opts
		if !giveUp.IsZero() {
			bounded = append(slices.Clip(opts), mongolock.WithMaxWait(max(time.Until(giveUp), 0)))
		}
		switch l, err := a.takeOnce(ctx, name, ttl, bounded); {
		case errors.Is(err, mongolock.ErrRevoked):
			return lease{}, mongolock.ErrRevoked
		case !errors.Is(err, mongolock.ErrLeaseLost):
			return l, err
		}
	}
}

func (a *lockAPI) takeOnce(ctx context.Context, name string, ttl time.Duration, opts []mongolock.Option) (lease, error) {
	held, err := a.locks.Acquire(ctx, name, opts...)
	if err != nil {
		return lease{}, err
	}
	began := time.Now()
	ticket, err := held.HandOver(ctx)
	if err != nil {
		_ = held.Release(ctx) // It is retried in the background.
		return lease{}, err
	}
	if ctx.Err() != nil {
		_ = a.locks.ReleaseTicket(ctx, ticket) // Nobody has been told of it.
		return lease{}, ctx.Err()
	}
	return lease{name: name, ticket: ticket, token: held.Token(), until: safeUntil(began, ttl)}, nil
}

func (a *lockAPI) prolong(ctx context.Context, ticket string, ttl time.Duration) (lease, error) {
	name, err := a.locks.TicketName(ticket)
	if err != nil {
		return lease{}, err
	}
	began := time.Now()
	claim, err := a.locks.ExtendTicket(ctx, ticket, ttl)
	return lease{name: name, ticket: ticket, token: claim.Token, until: safeUntil(began, ttl)}, err
}
