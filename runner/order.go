package runner

import (
	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/store"
)

// WithPriority lets the run begin before every due run of a lower priority, of any job. The priority
// is between -1000 and 1000, and 0 by default. The run keeps it when it is retried, and its children
// and compensations inherit it. An attempt that has begun is never stopped for a higher priority.
func WithPriority(n int) StartOption { return func(c *startConfig) { c.order.priority = n } }

// WithKey says whom the run is for, such as a tenant. Among the due runs of one priority, keys take
// turns, so that one key's backlog does not hold up the others. All runs without a key count as one
// key. [WithKeyLimit] and [WithKeyRateLimit] apply to each key.
//
// The key is 1 to 256 bytes, and is compared exactly. The run's children, compensations and end hook inherit it.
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
