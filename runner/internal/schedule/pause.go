package schedule

import (
	"context"
	"time"

	"github.com/tenure/tenure/internal/times"
	"github.com/tenure/tenure/runner/internal/store"
)

// PauseFor is Pause for a time, after which the schedule resumes by itself.
func (e *Editor) PauseFor(ctx context.Context, name, note string, d time.Duration) error {
	if d <= 0 {
		return store.Invalid("a pause of %v is none; give a positive duration", d)
	}
	return e.edit(ctx, name, false, func(s *store.Schedule, now time.Time) error {
		pause(&s.Firing, note, now.Add(d).Truncate(time.Millisecond))
		return nil
	})
}

// pause lasts for ever if until is zero.
func pause(f *store.Firing, note string, until time.Time) {
	f.Paused, f.Note, f.PausedUntil = true, note, until
	for i := range f.Pending {
		f.Pending[i].Forced = false
	}
}

// resume ends a pause as of a time, and passes over the ticks before it.
func resume(f *store.Firing, at time.Time) {
	if f.Paused {
		f.Paused, f.Note, f.PausedUntil, f.Cursor = false, "", time.Time{}, times.Latest(f.Cursor, at)
	}
}

// ExpirePause ends a pause whose time is over. It ends when it was to, however late that is noticed.
func ExpirePause(f *store.Firing, now time.Time) {
	if !f.PausedUntil.IsZero() && !f.PausedUntil.After(now) {
		resume(f, f.PausedUntil)
	}
}
