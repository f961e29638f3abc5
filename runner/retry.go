package runner

import (
	"time"
)

// A RetryPolicy says how often and how soon a job or a step is tried again. A zero field takes its
// default, so the zero policy makes 10 attempts over about four minutes.
type RetryPolicy struct {
	// MaxAttempts counts the first attempt too, so 1 never retries. The default is 10. To
	// retry for ever, as a compensation may want to, use [math.MaxInt].
	MaxAttempts int
	// FirstDelay follows the first failure. The default is 1s.
	FirstDelay time.Duration
	// Factor multiplies each further delay. It is at least 1, and 2 by default.
	Factor float64
	// MaxDelay caps the delays. The default is a minute, or FirstDelay if that is longer.
	MaxDelay time.Duration
	// Jitter is the fraction, up to 1, that is at most taken off each delay at random. The default
	// is 0.2, and a negative value is none.
	Jitter float64
}
