package runner

import (
	"encoding/json"
	"maps"
	"strings"
	"time"

	"github.com/tenure/tenure/runner/internal/payload"
	"github.com/tenure/tenure/runner/internal/store"
)

// WaitInfo is one thing that a run waits for.
type WaitInfo struct {
	// Step names the step that waits. A select has an entry for each of its cases.
	Step string `json:"step"`
	// Kind is "signal", "update", "timer", "child", "map", "lock", or "retry" for a step's next try.
	// Name is the signal's, the update's, the timer's, the child's or the map's, or the lock's key.
	Kind string `json:"kind"`
	Name string `json:"name,omitempty"`
	// Until is when the wait ends in any case, and zero if it has no such end.
	Until time.Time `json:"until,omitzero"`
}

// describeWaits counts every unfinished child, because a job's wait for one is not stored.
func describeWaits(run *store.Run) (waits []WaitInfo) {
	if run.Ended() {
		return nil
	}
	for _, key := range stepKeys(run) {
		memo := run.Steps[key]
		wait := WaitInfo{Step: memo.Name, Name: memo.Name, Until: unlessNever(memo.Due)}
		if !memo.Deadline.IsZero() {
			wait.Until = memo.Deadline
		}
		switch {
		case memo.Child != "" && !memo.Item && !memo.Detached && !run.Steps[store.ResultKey(key)].Ended():
			wait.Kind = store.KindChild
		case memo.Ended() || memo.Due.IsZero() || memo.Kind == store.KindAwait || run.Failure != nil:
			continue
		case memo.Awaits != "":
			for line := range strings.Lines(memo.Awaits) {
				wait.Kind, wait.Name, _ = strings.Cut(strings.TrimSuffix(line, "\n"), "\t")
				waits = append(waits, wait)
			}
			continue
		case memo.Kind == store.KindSleep:
			wait.Kind = "timer"
		case memo.Kind == store.KindSignal: // The first release did not store which.
			wait.Kind, wait.Name = store.KindSignal, ""
		default:
			wait.Kind = "retry"
		}
		waits = append(waits, wait)
	}
	return waits
}

// describeWorkflow fills in what a plain run lacks.
func (d *RunDetails) describeWorkflow(run *store.Run) {
	d.Waits = describeWaits(run)
	for _, s := range run.Inbox {
		if update, request := s.Update(); request {
			d.Updates = append(d.Updates, update)
		} else {
			d.Signals = append(d.Signals, s.Name)
		}
	}
	for _, q := range run.Queries {
		if d.Queries == nil {
			d.Queries = map[string]json.RawMessage{}
		}
		d.Queries[q.Name] = rawJSON(q.Value)
	}
	for _, lock := range run.OpenLocks() {
		if lock.Ended() && run.WantsLock(lock) {
			d.Locks = append(d.Locks, lock.Lock)
		}
	}
}

// revealed gives a stored value as JSON if the codec can, and otherwise as it is.
func revealed(codec Codec, stored string) string {
	if text, err := payload.Decode(codec, stored); err == nil && json.Valid([]byte(text)) {
		return text
	}
	return stored
}

// reveal gives a run's payloads as JSON, where the codec can.
func reveal(codec Codec, run *store.Run) {
	open := func(stored string) string { return revealed(codec, stored) }
	if codec == nil {
		return
	}
	run.Input, run.Output, run.Queries = open(run.Input), open(run.Output), maps.Clone(run.Queries)
	if p := run.Progress; p != nil {
		run.Progress = &store.Progress{Value: open(p.Value)}
	}
	for key, memo := range run.Steps {
		memo.Output = open(memo.Output)
		run.Steps[key] = memo
	}
	for key, q := range run.Queries {
		q.Value = open(q.Value)
		run.Queries[key] = q
	}
	for i, entry := range run.History {
		run.History[i].Progress = open(entry.Progress)
	}
}
