package dashboard

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tenure/tenure/runner"
)

const (
	stepsPerPage = 200
	// keptAttempts is the length of a full history.
	keptAttempts = 20
)

// A span is a row of the timeline: an attempt, or a step.
type span struct {
	Key, Name, Detail string
	Step, Open        bool
	Status            string
	From, To, Due     time.Time // To is zero until it has ended
	X, Width          string    // percentages

	// Gap says what happened before an attempt that the history does not show.
	Gap string

	Token   int64
	Child   string
	Failure *runner.Failure
	Value   value
}

// timeline puts the attempts and a page of the steps on one axis, in the order in which they began.
// Page 0 is the last.
func timeline(details runner.RunDetails, page int, now time.Time) run {
	pages := max((len(details.Steps)+stepsPerPage-1)/stepsPerPage, 1)
	page = min(cmp.Or(page, pages), pages)
	v := run{
		RunDetails: details, Spans: attemptSpans(details), Earlier: page - 1,
		FirstStep: (page-1)*stepsPerPage + 1, LastStep: min(page*stepsPerPage, len(details.Steps)),
	}
	if page < pages {
		v.Later = page + 1
	}
	for _, step := range details.Steps[v.FirstStep-1 : v.LastStep] {
		v.Spans = append(v.Spans, stepSpan(details.RunInfo, step))
	}
	if len(v.Spans) == 0 {
		return v
	}
	slices.SortStableFunc(v.Spans, func(a, b span) int { return a.From.Compare(b.From) })
	from, to := v.Spans[0].From, cmp.Or(details.EndedAt, now)
	v.Length = max(to.Sub(from), time.Millisecond)
	for i := range v.Spans {
		s := &v.Spans[i]
		const sliver = 0.8 // so that an instant can be seen
		share := func(d time.Duration) float64 { return min(max(100*d.Seconds()/v.Length.Seconds(), 0), 100) }
		width := max(share(cmp.Or(s.To, to).Sub(s.From)), sliver)
		s.X, s.Width = fmt.Sprintf("%.2f%%", min(share(s.From.Sub(from)), 100-width)), fmt.Sprintf("%.2f%%", width)
	}
	return v
}

// attemptSpans has one span for an attempt, however often it has parked and gone on.
func attemptSpans(details runner.RunDetails) (spans []span) {
	entries := historyOf(details)
	unwinding, generation := unwindingFrom(details, entries), details.Generation
	for _, a := range entries {
		if a.Outcome == runner.OutcomeContinued {
			generation--
		}
	}
	for i, a := range entries {
		s := span{
			Key: fmt.Sprint("attempt ", a.Number, a.StartedAt.UnixMilli()), Name: fmt.Sprint("Attempt ", a.Number), Detail: a.Node,
			Status: string(a.Outcome), From: a.StartedAt, To: a.EndedAt, Token: a.Token, Failure: a.Failure, Value: progressOf(a.Progress),
		}
		if i >= unwinding {
			s.Name = "Clean-up"
		}
		if a.Outcome == runner.OutcomeParked {
			s.Status, s.To = endOfWait(details.RunInfo, entries[i+1:])
		}
		switch {
		case i == 0:
			if len(details.History) >= keptAttempts && !a.StartedAt.Equal(details.StartedAt) {
				s.Gap = fmt.Sprintf("Earlier attempts are no longer kept: a run keeps the last %d times that it was taken up.", keptAttempts)
			}
		case entries[i-1].Outcome == runner.OutcomeContinued:
			generation++
			s.Gap = fmt.Sprintf("The run continued here, as generation %d. Only the steps of the last generation are kept.", generation)
		case i < unwinding && retriedBetween(entries[i-1], a):
			s.Gap = "The run was retried here, and its attempts count from 1 again."
		case entries[i-1].Outcome == runner.OutcomeParked && spans[len(spans)-1].Name == s.Name:
			begun := spans[len(spans)-1]
			s.Key, s.From, s.Gap, s.Value = begun.Key, begun.From, begun.Gap, cmp.Or(s.Value, begun.Value)
			spans = spans[:len(spans)-1]
		}
		s.Open = i == len(entries)-1 && (a.EndedAt.IsZero() && len(details.Steps) == 0 || s.Value.Text != "" || s.Value.Log)
		spans = append(spans, s)
	}
	return spans
}

