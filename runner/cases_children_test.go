package runner_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/internal/faultnet"
	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

// callChild starts a child and waits for its result.
func callChild[In, Out any](ctx context.Context, name string, job *runner.Job[In, Out], in In) (Out, error) {
	child, err := runner.StartChild(ctx, name, job, in)
	if err != nil {
		var zero Out
		return zero, err
	}
	return child.Result(ctx)
}

func TestAParentWhoseIDIsUsedAgainGetsAChildOfItsOwn(t *testing.T) {
	t.Parallel()
	for _, old := range []runner.State{runner.StateWaiting, runner.StateSucceeded} {
		t.Run("the old child is "+string(old), func(t *testing.T) {
			t.Parallel()
			db := mongotest.DB(t)
			n := newNode(t, db)
			child := define(n, "child", func(ctx context.Context, in string) (string, error) {
				if in == "old" && old == runner.StateWaiting {
					return in, runner.Sleep(ctx, "long", time.Hour)
				}
				return in, nil
			})
			parent := define(n, "parent", func(ctx context.Context, in string) (string, error) {
				if in == "old" {
					_, err := runner.StartChild(ctx, "child", child, in)
					return "", err
				}
				return callChild(ctx, "child", child, in)
			})
			n.start()
			succeeds(t, must(parent.Start(t.Context(), "old", runner.WithID("p")))(t))
			n.awaitState("p/child", old)
			equal(t, "expired", must(runsOf(db).DeleteOne(t.Context(), bson.M{"_id": "p"}))(t).DeletedCount, 1)
			equal(t, "the child's result", succeeds(t, must(parent.Start(t.Context(), "new", runner.WithID("p")))(t)), "new")
		})
	}
}

func TestUnreadSignalsDoNotCrowdOutAChildsResult(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t))
	large := strings.Repeat("x", 250<<10)
	child := define(n, "child", func(ctx context.Context, _ none) (string, error) { return large, awaitGoAhead(ctx) })
	parent := define(n, "parent", func(ctx context.Context, _ none) (int, error) {
		out, err := callChild(ctx, "child", child, none{})
		return len(out), err
	})
	stop := n.start()
	run := begin(t, parent, runner.WithID("p"))
	n.awaitState("p/child", runner.StateWaiting)
	stop() // It would wake the parent for every signal.
	for range 25 {
		check(t, approval.Send(t.Context(), n.Runner, "p", large))
	}
	check(t, goAhead.Send(t.Context(), n.Runner, "p/child", ""))
	n.start()
	equal(t, "the length of the child's result", succeeds(t, run), len(large))
}

func TestAChildsReportFromBeforeARetryDoesNotReachTheRetriedParent(t *testing.T) {
	t.Parallel()
	uri := mongotest.URI(t)
	slow, network := faulty(t, uri, runner.WithTTL(time.Minute))
	n := newNode(t, mongotest.Connect(t, uri))
	var attempts atomic.Int32
	traps, retried, open := make(chan *faultnet.Trap, 2), make(chan none), make(chan none)
	task(slow, "child", func(ctx context.Context) error {
		if attempts.Add(1) > 1 {
			close(retried)
			return gate(ctx, open)
		}
		traps <- network.HoldReply("update tenure_default_runs")
		traps <- network.HoldRequest("update tenure_default_runs")
		return runner.Permanent(errors.New("the old failure"))
	})
	parent := task(n, "parent", func(ctx context.Context) error {
		_, err := callChild(ctx, "child", runner.Remote[none, none](n.Runner, "child"), none{})
		return err
	})
	n.start()
	slow.start()
	run := begin(t, parent)
	end, report := mongotest.Receive(t, "the child", traps), mongotest.Receive(t, "the child", traps)
	defer end.Release()
	defer report.Release()
	mongotest.Receive(t, "the child's end", end.Caught())
	end.Release()
	mongotest.Receive(t, "the child's report", report.Caught())

	check(t, n.Cancel(t.Context(), run.ID()))
	_ = failsWith(t, run, runner.CodeCancelled)
	check(t, n.Retry(t.Context(), run.ID()))
	mongotest.Receive(t, "the child's retry", retried)
	report.Release()
	mongotest.Receive(t, "the old report to land", report.Answered())
	close(open)
	succeeds(t, parent.Get(run.ID()))
}

func TestARetriedParentDoesNotShowAsCompensated(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t))
	child := task(n, "child", awaitGoAhead)
	var mended atomic.Bool
	parent := task(n, "parent", func(ctx context.Context) error {
		if _, err := runner.StartChild(ctx, "child", child, none{}); err != nil || mended.Load() {
			return err
		}
		return runner.Permanent(errors.New("down"))
	})
	n.start()
	run := begin(t, parent)
	_ = failsWith(t, run, runner.CodeError)
	mended.Store(true)
	check(t, n.Retry(t.Context(), run.ID()))
	info := n.awaitState(run.ID(), runner.StateSucceeded)
	if history := outcomes(info); info.Failure != nil || strings.Contains(history, string(runner.OutcomeCompensated)) {
		t.Errorf("a run that undid nothing has the history %q and the failure %v", history, info.Failure)
	}
}

func TestAJobOfAnotherNamespaceIsRefusedAtTheCall(t *testing.T) {
	t.Parallel()
	together(t, map[string]func(context.Context, *runner.Job[none, none]) error{
		"child": func(ctx context.Context, job *runner.Job[none, none]) error {
			_, err := runner.StartChild(ctx, "step", job, none{})
			return err
		},
		"compensation": func(ctx context.Context, job *runner.Job[none, none]) error {
			return runner.Compensate(ctx, "step", job, none{})
		},
	}, func(t *testing.T, _ string, call func(context.Context, *runner.Job[none, none]) error) {
		db := mongotest.DB(t)
		n := newNode(t, db)
		foreign := runner.Remote[none, none](newNode(t, db, runner.WithNamespace("other")).Runner, "job")
		// Another runner of the same namespace is as good as the run's own.
		sibling := task(newNode(t, db), "sibling", func(context.Context) error { return nil })
		refused := task(n, "refused", func(ctx context.Context) error { return call(ctx, foreign) })
		accepted := task(n, "accepted", func(ctx context.Context) error { return call(ctx, sibling) })
		n.start()
		mentions(t, failsWith(t, begin(t, refused), runner.CodeInvalid), "namespace")
		succeeds(t, begin(t, accepted))
	})
}
