package memstore

import (
	"context"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/internal/times"
	"github.com/tenure/tenure/runner/internal/store"
)

// Insert implements store.Runs.
func (m *Store) Insert(_ context.Context, runs []*store.Run) ([]store.Inserted, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	results := make([]store.Inserted, len(runs))
	for i, run := range runs {
		switch old := m.runs[run.ID]; {
		case old != nil:
			results[i].Existing = clone(old)
		case run.Slot && m.slotTaken(run):
			results[i].Blocked = true
		default:
			m.add(run)
		}
	}
	return results, nil
}

// add stores a new run. The caller holds mu.
func (m *Store) add(run *store.Run) {
	m.runs[run.ID], m.created[run.ID] = clone(run), len(m.created)
	m.requeue(run)
}

// slotTaken reports whether another run has the slot that run wants. The caller holds mu.
func (m *Store) slotTaken(run *store.Run) bool {
	for id := range m.queued {
		if other := m.runs[id]; other.Slot && other.Group == run.Group && id != run.ID {
			return true
		}
	}
	return false
}

// requeue notes a run's queue. The caller holds mu.
func (m *Store) requeue(run *store.Run) {
	if delete(m.queued, run.ID); run.Queue != "" {
		m.queued[run.ID] = m.created[run.ID]
	}
}

// Get implements store.Runs.
func (m *Store) Get(_ context.Context, id string) (*store.Run, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if run := m.runs[id]; run != nil {
		return clone(run), nil
	}
	return nil, store.ErrNotFound
}

// GetOutcome implements store.Runs.
func (m *Store) GetOutcome(_ context.Context, id string) (*store.Run, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.runs[id] == nil {
		return nil, store.ErrNotFound
	}
	run := *m.runs[id]
	run.FirstInput = ""
	run.Input, run.Steps, run.Inbox, run.SignalKeys, run.Progress, run.History = "", nil, nil, nil, nil, nil
	return &run, nil
}

// GetRest implements store.Runs.
func (m *Store) GetRest(ctx context.Context, id string, known store.Known) (*store.Run, error) {
	run, err := m.Get(ctx, id)
	if err == nil {
		keepRest(run, known)
	}
	return run, err
}

func keepRest(run *store.Run, known store.Known) {
	run.History, run.SignalKeys, run.Whole = nil, nil, &store.Counts{Steps: len(run.Steps), Signals: len(run.Inbox)}
	maps.DeleteFunc(run.Steps, func(_ string, memo store.Step) bool { return !known.Lacks(memo) })
	run.Inbox = slices.DeleteFunc(run.Inbox, func(s store.Signal) bool { return !known.LacksSignal(s) })
}

// held returns the run if it is as held. The caller holds mu.
func (m *Store) held(h store.Hold) *store.Run {
	if run := m.runs[h.ID]; run != nil && run.Hold() == h {
		return run
	}
	return nil
}

// SaveStep implements store.Runs.
func (m *Store) SaveStep(_ context.Context, h store.Hold, w store.StepWrite) (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	run := m.held(h)
	if run == nil {
		return false, nil
	}
	old := run.Steps[w.Key]
	repeated := old.Ended() && old.EndedAt.Equal(w.Step.EndedAt)
	if old.Ended() && !w.Step.Ended() && !w.Reopen || w.Version != nil && *w.Version != run.Version && !repeated {
		return false, nil
	}
	if w.Step.Round != 0 && old.Round > w.Step.Round {
		return false, nil
	}
	if w.Apply(run); w.Format != 0 {
		run.Format = w.Format
	}
	run.Inbox = slices.DeleteFunc(run.Inbox, func(s store.Signal) bool { return s.ID == w.Consume })
	return true, nil
}

// SaveProgress implements store.Runs.
func (m *Store) SaveProgress(_ context.Context, h store.Hold, p store.Progress) (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	run := m.held(h)
	if run == nil || run.Progress != nil && run.Progress.Seq > p.Seq {
		return false, nil
	}
	run.Progress = &p
	return true, nil
}

// Move implements store.Runs.
func (m *Store) Move(_ context.Context, move store.Move) (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch run := m.held(move.From); {
	case run == nil || move.Version != nil && *move.Version != run.Version:
		return false, nil
	case move.To.Slot && !run.Slot && m.slotTaken(run):
		return false, store.ErrOverlap
	default:
		move.Apply(run)
		m.requeue(run)
		return true, nil
	}
}

// MarkRelay implements store.Runs.
func (m *Store) MarkRelay(_ context.Context, ids []string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, id := range ids {
		if run := m.runs[id]; run != nil && run.Parent != nil {
			run.Relay = true
		}
	}
	return nil
}

// Post implements store.Runs.
func (m *Store) Post(_ context.Context, id string, msg store.Message) (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	run := m.runs[id]
	switch {
	case run == nil || run.Ended() || msg.Start != "" && run.Job != msg.Start:
		return false, nil
	case msg.Cancel:
		run.Cancel = true
	case msg.Signal != nil:
		if !takeSignal(run, *msg.Signal, msg.SignalKey) {
			return false, nil
		}
	case msg.Grant != nil:
		if !takeGrant(run, *msg.Grant) {
			return false, nil
		}
	case !takeReport(run, *msg.Report):
		return false, nil
	}
	if run.Version++; run.State == store.Waiting || run.State == store.Pending && msg.Cancel {
		run.Due = times.Earliest(run.Due, msg.At)
	}
	// On a clock that stands still, a map would otherwise go before its other items, and wake for each.
	if msg.Report != nil && run.Steps[store.StartKey(msg.Report.Child.Parent.Key)].Item {
		m.queued[id] = len(m.created)
	}
	return true, nil
}

func takeSignal(run *store.Run, s store.Signal, key string) bool {
	if len(run.Inbox) >= store.MaxInbox || slices.Contains(run.SignalKeys, key) || sizeOf(run) >= store.MaxPostedBytes {
		return false
	}
	s.Version = run.Version + 1
	if run.Inbox = append(run.Inbox, s); key != "" {
		run.SignalKeys = append(run.SignalKeys, key)
	}
	return true
}

func takeReport(run *store.Run, r store.Report) bool {
	key := r.Child.Parent.Key
	start := run.Steps[store.StartKey(key)]
	if !r.Child.ChildOf(run) || start.Child != r.Child.ID || start.ChildRetries > r.Child.Retries || run.Steps[key].Ended() ||
		r.Result.Output != "" && full(run.Steps) {
		return false
	}
	r.Result.Version = run.Version + 1
	run.SetStep(key, r.Result)
	return true
}

// full encodes the memos, which is slow, only if they may be near their limit.
func full(memos map[string]store.Step) bool {
	const fieldsAndFailure = 4 << 10
	rough := 0
	for _, memo := range memos {
		rough += fieldsAndFailure + len(memo.Output) + len(memo.Input)
	}
	return rough > store.MaxStepBytes/2 && sizeOf(memos) >= store.MaxStepBytes
}

func sizeOf[T any](document T) int {
	raw, _ := bson.Marshal(document) // The documents have only types that BSON has.
	return len(raw)
}
