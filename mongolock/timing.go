package mongolock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tenure/tenure/internal/driver"
)

const (
	// commandTimeout is short because a command sent to a frozen primary hangs
	// for about a minute, while a fresh one finds its successor.
	commandTimeout    = 2 * time.Second
	maxAttemptTimeout = 5 * commandTimeout

	maxBackoff = 500 * time.Millisecond

	// retryTime is how long a call retries an unavailable server: enough for a
	// replica set to elect a primary. A call that must not wait has briefRetryTime.
	retryTime      = 15 * time.Second
	briefRetryTime = 5 * time.Second
)

// margin is how much sooner a lease ends here than its claim does on the
// server. It covers clock drift, and skew between replica set members.
func margin(ttl time.Duration) time.Duration {
	return min(ttl/10, 3*time.Second+ttl/1000)
}

// deadline is when a lease ends that was confirmed by a request sent at sent.
// The server starts counting later, when the request arrives.
func deadline(sent time.Time, ttl time.Duration) time.Time {
	return sent.Add(ttl - margin(ttl))
}

// passed reports whether t has come by either clock: the monotonic one stops
// while the machine is suspended, and the wall clock can be set back.
func passed(t time.Time) bool {
	now := time.Now()
	return !now.Before(t) || !now.Round(0).Before(t.Round(0))
}

// attemptTimeout grows with the failures, so that a server that is merely slow is reached too.
func attemptTimeout(failures int) time.Duration {
	return commandTimeout + time.Duration(min(failures, 6))*time.Second/2
}

// renewalTimeout leaves time for more attempts after one that hangs.
func renewalTimeout(ttl time.Duration) time.Duration {
	return min(ttl/4, max(commandTimeout, ttl/15), maxAttemptTimeout)
}

// ended returns why ctx ended, as an error that matches both its Err and its
// cause, or nil if it has not.
func ended(ctx context.Context) error {
	if cause := context.Cause(ctx); errors.Is(cause, ErrClosed) {
		return cause
	}
	return driver.Ended(ctx)
}

// retry calls attempt, which must be safe to repeat, until it succeeds or
// fails for good, ctx ends, or giveUp has passed.
func retry(ctx context.Context, giveUp time.Time, attempt func(timeout time.Duration) error) error {
	for n := 0; ; n++ {
		err := attempt(attemptTimeout(n))
		switch {
		case err == nil, !transient(err) && ctx.Err() == nil:
			return err
		case ctx.Err() == nil && time.Now().After(giveUp):
			return fmt.Errorf("%w: %w", errUnavailable, err)
		case !driver.Sleep(ctx, driver.Backoff(n, maxBackoff)) || ctx.Err() != nil:
			return fmt.Errorf("%w (last attempt: %v)", ended(ctx), err) //nolint:errorlint // The context is the cause.
		}
	}
}

// retryWithin is retry for a command that may be cut off when ctx ends.
func retryWithin(ctx context.Context, giveUp time.Time, command func(context.Context) error) error {
	return retry(ctx, giveUp, func(timeout time.Duration) error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return command(ctx)
	})
}

// cleanupTime is how long a clean-up may keep its caller: limit, or less if
// ctx has a deadline ahead. A context that has ended already does not count,
// as that is the usual reason to clean up.
func cleanupTime(ctx context.Context, limit time.Duration) time.Duration {
	if end, ok := ctx.Deadline(); ok && ctx.Err() == nil {
		return min(limit, max(time.Until(end), driver.CancelGrace))
	}
	return limit
}
