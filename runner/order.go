package runner

import (
	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/store"
)

// WithPriority lets the run go before every due run of a lower priority, of any job. It is between
// -1000 and 1000, and 0 by default. The run's retries, children and compensations keep it. An attempt
// that has begun is never stopped for it.
func WithPriority(n int) StartOption { return func(c *startConfig) { c.order.priority = n } }

// WithKey says whose run this is, such as a tenant's. Within a priority, keys take turns, and all runs
// without one count as one key. It is exact text of 1 to 256 bytes. The run's children and
// compensations keep it.
func WithKey(key string) StartOption { return func(c *startConfig) { c.order.key = &key } }

// WithSchedulePriority gives a schedule's runs a priority, as [WithPriority] does. A leader of the
// first release does not fire such a schedule.
func WithSchedulePriority(n int) ScheduleOption {
	return func(c *scheduleConfig) { c.spec.Priority = n }
}

// order is what the options say of a run's place among the others.
type order struct {
	priority int
	key      *string
}

// apply is for a new run whose due time is set.
func (o order) apply(run *store.Run, seq int64) error {
	var key string
	if o.key != nil {
		if err := failure.CheckName("key of WithKey", *o.key, maxID); err != nil {
			return err
		}
		key = *o.key
	}
	if o.priority < -store.MaxPriority || o.priority > store.MaxPriority {
		return priorityError("WithPriority", o.priority)
	}
	run.SetOrder(o.priority, key, seq)
	return nil
}

func priorityError(option string, n int) error {
	return store.Invalid("%s: %d must be between %d and %d", option, n, -store.MaxPriority, store.MaxPriority)
}
