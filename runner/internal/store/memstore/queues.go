package memstore

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/tenure/tenure/internal/times"
	"github.com/tenure/tenure/runner/internal/store"
)

// search lists the matching runs that are in a queue, by due time and then in order of creation.
func (m *Store) search(s store.Search, match func(*store.Run) bool) ([]store.Candidate, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var runs []*store.Run
	for id := range m.queued {
		if run := m.runs[id]; !run.Due.After(s.By) && match(run) && !slices.Contains(s.Except, id) {
			runs = append(runs, run)
		}
	}
	slices.SortFunc(runs, func(a, b *store.Run) int { return cmp.Or(a.Due.Compare(b.Due), m.queued[a.ID]-m.queued[b.ID]) })
	found := make([]store.Candidate, min(len(runs), s.Limit))
	for i := range found {
		run := runs[i]
		found[i] = store.Candidate{ID: run.ID, Job: run.Job, Queue: run.Queue, Due: run.Due, Size: len(run.Input)}
		if run.Turn != nil {
			found[i].Turn = *run.Turn
		}
	}
	return found, nil
}

// Candidates implements store.Queues. Its sizes count only the input.
func (m *Store) Candidates(_ context.Context, s store.Search) ([]store.Candidate, error) {
	return m.search(s, func(run *store.Run) bool {
		return slices.Contains(s.Queues, run.Queue) && slices.Contains(s.Jobs, run.Job)
	})
}

// FirstDue implements store.Queues.
func (m *Store) FirstDue(ctx context.Context, queue store.Queue, jobs []string) (map[string]time.Time, error) {
	found, err := m.Candidates(ctx, store.Search{Queues: []store.Queue{queue}, Jobs: jobs, By: store.Never(), Limit: math.MaxInt})
	first := map[string]time.Time{}
	for _, run := range slices.Backward(found) {
		first[run.Job] = run.Due
	}
	return first, err
}

// Lapsing implements store.Queues.
func (m *Store) Lapsing(_ context.Context, s store.Search) ([]store.Candidate, error) {
	return m.search(s, func(run *store.Run) bool {
		return run.Queue == store.Held && (slices.Contains(s.Jobs, run.Job) || run.Cancel || run.Ended())
	})
}

// Abandoned implements store.Queues.
func (m *Store) Abandoned(_ context.Context, s store.Search) ([]store.Candidate, error) {
	return m.search(s, func(run *store.Run) bool {
		return (run.Cancel || run.Failure != nil) && slices.Contains(s.Queues, run.Queue) && (!slices.Contains(s.Jobs, run.Job) || run.Turn != nil)
	})
}

// Unrelayed implements store.Queues.
func (m *Store) Unrelayed(_ context.Context, limit int, _ bool) (ids []string, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for id, run := range m.runs {
		if run.Relay && run.Ended() && len(ids) < limit {
			ids = append(ids, id)
		}
	}
	return ids, nil
}

// Claim implements store.Queues.
func (m *Store) Claim(_ context.Context, c store.Claim) (claimed []*store.Run, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, id := range c.IDs {
		run := m.runs[id]
		if run == nil {
			continue
		}
		if slices.Contains(c.Queues, run.Queue) && !run.Due.After(c.Lease.ClaimedAt) {
			if run.Claim, run.Due = c.Lease.Claim, c.Until; run.Queue != store.Held {
				c.Lease.Claims = run.Claims + 1
				run.Queue, run.State, run.Lease = store.Held, store.Running, c.Lease
			}
		}
		if run.Claim == c.Lease.Claim {
			run = clone(run)
			run.History, run.SignalKeys = nil, nil
			if known, ok := c.Known[id]; ok {
				keepRest(run, known)
			}
			claimed = append(claimed, run)
		}
	}
	return claimed, nil
}

// Renew implements store.Queues.
func (m *Store) Renew(ctx context.Context, holds []store.Hold, until time.Time) ([]*store.Standing, error) {
	ids := make([]string, len(holds))
	m.mu.Lock()
	for i, h := range holds {
		ids[i] = h.ID
		if run := m.runs[h.ID]; run != nil && run.Claim == h.Claim && run.Queue == store.Held {
			run.Due = times.Latest(run.Due, until)
		}
	}
	m.mu.Unlock()
	return m.Standings(ctx, ids)
}

// Standings implements store.Queues.
func (m *Store) Standings(_ context.Context, ids []string) (standings []*store.Standing, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, id := range ids {
		if run := m.runs[id]; run != nil {
			standings = append(standings, &store.Standing{ID: id, Claim: run.Claim, Claims: run.Claims, Queue: run.Queue, Due: run.Due, Version: run.Version})
		}
	}
	return standings, nil
}

// Tokens implements store.Queues.
func (m *Store) Tokens(_ context.Context, n int) (int64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.token += int64(n)
	return m.token - int64(n) + 1, nil
}
