package mongolock

import (
	"errors"
	"fmt"
)

// Errors to test for with [errors.Is].
var (
	// ErrLocked means that others hold the name, or wait for it, and that the
	// caller would not wait, or not any longer.
	ErrLocked = errors.New("locked")

	// ErrLeaseLost means that a lease ended without being released, so that
	// someone else may hold the name by now.
	ErrLeaseLost = errors.New("lease lost")

	// ErrReleased means that a lease was used after Release or HandOver.
	ErrReleased = errors.New("lease already released")

	// ErrRevoked means that [Client.Revoke] was called on the caller's claim.
	// A holder gets it together with ErrLeaseLost.
	ErrRevoked = errors.New("claim revoked")

	// ErrFenced means that a fenced write was refused, and not applied,
	// because the lease it was made under is over.
	ErrFenced = errors.New("fenced")

	// ErrQueueFull means that a name already has 1,000 holders and waiters,
	// and too few of this client's for the caller to wait for their places.
	ErrQueueFull = errors.New("queue full")

	// ErrUpgrade means that a re-entrant call asked for more than the lease
	// it runs under has.
	ErrUpgrade = errors.New("cannot upgrade a lease")

	// ErrBadTicket means that a hand-over ticket is garbled, or was made for
	// another collection.
	ErrBadTicket = errors.New("bad ticket")

	// ErrNoClaim means that a name has no live claim with the given token.
	ErrNoClaim = errors.New("no such claim")

	// ErrBadDocument means that the document stored under a name is not a
	// lock, or is one in a newer format. It is left as it is.
	ErrBadDocument = errors.New("unusable lock document")

	// ErrInvalid means that an argument or option is out of range. Nothing
	// was sent to the server.
	ErrInvalid = errors.New("invalid argument")

	// ErrClosed means that the client was closed.
	ErrClosed = errors.New("lock client closed")
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// failed puts the verb and the name before err, unless err is nil.
func failed(verb, name string, err error) error {
	if err == nil {
		return nil
	}
	if len(name) > maxNameLength {
		return fmt.Errorf("%s %.40q...: %w", verb, name, err)
	}
	return fmt.Errorf("%s %q: %w", verb, name, err)
}

func lost(why error) error { return fmt.Errorf("%w: %w", ErrLeaseLost, why) }

var (
	errExpired  = errors.New("it was not renewed in time")
	errVanished = errors.New("the server no longer has its claim")
	errMaxHold  = errors.New("it reached its maximum hold time")
)
