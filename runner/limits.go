package runner

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/node"
	"github.com/tenure/tenure/runner/internal/store"
)

// maxWindow keeps the end of a window well inside what a document can store.
const maxWindow = 366 * 24 * time.Hour

// WithKeyLimit lets at most n attempts of the job execute at once for each key, on all nodes together.
// With 1, the runs of a key and a priority begin in the order of their starts. Parked runs do not
// count, and runs without a key have no such limit. See [WithKey].
func WithKeyLimit(n int) JobOption {
	return limit("WithKeyLimit", store.Limit{Max: n, PerKey: true}, nil)
}

// WithRateLimit lets at most n attempts of the job begin in any period of length per, on all nodes
// together. Retries count, and so does a parked run each time that it resumes. A job may have several
// rate limits with different periods.
func WithRateLimit(n int, per time.Duration) JobOption {
	return limit("WithRateLimit", store.Limit{Max: n, Per: per}, checkWindow(per))
}

// WithKeyRateLimit is like [WithRateLimit], but counts the runs of each key separately. Runs without a
// key have no such limit. See [WithKey].
func WithKeyRateLimit(n int, per time.Duration) JobOption {
	return limit("WithKeyRateLimit", store.Limit{Max: n, Per: per, PerKey: true}, checkWindow(per))
}

// WithSharedLimit lets at most n attempts execute at once, counted over all nodes and over all jobs
// that give the same name. A job cannot have both this and [WithClusterLimit].
func WithSharedLimit(name string, n int) JobOption {
	err := failure.CheckName("name", name, maxName)
	if n > maxClusterLimit {
		err = store.Invalid("the limit is %d, and must be at most %d", n, maxClusterLimit)
	}
	return limit("WithSharedLimit", store.Limit{Max: n, Shared: name}, err)
}

// WithSharedRateLimit is like [WithRateLimit], but counts together the attempts of all jobs that give
// the same name and period.
func WithSharedRateLimit(name string, n int, per time.Duration) JobOption {
	err := errors.Join(failure.CheckName("name", name, maxName), checkWindow(per))
	return limit("WithSharedRateLimit", store.Limit{Max: n, Per: per, Shared: name}, err)
}

func checkWindow(per time.Duration) error {
	if per < time.Millisecond || per > maxWindow {
		return store.Invalid("the window is %v, and must be between 1ms and %v", per, maxWindow)
	}
	return nil
}

// limit makes an option that adds a limit, or else leaves its reason for Define to refuse the job.
func limit(option string, l store.Limit, refusal error) JobOption {
	return func(d *definition) {
		err := refusal
		rival := slices.IndexFunc(d.Limits, func(other store.Limit) bool {
			return other.Per == l.Per && other.PerKey == l.PerKey && (other.Shared == l.Shared || l.Per == 0)
		})
		switch {
		case err != nil:
		case l.Max < 1:
			err = store.Invalid("the limit is %d, and must be at least 1", l.Max)
		case rival < 0:
			d.Limits = append(d.Limits, l)
		case d.Limits[rival] != l:
			err = store.Invalid("%v contradicts %v", Limit(l), Limit(d.Limits[rival]))
		}
		if err != nil {
			d.Refusal = errors.Join(d.Refusal, fmt.Errorf("%s: %w", option, err))
		}
	}
}

// checkLimits refuses what no single option can see. A job that waited for two kinds of permit could
// hold one while others hold the other.
func checkLimits(d *definition) error {
	if d.ClusterLimit > 0 && slices.ContainsFunc(d.Limits, func(l store.Limit) bool { return l.Shared != "" && l.Per == 0 }) {
		return store.Invalid("WithSharedLimit contradicts WithClusterLimit; give the job one of them")
	}
	return d.Refusal
}

// checkShared refuses a job that says something else of a shared name than another job does.
func checkShared(d *definition, c *node.Catalog) error {
	for _, l := range d.Limits {
		if l.Shared == "" {
			continue
		}
		option := "WithSharedLimit"
		if l.Per > 0 {
			option = "WithSharedRateLimit"
		}
		alike := func(other store.Limit) bool { return other.Shared == l.Shared && (other.Per > 0) == (l.Per > 0) }
		for _, job := range c.Jobs {
			if i := slices.IndexFunc(job.Limits, alike); i >= 0 && !slices.Contains(job.Limits, l) {
				return store.Invalid("%s: %v contradicts job %q, which has %v", option, Limit(l), job.Name, Limit(job.Limits[i]))
			}
		}
	}
	return nil
}