// historyOf adds the attempt that is running.
func historyOf(details runner.RunDetails) []runner.AttemptInfo {
	if details.State != runner.StateRunning {
		return details.History
	}
	running := runner.AttemptInfo{Number: details.Attempt, Node: details.Node, StartedAt: details.AttemptStartedAt, Outcome: "running"}
	// Until its first heartbeat, the run's progress is still that of an earlier attempt. A Go job goes on
	// from there. A command begins anew, and marks its output so that no two attempts store the same.
	stored := slices.ContainsFunc(details.History, func(a runner.AttemptInfo) bool { return slices.Equal(a.Progress, details.Progress) })
	if !stored || !progressOf(details.Progress).Log {
		running.Progress = details.Progress
	}
	return append(slices.Clip(details.History), running)
}

// unwindingFrom returns the first entry that came after the run's final failure, to cancel its children
// or run its compensations. Those keep the number of the last attempt.
func unwindingFrom(details runner.RunDetails, entries []runner.AttemptInfo) int {
	if details.Failure == nil {
		return len(entries)
	}
	undone := details.Failure.Code == runner.CodeCompensationFailed
	for i, a := range slices.Backward(entries) {
		if spent(a) && a.Failure != nil && a.Failure.Code != runner.CodeCompensationFailed {
			if undone || a.Failure.Code == details.Failure.Code {
				return i + 1
			}
			break
		}
	}
	return len(entries)
}

func spent(a runner.AttemptInfo) bool {
	return a.Outcome == runner.OutcomeFailed || a.Outcome == runner.OutcomeCancelled
}

func retriedBetween(before, after runner.AttemptInfo) bool {
	return after.Number < before.Number || after.Number == 1 && before.Number == 1 && spent(before)
}

// endOfWait says what became of an attempt that parked, given the entries after it.
func endOfWait(of runner.RunInfo, later []runner.AttemptInfo) (status string, at time.Time) {
	switch {
	case len(later) > 0: // Unless the next entry goes on with it, only a cancel can have ended it.
		return string(runner.StateCancelled), later[0].StartedAt
	case of.EndedAt.IsZero():
		return string(runner.StateWaiting), time.Time{}
	}
	return string(of.State), of.EndedAt
}

func stepSpan(of runner.RunInfo, step runner.StepInfo) span {
	s := span{
		Key: "step " + step.Kind + " " + step.Name, Name: step.Name, Step: true, From: step.StartedAt, To: step.EndedAt,
		Due: step.DueAt, Child: step.Child, Failure: step.Failure, Value: jsonOf(step.Output),
	}
	var detail []string
	if step.Kind != "step" {
		detail = append(detail, step.Kind)
	}
	if step.Won != "" {
		detail = append(detail, step.Won+" won")
	}
	if step.Attempts > 1 {
		detail = append(detail, fmt.Sprint(step.Attempts, " tries"))
	}
	s.Detail = strings.Join(detail, ", ")
	switch ended := !step.EndedAt.IsZero(); {
	case ended && step.Failure != nil && step.Failure.Code == runner.CodeCancelled: // such as the loser of a race
		s.Status = "cancelled"
	case ended && step.Failure != nil:
		s.Status, s.Open = "failed", true
	case ended && step.Kind == "compensation": // It has not run: that is an "undo".
		s.Status = "stored"
	case ended:
		s.Status = "succeeded"
	case of.EndedAt.IsZero():
		s.Status = "waiting"
	default:
		s.Status, s.To, s.Due = "unfinished", of.EndedAt, time.Time{}
	}
	return s
}
