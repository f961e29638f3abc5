package memstore

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/tenure/tenure/runner/internal/store"
)

// inTurn lists the matching runs that have a turn, by key and then in order.
func (m *Store) inTurn(by time.Time, except []string, match func(*store.Run) bool) []store.Candidate {
	runs, _ := m.search(store.Search{By: by, Except: except, Limit: math.MaxInt}, func(run *store.Run) bool { return run.Turn != nil && match(run) })
	slices.SortStableFunc(runs, func(a, b store.Candidate) int {
		return cmp.Or(cmp.Compare(a.Turn.Key, b.Turn.Key), a.Turn.Compare(b.Turn))
	})
	return runs
}

// Occupied implements store.Turns.
func (m *Store) Occupied(_ context.Context, queues []store.Queue) ([]store.Queue, error) {
	return slices.DeleteFunc(slices.Clone(queues), func(q store.Queue) bool {
		return len(m.inTurn(store.Never(), nil, func(run *store.Run) bool { return run.Queue == q })) == 0
	}), nil
}

// Wake implements store.Turns.
func (m *Store) Wake(_ context.Context, ids []string, by time.Time) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, id := range ids {
		if run := m.runs[id]; run != nil && run.Queue == store.Later && !run.Due.After(by) {
			turn := *run.Turn
			if !turn.Postponed {
				turn.At = run.Due
			}
			turn.Postponed = false
			run.Queue, run.Turn = run.ReadyQueue(), &turn
		}
	}
	return nil
}

// Postpone implements store.Turns.
func (m *Store) Postpone(_ context.Context, until map[string]time.Time) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for id, due := range until {
		if run := m.runs[id]; run != nil && run.Turn != nil && run.Queue == run.ReadyQueue() && !run.Cancel {
			turn := *run.Turn
			turn.Postponed = true
			run.Queue, run.Due, run.Turn = store.Later, due, &turn
		}
	}
	return nil
}

// Levels implements store.Turns.
func (m *Store) Levels(_ context.Context, queue store.Queue, jobs []string, below int) (levels []store.Level, _ error) {
	for _, run := range m.inTurn(store.Never(), nil, func(run *store.Run) bool {
		return run.Queue == queue && run.Priority < below && slices.Contains(jobs, run.Job)
	}) {
		levels = append(levels, run.Level())
	}
	slices.SortFunc(levels, func(a, b store.Level) int { return cmp.Or(cmp.Compare(a.Job, b.Job), b.Priority-a.Priority) })
	return slices.CompactFunc(levels, func(a, b store.Level) bool { return a.Job == b.Job }), nil
}

// Unkeyed implements store.Turns.
func (m *Store) Unkeyed(_ context.Context, s store.Search, priority int) ([]store.Candidate, error) {
	runs := m.inTurn(s.By, s.Except, func(run *store.Run) bool {
		return run.Key == "" && run.Priority == priority && slices.Contains(s.Queues, run.Queue) && slices.Contains(s.Jobs, run.Job)
	})
	return runs[:min(len(runs), s.Limit)], nil
}

// firstOfKeys returns the first n runs of each key.
func (m *Store) firstOfKeys(s store.KeySearch, n int) []store.Candidate {
	counts := map[string]int{}
	return slices.DeleteFunc(m.inTurn(s.By, s.Except, func(run *store.Run) bool {
		return s.Level == store.Level{Queue: run.Queue, Job: run.Job, Priority: run.Priority} &&
			run.Key > s.After && (s.Keys == nil || slices.Contains(s.Keys, run.Key))
	}), func(run store.Candidate) bool {
		counts[run.Turn.Key]++
		return counts[run.Turn.Key] > n
	})
}

// Heads implements store.Turns.
func (m *Store) Heads(_ context.Context, s store.KeySearch) (store.HeadPage, error) {
	heads := m.firstOfKeys(s, 1)
	if len(heads) < s.Limit {
		return store.HeadPage{Runs: heads}, nil
	}
	return store.HeadPage{Runs: heads[:s.Limit], Next: heads[s.Limit-1].Turn.Key}, nil
}

// Fronts implements store.Turns.
func (m *Store) Fronts(_ context.Context, s store.KeySearch) ([]store.Candidate, error) {
	return m.firstOfKeys(s, s.Limit), nil
}

// Holders implements store.Turns.
func (m *Store) Holders(_ context.Context, jobs, keys []string) ([]store.Candidate, error) {
	return m.inTurn(store.Never(), nil, func(run *store.Run) bool {
		return run.Queue == store.Held && slices.Contains(jobs, run.Job) && slices.Contains(keys, run.Key)
	}), nil
}
