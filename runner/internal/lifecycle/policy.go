package lifecycle

import (
	"cmp"
	"math"
	"time"

	"github.com/tenure/tenure/runner/internal/store"
)

// A Policy is the settings of a job that bear on the state of its runs.
type Policy struct {
	Backoff    Backoff
	RunTimeout time.Duration
	// NoResume makes an interruption count as a failure.
	NoResume bool
	// OnEnd is the job to start when a run has ended, or "". A run keeps one that it has.
	OnEnd string
}

// Deadline is when the run times out, if it can.
func (p Policy) Deadline(run *store.Run) (time.Time, bool) {
	return run.FirstStart().Add(p.RunTimeout), p.RunTimeout > 0
}

// Backoff is runner.RetryPolicy, which documents it.
type Backoff struct {
	MaxAttempts int
	FirstDelay  time.Duration
	Factor      float64
	MaxDelay    time.Duration
	Jitter      float64
}

// Check refuses a policy that makes no sense.
func (b Backoff) Check() error {
	if b.MaxAttempts < 0 || b.FirstDelay < 0 || b.MaxDelay < 0 || !(b.Factor == 0 || b.Factor >= 1) || !(b.Jitter <= 1) {
		return store.Invalid("retry policy %+v: attempts and delays must not be negative, Factor must be at least 1, and Jitter at most 1", b)
	}
	return nil
}

// After says whether there is another attempt after so many have failed, and how long before it.
// random is in [0, 1).
func (b Backoff) After(failures int, random float64) (time.Duration, bool) {
	if failures >= cmp.Or(b.MaxAttempts, 10) {
		return 0, false
	}
	const longest = 100 * 365 * 24 * time.Hour // well inside a Duration, also after rounding
	first := cmp.Or(b.FirstDelay, time.Second)
	limit := min(cmp.Or(b.MaxDelay, max(first, time.Minute)), longest)
	delay := min(float64(first)*math.Pow(cmp.Or(b.Factor, 2), float64(failures-1)), float64(limit))
	return time.Duration(delay * (1 - max(cmp.Or(b.Jitter, 0.2), 0)*random)), true
}
