package runner

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/tenure/tenure/runner/internal/payload"
	"github.com/tenure/tenure/runner/internal/store"
)

// State is where a run stands.
type State string

// The states. The last three are final.
const (
	StatePending   State = "pending"   // waits for its time, a retry or a node
	StateRunning   State = "running"   // a node is making an attempt
	StateWaiting   State = "waiting"   // parked in a sleep, a step's retry, or a wait for a signal or a child
	StateSucceeded State = "succeeded" // has its result
	StateFailed    State = "failed"    // has failed for good
	StateCancelled State = "cancelled" // was stopped by Runner.Cancel
)

// Outcome is how an entry of a run's history ended.
type Outcome string

// The outcomes. Only a failed one spends an attempt.
const (
	OutcomeSucceeded   Outcome = "succeeded"
	OutcomeFailed      Outcome = "failed"
	OutcomeCancelled   Outcome = "cancelled"
	OutcomeParked      Outcome = "parked"
	OutcomeSnoozed     Outcome = "snoozed"     // see Snooze
	OutcomeContinued   Outcome = "continued"   // see Continue
	OutcomeInterrupted Outcome = "interrupted" // by a shutdown or the end of a term, and resumed elsewhere
	OutcomeCompensated Outcome = "compensated" // the compensations have run
)

// RunInfo describes a run.
type RunInfo struct {
	ID    string `json:"id"`
	Job   string `json:"job"`
	State State  `json:"state"`
	// Schedule and Tick are set for a scheduled run, and Parent for a child.
	Schedule string    `json:"schedule,omitempty"`
	Tick     time.Time `json:"tick,omitzero"`
	Parent   string    `json:"parent,omitempty"`
	// Priority and Key are those of [WithPriority] and [WithKey].
	Priority int    `json:"priority,omitempty"`
	Key      string `json:"key,omitempty"`
	// Generation counts the times that the run has continued.
	Generation int `json:"generation,omitempty"`
	// Attempt is the number of the current, next or last attempt, and Node where the last one began.
	Attempt int    `json:"attempt"`
	Node    string `json:"node,omitempty"`

	CreatedAt time.Time `json:"createdAt"`
	// StartedAt is when the first attempt began, and AttemptStartedAt when a running one did.
	StartedAt        time.Time `json:"startedAt,omitzero"`
	AttemptStartedAt time.Time `json:"attemptStartedAt,omitzero"`
	// DueAt is when a pending or waiting run goes on, and zero if only a message can wake it.
	DueAt   time.Time `json:"dueAt,omitzero"`
	EndedAt time.Time `json:"endedAt,omitzero"`

	CancelRequested bool `json:"cancelRequested,omitempty"`
	// Failure is the final one. On a run that has not ended it means that compensation is under way.
	Failure *Failure `json:"failure,omitempty"`
}

// RunDetails is all that is stored of a run.
type RunDetails struct {
	RunInfo
	// Blocked is set for a run that is due, and waits for more than its turn.
	Blocked *Blocked          `json:"blocked,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`
	Input   json.RawMessage   `json:"input"`
	Output  json.RawMessage   `json:"output,omitempty"`
	// Progress is the last heartbeat's.
	Progress json.RawMessage `json:"progress,omitempty"`
	// History has the last 20 times that a node took the run up, oldest first, less a running one.
	History []AttemptInfo `json:"history"`
	// Steps are in the order in which they began.
	Steps []StepInfo `json:"steps"`
	// Signals and Updates name the signals and the requests that the run has not taken yet.
	Signals []string `json:"signals,omitempty"`
	Updates []string `json:"updates,omitempty"`
	// Waits is what an unfinished run waits for. Each child that has not ended counts, unless detached.
	Waits []WaitInfo `json:"waits,omitempty"`
	// Queries has what the run has published, by name, and Locks the keys that it holds.
	Queries map[string]json.RawMessage `json:"queries,omitempty"`
	Locks   []string                   `json:"locks,omitempty"`
}

// AttemptInfo is an entry of a run's history. An attempt that parks or moves has several.
type AttemptInfo struct {
	Number    int       `json:"number"`
	Node      string    `json:"node"`
	Token     int64     `json:"token,omitempty"`
	StartedAt time.Time `json:"startedAt"`
	EndedAt   time.Time `json:"endedAt"`
	Outcome   Outcome   `json:"outcome"`
	Failure   *Failure  `json:"failure,omitempty"`
	// Progress is its last heartbeat's.
	Progress json.RawMessage `json:"progress,omitempty"`
}

