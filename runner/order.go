package runner

import (
	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/store"
)

const maxPriority = 1000

// WithPriority lets the run go before every due run of a lower priority, of any job. It is between
// -1000 and 1000, and 0 by default. The run's retries, children and compensations keep it. An attempt
// that has begun is never stopped for it.
func WithPriority(n int) StartOption { return func(c *startConfig) { c.order.priority = n } }

// WithKey says whose run this is, such as a tenant's. Within a priority, keys take turns, and all runs
// without one count as one key. It is exact text of 1 to 256 bytes. The run's children and
// compensations keep it.
func WithKey(key string) StartOption { return func(c *startConfig) { c.order.key = &key } }

// order is what the options say of a run's place among the others.
type order struct {
	priority int
	key      *string
}

func (o order) apply(run *store.Run) error {
	if o.key != nil {
		if err := failure.CheckName("key of WithKey", *o.key, maxID); err != nil {
			return err
		}
		run.Key = *o.key
	}
	run.Priority = o.priority
	return checkPriority("WithPriority", o.priority)
}

func checkPriority(option string, n int) error {
	if n < -maxPriority || n > maxPriority {
		return store.Invalid("%s: %d must be between %d and %d", option, n, -maxPriority, maxPriority)
	}
	return nil
}
