package lifecycle

import (
	"slices"

	"github.com/tenure/tenure/runner/internal/store"
)

// CanRetry says why a run cannot be retried, or returns nil.
func CanRetry(run *store.Run) error {
	switch {
	case run.State != store.Failed && run.State != store.Cancelled:
		return store.Invalid("its state is %s, and only a failed or cancelled run can be retried", run.State)
	case len(run.StepsOfKind(store.KindUndo)) > 0:
		return store.Invalid("its compensations have run, so its finished steps no longer hold; start a new run, or retry the run of a compensation that failed")
	}
	return nil
}

func (t *transition) retry() error {
	run := t.run
	if err := CanRetry(run); err != nil {
		return err
	}
	if PhaseOf(run) == Reporting {
		return ErrMustReport
	}
	slot := run.Unique != "" || run.Origin != nil && run.Origin.Exclusive
	t.Move.To = store.Status{Slot: slot, Retries: run.Retries + 1, ParentRetries: t.ParentRetries}
	t.queue(store.Pending, t.Now)
	t.Move.To.OnEnd = run.OnEnd
	for _, s := range run.Inbox {
		if _, request := s.Update(); request { // Its sender has been told that the run ended first.
			t.Move.Withdraw = append(t.Move.Withdraw, s.ID)
		}
	}
	later, err := fromStep(run, t.FromStep)
	again := reopened(run)
	t.Move.To.Rewind = rewind(run, again, later)
	t.Move.Reopen, t.Move.Forget = true, slices.Compact(slices.Sorted(slices.Values(append(again, later...))))
	return err
}

// rewind gives the run's Rewind after a retry that reopens some memos, and forgets those from a step on.
func rewind(run *store.Run, reopened, later []string) *store.Rewind {
	startsRuns := func(key string) bool {
		memo := run.Steps[key]
		return memo.Kind == store.KindMap || memo.Kind == store.KindChild && !memo.Item
	}
	// After an earlier retry, the run may have children of which it has no memo.
	if len(later) == 0 || run.Retries == 0 && !slices.ContainsFunc(later, startsRuns) {
		return run.Rewind
	}
	next := &store.Rewind{Count: 1, Retries: run.Retries + 1}
	if run.Rewind != nil {
		next.Count += run.Rewind.Count
	}
	for _, key := range reopened {
		if startsRuns(key) && !slices.Contains(later, key) {
			next.Kept = append(next.Kept, key)
		}
	}
	return next
}

// fromStep picks the memos of the named step, and of all that began after it.
func fromStep(run *store.Run, name string) ([]string, error) {
	if name == "" {
		return nil, nil
	}
	first, stored := run.Steps[store.KeyOf(name)]
	if !stored {
		return nil, store.Invalid("it has no step %q", name)
	}
	later := map[string]bool{}
	for key, memo := range run.Steps {
		if memo.Seq >= first.Seq && memo.Kind != store.KindCancel {
			later[store.BaseKey(key)] = true
		}
	}
	var keys []string
	for key, memo := range run.Steps {
		if later[store.BaseKey(key)] || memo.Kind == store.KindCancel && memo.Seq > first.Seq {
			keys = append(keys, key)
		}
	}
	return keys, nil
}

// reopened picks the memos that would make a retried run fail again in the same way.
func reopened(run *store.Run) []string {
	var keys []string
	for key, memo := range run.Steps {
		switch memo.Kind {
		case store.KindChild:
			if run.Steps[store.CancelKey(key)].Ended() { // The job meant it to stop.
				continue
			}
			resultKey := store.ResultKey(key)
			if result, reported := run.Steps[resultKey]; !reported || result.Failure != nil && (memo.Aborted || !handled(run, resultKey)) {
				keys = append(keys, key, resultKey)
			}
		case store.KindLock:
			// The run's end freed the lock, so it must be taken again.
			_, unlocked := run.Steps[store.UnlockKey(key)]
			if !unlocked && memo.GivenUp != store.ByCancel && (memo.GivenUp == "" || !handled(run, key)) {
				keys = append(keys, key)
			}
		case store.KindAnswer:
			if !memo.Ended() { // A sender may have had any other answer.
				keys = append(keys, key)
			}
		case store.KindResult, store.KindCompensation, store.KindUndo, store.KindUnlock, store.KindAnswered:
		case store.KindSleep: // One that is under way keeps its end.
			if memo.GivenUp == store.ByDeadline && !handled(run, key) {
				keys = append(keys, key)
			}
		default:
			// The loser of a race has not failed, and must stay the loser.
			if !memo.Ended() || memo.Failure != nil && memo.GivenUp != store.ByCancel && !handled(run, key) {
				keys = append(keys, key)
			}
		}
	}
	if slices.ContainsFunc(keys, func(key string) bool { return run.Steps[key].Failure != nil }) {
		keys = append(keys, givenUpLast(run)...)
	}
	slices.Sort(keys)
	return keys
}

// givenUpLast picks the calls that the job cancelled, and after which it began nothing. Beside a
// failure that it did not handle, that was because of the failure.
func givenUpLast(run *store.Run) (keys []string) {
	var last int
	for _, memo := range run.Steps {
		if memo.GivenUp == "" {
			last = max(last, memo.Seq)
		}
	}
	for key, memo := range run.Steps {
		if memo.GivenUp == store.ByCancel && memo.LastSeq >= last {
			keys = append(keys, key)
		}
	}
	return keys
}

// handled reports whether the job went on from a failure. Forgetting such a failure could make the
// run take both branches. If the last attempt could not say, any step that began later counts.
func handled(run *store.Run, key string) bool {
	if h := run.Handled; h != nil && h.Retries == run.Retries {
		return slices.Contains(h.Keys, key)
	}
	failed := run.Steps[key]
	if run.Failure != nil && failed.Name == run.Failure.Step {
		return false
	}
	for _, other := range run.Steps {
		if other.Name != failed.Name && other.Kind != store.KindResult && !other.StartedAt.Before(failed.EndedAt) {
			return true
		}
	}
	return false
}
