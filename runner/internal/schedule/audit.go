package schedule

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tenure/tenure/runner/internal/payload"
	"github.com/tenure/tenure/runner/internal/store"
)

// An Auditor warns a follower of its declared schedules that the leader does not fire as they are.
// It is for one goroutine.
type Auditor struct {
	cfg Config
	ttl time.Duration

	declared Declarations
	next     time.Time
	warned   map[string]string
}

// NewAuditor returns the auditor of a node whose leases last for ttl.
func NewAuditor(cfg Config, ttl time.Duration) *Auditor { return &Auditor{cfg: cfg, ttl: ttl} }

// Check logs each new difference once. Call it often while the node follows: it reads the schedules
// soon after the declarations have changed, and otherwise once in two TTLs.
func (a *Auditor) Check(ctx context.Context) error {
	if declared := a.cfg.Declared(); !maps.Equal(declared, a.declared) {
		// Give a leader that started or reloaded at the same moment the time to apply its own.
		a.declared, a.next = declared, time.Now().Add(a.ttl/6)
	}
	if len(a.declared) == 0 || time.Now().Before(a.next) {
		return nil
	}
	found, err := a.cfg.Store.Schedules(ctx, slices.Collect(maps.Keys(a.declared)))
	if _, err := passOver(a.cfg.Log, "schedule", err); err != nil {
		return err
	}
	warnings := differences(a.cfg.Codec, a.declared, found)
	for name, warning := range warnings {
		if a.warned[name] != warning {
			a.cfg.Log.Warn(warning, "schedule", name)
		}
	}
	a.warned, a.next = warnings, time.Now().Add(2*a.ttl)
	return nil
}

// differences gives a warning for each declaration that is not stored as it is.
func differences(codec payload.Codec, declared Declarations, found []*store.Schedule) map[string]string {
	warnings := map[string]string{}
	for name := range declared {
		warnings[name] = "the leader lacks a schedule of this node's, so it does not fire"
	}
	for _, s := range found {
		switch {
		case s.Firing.Dormant:
		case sameSpec(s.Spec, KeepInput(codec, declared[s.Name].Spec, s.Spec)):
			delete(warnings, s.Name)
		default:
			warnings[s.Name] = "the leader has another version of a schedule of this node's, and that one fires"
		}
	}
	return warnings
}
