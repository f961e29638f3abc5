package failure

import "time"

// A Delay is when an error asks to be tried again. The zero value leaves that to the retry policy.
type Delay struct {
	After time.Duration
	// Snooze says that the error spends no attempt.
	Snooze bool
}

// NewDelay makes a Delay that is not the zero value, and that a document can store.
func NewDelay(after time.Duration, snooze bool) Delay {
	const longest = 100 * 365 * 24 * time.Hour
	return Delay{After: min(max(after, time.Millisecond), longest), Snooze: snooze}
}

// Snoozes reports whether the error is to be tried again without spending an attempt.
func (e *Error) Snoozes() bool { return e.Delay.Snooze && e.Class == Retryable }
