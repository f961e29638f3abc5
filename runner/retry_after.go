package runner

import (
	"fmt"
	"time"

	"github.com/tenure/tenure/runner/internal/failure"
)

// RetryAfter wraps the error of a job or a step so that the next try comes after d, in place of the
// delay of its [RetryPolicy]. Use it when a provider answers "429, come back in d". The error spends
// an attempt like any other, and a [Permanent] one stays permanent. If err is nil, RetryAfter returns
// nil.
func RetryAfter(err error, d time.Duration) error {
	if err == nil {
		return nil
	}
	return delayedError{err, failure.NewDelay(d, false)}
}

// Snooze returns an error that makes a job or a step try again after d, without spending an attempt.
// Only [WithRunTimeout] limits how long a run can go on snoozing. Wrap the error to keep a cause in
// the run's history.
func Snooze(d time.Duration) error {
	return delayedError{fmt.Errorf("snoozed for %v", max(d, 0)), failure.NewDelay(d, true)}
}

type delayedError struct {
	error
	delay failure.Delay
}

func (e delayedError) Unwrap() error { return e.error }
