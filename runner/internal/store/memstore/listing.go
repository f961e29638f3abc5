package memstore

import (
	"cmp"
	"context"
	"slices"

	"github.com/tenure/tenure/runner/internal/store"
)

// outlines returns the matching runs in outline, newest first.
func (m *Store) outlines(match func(*store.Run) bool) (runs []*store.Run, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, run := range m.runs {
		if c := *run; match(run) {
			c.Input, c.Output, c.Steps, c.History, c.Inbox, c.SignalKeys, c.Progress = "", "", nil, nil, nil, nil, nil
			runs = append(runs, &c)
		}
	}
	slices.SortFunc(runs, func(a, b *store.Run) int { return cmp.Or(b.CreatedAt.Compare(a.CreatedAt), cmp.Compare(b.ID, a.ID)) })
	return runs, nil
}

// ListRuns implements store.Listing.
func (m *Store) ListRuns(_ context.Context, q store.RunQuery) ([]*store.Run, error) {
	runs, err := m.outlines(func(run *store.Run) bool {
		return (q.Job == "" || run.Job == q.Job) &&
			(q.Schedule == "" || run.Origin != nil && run.Origin.Schedule == q.Schedule) &&
			(len(q.States) == 0 || slices.Contains(q.States, run.State)) &&
			!run.CreatedAt.Before(q.Since) && (q.Until.IsZero() || run.CreatedAt.Before(q.Until)) &&
			(q.AfterID == "" || cmp.Or(run.CreatedAt.Compare(q.AfterTime), cmp.Compare(run.ID, q.AfterID)) < 0)
	})
	return runs[:min(len(runs), q.Limit)], err
}

// Outlines implements store.ScheduledRuns.
func (m *Store) Outlines(_ context.Context, ids []string) ([]*store.Run, error) {
	return m.outlines(func(run *store.Run) bool { return slices.Contains(ids, run.ID) })
}

// SlotHolders implements store.ScheduledRuns.
func (m *Store) SlotHolders(_ context.Context, schedules []string) ([]*store.Run, error) {
	return m.outlines(func(run *store.Run) bool { return run.Slot && slices.Contains(schedules, run.Group) })
}

// UnfinishedRuns implements store.ScheduledRuns.
func (m *Store) UnfinishedRuns(_ context.Context, schedules []string) ([]*store.Run, error) {
	return m.outlines(func(run *store.Run) bool {
		return run.Origin != nil && !run.Ended() && slices.Contains(schedules, run.Origin.Schedule)
	})
}
