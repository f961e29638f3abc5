package driver

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// CancelGrace is how long a write is left to finish after its caller gave up.
const CancelGrace = 500 * time.Millisecond

// Backoff is the pause after the given number of earlier pauses. It doubles from
// 10 ms up to limit, less a random part of up to a half.
func Backoff(pauses int, limit time.Duration) time.Duration {
	d := max(min(10*time.Millisecond<<min(pauses, 20), limit), 0)
	return d/2 + rand.N(d/2+1)
}

// Sleep reports whether d passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

// Outliving returns a child of base that ends after timeout, or [CancelGrace]
// after ctx does. It is for a write whose outcome is worth a short wait.
func Outliving(ctx, base context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	child, cancel := context.WithTimeout(base, timeout)
	stop := context.AfterFunc(ctx, func() {
		Sleep(child, CancelGrace)
		cancel()
	})
	return child, func() {
		stop()
		cancel()
	}
}

// Ended returns why ctx ended, as an error that matches both its Err and its
// cause, or nil if it has not.
func Ended(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	switch {
	case err == nil:
		return nil
	case errors.Is(cause, err):
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}
