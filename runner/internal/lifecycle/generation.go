package lifecycle

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/store"
)

// A generation keeps this many of the latest answers to updates, and bytes of them.
const (
	keptAnswers     = store.KeptSignalKeys
	keptAnswerBytes = 1 << 20
)

// nextGeneration begins the run afresh, with a new input.
func (t *transition) nextGeneration() {
	run, was := t.run, t.Move.To
	t.record(OutcomeContinued, nil)
	t.Move.To = store.Status{Slot: was.Slot, Retries: was.Retries, ParentRetries: was.ParentRetries, Rewind: was.Rewind, OnEnd: was.OnEnd}
	t.queue(store.Pending, t.Now)
	t.Move.Next = &store.Continuation{
		Generation: run.Generation + 1, Input: t.Output, FirstInput: cmp.Or(run.FirstInput, run.Input), Steps: answers(run),
	}
}

// Restart returns the run that takes the place of an ended one when a signal comes with a start. It
// is the next generation, so that the keys of its steps and the ids of its children are new.
func Restart(old, fresh *store.Run) (*store.Run, error) {
	switch {
	case old.State == store.Failed:
		return nil, fmt.Errorf("%w: it failed; retry it, or use another id", ErrEnded)
	case old.Parent != nil || old.Origin != nil:
		return nil, fmt.Errorf("%w: it %s, and belongs to its parent or schedule", ErrEnded, old.State)
	}
	run := *fresh
	run.Generation, run.Claims, run.Version = old.Generation+1, old.Claims+1, old.Version+1
	run.Format, run.Steps = run.OldestFormat(), answers(old)
	run.SignalKeys, run.Inbox = slices.Concat(old.LatestSignalKeys(), fresh.SignalKeys), nil
	for _, s := range old.Inbox {
		if _, request := s.Update(); request { // As after a retry, its sender may send it again.
			run.SignalKeys = slices.DeleteFunc(run.SignalKeys, func(key string) bool { return key == s.ID })
		} else if old.State == store.Succeeded {
			run.Inbox = append(run.Inbox, s)
		}
	}
	signal := fresh.Inbox[0]
	signal.Version = run.Version
	run.Inbox = append(run.Inbox, signal)
	return &run, nil
}

// answers gives the memos that outlast a generation: its latest answers to updates, which their
// senders may have yet to read. Each has its place among them as its Round.
func answers(run *store.Run) map[string]store.Step {
	all := run.StepsOfKind(store.KindAnswered)
	slices.SortFunc(all, func(a, b store.Step) int { return a.Round - b.Round })
	for _, wait := range slices.Concat(run.StepsOfKind(store.KindUpdate), run.StepsOfKind(store.KindSelect)) {
		if wait.Ticket == "" {
			continue
		}
		answer := run.Steps[store.AnswerKey(store.KeyOf(wait.Name))]
		if !answer.Ended() {
			answer.EndedAt = wait.EndedAt
			answer.Failure = &store.Failure{Code: failure.CodeCancelled, Message: "the run went on to its next generation before the handler had finished"}
		}
		all = append(all, store.Step{Kind: store.KindAnswered, Ticket: wait.Ticket, EndedAt: answer.EndedAt, Output: answer.Output, Failure: answer.Failure})
	}
	slices.SortStableFunc(all, func(a, b store.Step) int { return a.EndedAt.Compare(b.EndedAt) })
	kept, bytes := map[string]store.Step{}, 0
	for i, answer := range slices.Backward(all) {
		if bytes += answer.Size(); len(kept) == keptAnswers || bytes > keptAnswerBytes {
			break
		}
		answer.Round, answer.Claims = i, run.Claims
		kept[store.AnswerKey(store.KeyOf(answer.Ticket))] = answer
	}
	return kept
}
