package schedule

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/tenure/tenure/runner/internal/store"
)

// AddTick queues a tick that the schedule's expression does not have, once for each tick and key.
func (e *Editor) AddTick(ctx context.Context, name, key string, tick time.Time) error {
	sum := sha256.Sum256([]byte(key))
	id := fmt.Sprintf("%s-%x", tickID(name, tick), sum[:6])
	return e.edit(ctx, name, false, func(s *store.Schedule, _ time.Time) error {
		if s.Firing.Dormant {
			return errDormant
		}
		// The schedule was read first, and a tick leaves it only after it has got its run.
		runs, err := e.cfg.Store.Outlines(ctx, []string{id})
		if err == nil && len(runs) == 0 {
			addTick(&s.Firing, id, tick)
		}
		return err
	})
}

// addTick gives the tick a time that no other pending one has, nor any of the expression's, which are
// whole seconds.
func addTick(f *store.Firing, run string, tick time.Time) {
	if f.Paused || slices.ContainsFunc(f.Pending, func(t store.Tick) bool { return t.Run == run }) {
		return
	}
	at := tick.UTC().Truncate(time.Second).Add(time.Millisecond)
	for f.IsPending(at) {
		at = at.Add(time.Millisecond)
	}
	if len(f.Pending) >= maxPending || at.Nanosecond() == 0 {
		f.Skipped++
		return
	}
	f.Pending = append(f.Pending, store.Tick{At: at, Queued: true, Run: run})
}
