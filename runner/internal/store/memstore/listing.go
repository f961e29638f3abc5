package memstore

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/tenure/tenure/runner/internal/store"
)

// outlines returns the matching runs in outline, newest first.
func (m *Store) outlines(match func(*store.Run) bool) (runs []*store.Run, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, run := range m.runs {
		if c := *run; match(run) {
			c.Input, c.Output, c.Steps, c.History, c.Inbox, c.SignalKeys, c.Progress = "", "", nil, nil, nil, nil, nil
			c.FirstInput, c.Queries = "", nil
			runs = append(runs, &c)
		}
	}
	slices.SortFunc(runs, store.RunQuery{}.Compare)
	return runs, nil
}

// ListRuns implements store.Listing.
func (m *Store) ListRuns(_ context.Context, q store.RunQuery) ([]*store.Run, error) {
	last := &store.Run{ID: q.AfterID, CreatedAt: q.AfterTime}
	runs, err := m.outlines(func(run *store.Run) bool { return q.Matches(run) && (q.AfterID == "" || q.Compare(last, run) < 0) })
	slices.SortFunc(runs, q.Compare)
	return runs[:min(len(runs), q.Limit)], err
}

// LastRuns implements store.Listing.
func (m *Store) LastRuns(ctx context.Context, schedules []string, n int) ([]*store.Run, error) {
	var all []*store.Run
	found, err := m.Schedules(ctx, schedules)
	for i := 0; i < len(found) && err == nil; i++ {
		var runs []*store.Run
		runs, err = m.ListRuns(ctx, store.RunQuery{Schedule: found[i].Name, Limit: n})
		all = append(all, runs...)
	}
	return all, err
}

// CountRuns implements store.Listing.
func (m *Store) CountRuns(_ context.Context, q store.RunQuery) (counts []store.RunCount, _ error) {
	runs, err := m.outlines(q.Matches)
	slices.SortFunc(runs, func(a, b *store.Run) int { return cmp.Or(cmp.Compare(a.Job, b.Job), cmp.Compare(a.State, b.State)) })
	for i, run := range runs {
		if i == 0 || run.Job != runs[i-1].Job || run.State != runs[i-1].State {
			counts = append(counts, store.RunCount{Job: run.Job, State: run.State})
		}
		counts[len(counts)-1].Runs++
	}
	return counts, err
}

// Backlogs implements store.Listing.
func (m *Store) Backlogs(_ context.Context, by time.Time) (backlogs []store.Backlog, _ error) {
	runs, err := m.outlines(func(run *store.Run) bool { return run.Queue != "" && run.Queue != store.Held && !run.Due.After(by) })
	slices.SortFunc(runs, func(a, b *store.Run) int { return cmp.Or(cmp.Compare(a.Job, b.Job), a.Due.Compare(b.Due)) })
	for i, run := range runs {
		if i == 0 || run.Job != runs[i-1].Job {
			backlogs = append(backlogs, store.Backlog{Job: run.Job, Since: run.Due})
		}
		last := &backlogs[len(backlogs)-1]
		last.Runs = min(last.Runs+1, store.MaxBacklog)
	}
	return backlogs, err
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
