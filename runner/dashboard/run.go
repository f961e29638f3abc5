package dashboard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tenure/tenure/runner"
)

const (
	stepsPerPage = 200
	maxChildren  = 20
	// keptAttempts is the length of a full history.
	keptAttempts = 20
)

type run struct {
	runner.RunDetails
	Spans []span
	// Length is that of the timeline.
	Length time.Duration
	// The page has the steps from FirstStep through LastStep, counted from 1.
	FirstStep, LastStep int
	// Earlier and Later are the numbers of the adjacent pages of steps, or 0.
	Earlier, Later int
	Children       runner.RunPage
	Control        bool
}

func (v run) subject() string { return v.ID }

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

func (d *dashboard) run(ctx context.Context, at visit) (run, error) {
	id := at.query.Get("id")
	if id == "" {
		return run{}, badRequest("It lacks the run's id.")
	}
	steps, err := strconv.Atoi(cmp.Or(at.query.Get("steps"), "0"))
	if err != nil || steps < 0 {
		return run{}, badRequest("Give steps as the number of a page.")
	}
	details, err := d.runner.DescribeRun(ctx, id)
	if errors.Is(err, runner.ErrNotFound) {
		return run{}, d.noSuchRun(ctx, id)
	} else if err != nil {
		return run{}, err
	}
	v := timeline(details, steps, time.Now())
	v.Control = at.denied == nil
	v.Children, err = d.runner.ListRuns(ctx, runner.RunFilter{Parent: id, Limit: maxChildren})
	return v, err
}

func (d *dashboard) noSuchRun(ctx context.Context, id string) error {
	message := fmt.Sprintf("No run has the id %.300q. A run that has ended is deleted after its retention.", id)
	recent, _ := d.runner.ListRuns(ctx, runner.RunFilter{}) // Without them there is just no hint.
	var ids []string
	for _, run := range recent.Runs {
		ids = append(ids, run.ID)
	}
	if like := nearest(id, ids); like != "" {
		message += fmt.Sprintf(" The nearest recent one is %q.", like)
	}
	return &refusal{http.StatusNotFound, "No such run", message}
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

func attemptSpans(details runner.RunDetails) []span {
	attempts := slices.Clone(details.History)
	if details.State == runner.StateRunning {
		running := runner.AttemptInfo{Number: details.Attempt, Node: details.Node, StartedAt: details.AttemptStartedAt, Outcome: "running"}
		// Until its first heartbeat, the run's progress is still that of an earlier attempt.
		if !slices.ContainsFunc(attempts, func(a runner.AttemptInfo) bool { return slices.Equal(a.Progress, details.Progress) }) {
			running.Progress = details.Progress
		}
		attempts = append(attempts, running)
	}
	spans := make([]span, len(attempts))
	for i, a := range attempts {
		spans[i] = span{
			Key: fmt.Sprint("attempt ", a.Number, a.StartedAt.UnixMilli()), Name: fmt.Sprint("Attempt ", a.Number), Detail: a.Node,
			Status: string(a.Outcome), From: a.StartedAt, To: a.EndedAt, Token: a.Token, Failure: a.Failure, Value: progressOf(a.Progress),
		}
		spans[i].Open = i == len(attempts)-1 && (a.EndedAt.IsZero() || a.Failure != nil || spans[i].Value.Text != "")
		if i > 0 {
			spans[i].Gap = gapBetween(attempts[i-1], a)
		} else if len(details.History) >= keptAttempts && !a.StartedAt.Equal(details.StartedAt) {
			spans[i].Gap = "Earlier attempts are no longer kept."
		}
	}
	return spans
}

func gapBetween(before, after runner.AttemptInfo) string {
	spent := before.Outcome == runner.OutcomeFailed || before.Outcome == runner.OutcomeCancelled
	switch {
	case before.Outcome == runner.OutcomeContinued:
		return "The run continued here, as a new generation."
	case after.Number < before.Number, after.Number == before.Number && spent && after.Outcome != runner.OutcomeCompensated:
		return "The count of attempts begins again here: the run was retried, or had stored a new step."
	}
	return ""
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
	case ended && step.Failure != nil:
		s.Status = "failed"
	case ended:
		s.Status = "succeeded"
	case of.EndedAt.IsZero():
		s.Status = "waiting"
	default:
		s.Status, s.To, s.Due = "unfinished", of.EndedAt, time.Time{}
	}
	return s
}
