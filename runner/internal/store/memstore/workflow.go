package memstore

import (
	"context"
	"slices"

	"github.com/tenure/tenure/runner/internal/store"
)

// SaveQuery implements store.Workflows.
func (m *Store) SaveQuery(_ context.Context, h store.Hold, q store.Query) (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	run := m.held(h)
	if run == nil || run.Queries[store.KeyOf(q.Name)].Seq > q.Seq {
		return false, nil
	}
	run.SetQuery(q)
	return true, nil
}

// GetTicket implements store.Workflows.
func (m *Store) GetTicket(_ context.Context, id, ticket string) (*store.Run, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	whole := m.runs[id]
	if whole == nil {
		return nil, store.ErrNotFound
	}
	run := *whole
	run.Input, run.FirstInput, run.Steps, run.SignalKeys, run.Progress, run.History, run.Queries = "", "", nil, nil, nil, nil, nil
	run.Inbox = slices.DeleteFunc(slices.Clone(run.Inbox), func(s store.Signal) bool { return s.ID != ticket })
	for key, memo := range whole.Steps {
		if memo.Ticket == ticket {
			run.SetStep(key, memo)
		}
	}
	return &run, nil
}

// Replace implements store.Workflows.
func (m *Store) Replace(_ context.Context, h store.Hold, run *store.Run) (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.held(h) == nil {
		return false, nil
	}
	m.runs[run.ID] = clone(run)
	m.requeue(run)
	return true, nil
}

// JoinLock implements store.Workflows.
func (m *Store) JoinLock(_ context.Context, key string, t store.LockTicket) (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	queue := m.locks[key]
	if slices.ContainsFunc(queue, func(other store.LockTicket) bool { return other.ID == t.ID }) {
		return true, nil
	}
	if len(queue) >= store.MaxLockQueue {
		return false, nil
	}
	if m.locks == nil {
		m.locks = map[string][]store.LockTicket{}
	}
	m.locks[key] = append(queue, t)
	return true, nil
}

// LeaveLock implements store.Workflows.
func (m *Store) LeaveLock(_ context.Context, key, ticket string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if queue := slices.DeleteFunc(m.locks[key], func(t store.LockTicket) bool { return t.ID == ticket }); len(queue) > 0 {
		m.locks[key] = queue
	} else {
		delete(m.locks, key)
	}
	return nil
}

// LockQueue implements store.Workflows.
func (m *Store) LockQueue(_ context.Context, key string, limit int) ([]store.LockTicket, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	queue := m.locks[key]
	return slices.Clone(queue[:min(len(queue), limit)]), nil
}

func takeGrant(run *store.Run, g store.Grant) bool {
	key := store.ResultKey(g.Result.Ticket)
	if run.Steps[g.Key].Ticket != g.Result.Ticket || run.Steps[key].Ended() {
		return false
	}
	g.Result.Version = run.Version + 1
	run.SetStep(key, g.Result)
	return true
}
