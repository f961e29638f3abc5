package runner

import (
	"fmt"
	"time"

	"github.com/tenure/tenure/runner/internal/failure"
)

// RetryAfter marks an error of a job or a step whose next try is to come after d, whatever the delays
// of its [RetryPolicy], as when a provider answers "429, come back in d". It spends an attempt like
// any other error, and does not make a [Permanent] one retryable. It returns nil for nil.
func RetryAfter(err error, d time.Duration) error {
	if err == nil {
		return nil
	}
	return delayedError{err, failure.NewDelay(d, false)}
}

// Snooze returns an error with which a job or a step is tried again after d, and spends no attempt.
// Only [WithRunTimeout] bounds how often. It may be wrapped, to keep a cause in the run's history.
func Snooze(d time.Duration) error {
	return delayedError{fmt.Errorf("snoozed for %v", max(d, 0)), failure.NewDelay(d, true)}
}

type delayedError struct {
	error
	delay failure.Delay
}

func (e delayedError) Unwrap() error { return e.error }
