package dashboard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/tenure/tenure/runner"
)

const maxChildren = 20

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

// Delay says why a run that is pending, or is due to go on, has no attempt under way.
func (v run) Delay() string {
	switch {
	case v.Blocked != nil:
		return fmt.Sprintf("The run is due, but %v.", v.Blocked)
	case v.State != runner.StatePending:
		return ""
	case time.Until(v.DueAt) > time.Second:
		return fmt.Sprintf("Attempt %d is due %s.", v.Attempt, relative(time.Until(v.DueAt)))
	}
	return "The run is due, and waits for its turn on a replica."
}

// Undone reports whether the run's compensations have begun.
func (v run) Undone() bool {
	return slices.ContainsFunc(v.Steps, func(s runner.StepInfo) bool { return s.Kind == "undo" })
}

// Retriable reports whether the run has ended without success, and without undoing its steps.
func (v run) Retriable() bool {
	return (v.State == runner.StateFailed || v.State == runner.StateCancelled) && !v.Undone()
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
	v.Children, err = d.children(ctx, details.RunInfo)
	return v, err
}

// children looks only among the runs of the parent's lifetime, in case it has too many to sort.
func (d *dashboard) children(ctx context.Context, parent runner.RunInfo) (runner.RunPage, error) {
	const skew = 30 * time.Second
	filter := runner.RunFilter{Parent: parent.ID, Since: parent.CreatedAt.Add(-skew), Limit: maxChildren}
	if !parent.EndedAt.IsZero() {
		filter.Until = parent.EndedAt.Add(skew)
	}
	return d.scan(ctx, filter)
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
