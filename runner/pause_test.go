package runner_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

func TestAPausedJobIsClaimedByNoNode(t *testing.T) {
	t.Parallel()
	db, ctx, calls := mongotest.DB(t), t.Context(), &list[string]{}
	operator := newNode(t, db)
	var jobs, others []*runner.Job[none, none]
	for _, name := range []string{"a", "b"} {
		n := newNode(t, db, runner.WithNode(name))
		jobs = append(jobs, task(n, "$job", noting(calls, "called"), runner.WithClusterLimit(2)))
		others = append(others, task(n, "other", func(context.Context) error { return nil }))
		n.start()
		succeeds(t, begin(t, others[len(others)-1])) // The node has now read that nothing is paused.
	}
	check(t, operator.PauseJob(ctx, "$job", "$why"))
	runs := []*runner.Run[none]{begin(t, jobs[0]), begin(t, jobs[1], runner.WithKey("k"))}
	for _, other := range others {
		succeeds(t, begin(t, other, runner.WithDelay(50*time.Millisecond)))
	}
	for _, run := range runs {
		d := operator.describe(run.ID())
		equal(t, "state and node", string(d.State)+d.Node, "pending")
	}
	info := must(operator.ListJobs(ctx))(t)[0]
	equal(t, "the job", fmt.Sprintln(info.Name, info.Nodes, info.Limits, info.Paused, info.Note), "$job [a b] [2 at once] true $why\n")

	check(t, operator.ResumeJob(ctx, "$job"))
	for _, run := range runs {
		succeeds(t, run)
	}
	equal(t, "calls", words(calls), "called called")
	equal(t, "an empty name is invalid", errors.Is(operator.PauseJob(ctx, "", ""), runner.ErrInvalid), true)
}

func TestANodeDoesNotExecuteItsOwnStartOfAPausedJob(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	n := newNode(t, db)
	job := task(n, "job", func(context.Context) error { return nil })
	n.lead()
	succeeds(t, begin(t, job))
	check(t, newNode(t, db).PauseJob(t.Context(), "job", ""))
	equal(t, "state", n.describe(begin(t, job).ID()).State, runner.StatePending)
}

func TestARunOfAPausedJobIsCancelledAndCompensated(t *testing.T) {
	t.Parallel()
	n, undone := newNode(t, mongotest.DB(t), runner.WithTTL(3*time.Second)), &list[string]{}
	undo := task(n, "undo", noting(undone, "undone"))
	run := begin(t, task(n, "job", func(ctx context.Context) error {
		return errors.Join(runner.Compensate(ctx, "undo", undo, none{}), runner.Sleep(ctx, "nap", time.Hour))
	}))
	n.start()
	n.awaitState(run.ID(), runner.StateWaiting)
	check(t, n.PauseJob(t.Context(), "job", ""))
	check(t, n.Cancel(t.Context(), run.ID()))
	_ = failsWith(t, run, runner.CodeCancelled)
	equal(t, "compensations", words(undone), "undone")
}

func TestPauseJobNamesANodeThatCannotObey(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	n := newNode(t, db)
	released := bson.M{"_id": "1", "v": 1, "name": "old-1", "jobs": bson.A{"job"}, "expiresAt": time.Now().Add(time.Hour)}
	must(db.Collection("tenure_default_nodes").InsertOne(t.Context(), released))(t)
	mentions(t, n.PauseJob(t.Context(), "job", ""), "old-1")
	equal(t, "paused", must(n.ListJobs(t.Context()))(t)[0].Paused, true)
}