// StepInfo describes a step.
type StepInfo struct {
	Name string `json:"name"`
	// Kind is "step", "sleep", "signal", "child", "compensation" where one was stored, or "undo"
	// where it was run; or "select", "map", "patch", "lock", "unlock", "cancel" of a child, "update"
	// for the wait for a request, or "answer" for its handler.
	Kind      string    `json:"kind"`
	StartedAt time.Time `json:"startedAt"`
	EndedAt   time.Time `json:"endedAt,omitzero"`
	// DueAt is when an unfinished step wakes, times out or is tried again.
	DueAt    time.Time       `json:"dueAt,omitzero"`
	Attempts int             `json:"attempts,omitempty"`
	Output   json.RawMessage `json:"output,omitempty"`
	// Failure is final if the step has ended, and otherwise that of its last try.
	Failure *Failure `json:"failure,omitempty"`
	// Child is the id of the run that a child or an undo started.
	Child string `json:"child,omitempty"`
	// Won is the case that a select chose.
	Won string `json:"won,omitempty"`
}

// DescribeRun returns a run with its history and steps. A value that this runner cannot decode is given
// as a JSON string of what is stored.
func (r *Runner) DescribeRun(ctx context.Context, id string) (RunDetails, error) {
	var blocked *Blocked
	run, err := r.backend.Store.Get(ctx, id)
	if err == nil {
		blocked, err = r.blocked(ctx, run)
	}
	if err != nil {
		return RunDetails{}, fmt.Errorf("describe run %.300q: %w", id, err)
	}
	reveal(r.env.Codec, run)
	d := RunDetails{
		RunInfo: describeRun(run), Blocked: blocked, Labels: decodeLabels(run.Labels), Input: rawJSON(run.Input), Output: rawJSON(run.Output),
		History: []AttemptInfo{}, Steps: describeSteps(run),
	}
	if run.Progress != nil {
		d.Progress = rawJSON(run.Progress.Value)
	}
	for _, a := range run.History {
		d.History = append(d.History, AttemptInfo{
			Number: a.Number, Node: a.Node, Token: a.Token, StartedAt: a.StartedAt, EndedAt: a.EndedAt,
			Outcome: Outcome(a.Outcome), Failure: fromFailure(a.Failure), Progress: rawJSON(a.Progress),
		})
	}
	d.describeWorkflow(run)
	return d, nil
}

func describeRun(run *store.Run) RunInfo {
	info := RunInfo{
		ID: run.ID, Job: run.Job, State: State(run.State), Attempt: run.AttemptNumber(), Node: run.Node, Generation: run.Generation,
		CreatedAt: run.CreatedAt, StartedAt: run.StartedAt, EndedAt: run.EndedAt,
		CancelRequested: run.Cancel, Failure: fromFailure(run.Failure), Priority: run.Priority, Key: run.Key,
	}
	if run.Origin != nil {
		info.Schedule, info.Tick = run.Origin.Schedule, run.Origin.Tick
	}
	if run.Parent != nil {
		info.Parent = run.Parent.ID
	}
	switch run.State {
	case store.Running:
		info.StartedAt, info.AttemptStartedAt = run.FirstStart(), run.ClaimedAt
	case store.Pending, store.Waiting:
		info.DueAt = unlessNever(run.Due)
	}
	return info
}

// stepKeys is in the order in which the memos began. A map comes before its items.
func stepKeys(run *store.Run) []string {
	return slices.SortedFunc(maps.Keys(run.Steps), func(a, b string) int {
		x, y := run.Steps[a], run.Steps[b]
		return cmp.Or(x.Seq-y.Seq, len(x.Name)-len(y.Name), cmp.Compare(x.Name, y.Name))
	})
}

func describeSteps(run *store.Run) []StepInfo {
	steps := []StepInfo{}
	for _, key := range stepKeys(run) {
		memo := run.Steps[key]
		if !store.Named(memo.Kind) {
			continue
		}
		outcome := memo
		if memo.Child != "" {
			outcome = run.Steps[store.ResultKey(key)]
		}
		info := StepInfo{
			Name: memo.Name, Kind: memo.Kind, StartedAt: memo.StartedAt, Attempts: memo.Attempts, Child: memo.Child, Won: memo.Won,
			EndedAt: outcome.EndedAt, Output: rawJSON(outcome.Output), Failure: fromFailure(outcome.Failure),
		}
		if !memo.Ended() {
			info.DueAt = unlessNever(memo.Due)
		}
		steps = append(steps, info)
	}
	return steps
}

func unlessNever(t time.Time) time.Time {
	if t.Before(store.Never()) {
		return t
	}
	return time.Time{}
}

func rawJSON(text string) json.RawMessage {
	if text == "" {
		return nil
	}
	if payload.Encoded(text) {
		return json.RawMessage(strconv.Quote(text))
	}
	return json.RawMessage(text)
}
