package runner_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

type labels = map[string]string

func inStates(states ...runner.State) runner.RunFilter { return runner.RunFilter{States: states} }

// listedIDs gives the runs of a filter's first page, in order of id.
func listedIDs(n *node, filter runner.RunFilter) string {
	n.t.Helper()
	var ids []string
	for _, run := range must(n.ListRuns(n.t.Context(), filter))(n.t).Runs {
		ids = append(ids, run.ID)
	}
	slices.Sort(ids)
	return strings.Join(ids, " ")
}

func counted(n *node, filter runner.RunFilter) string {
	n.t.Helper()
	return fmt.Sprint(must(n.CountRuns(n.t.Context(), filter))(n.t))
}

// failingWith is a job that fails with its input as the code, unless that is empty.
func failingWith(_ context.Context, code string) (string, error) {
	if code == "" {
		return "", nil
	}
	return "", runner.Permanent(runner.WithCode(errors.New("no"), code))
}

func TestConformanceRunsAreFoundAndCounted(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t))
	job := define(n, "job", failingWith)
	parent := define(n, "parent", func(ctx context.Context, _ string) (string, error) { return callChild(ctx, "c", job, "") })
	n.start()
	finish := func(job *runner.Job[string, string], id, in string, l labels) {
		_, _ = result(t, startWith(t, job, in, runner.WithID(id), runner.WithLabels(l)))
	}
	finish(job, "a.1", "$declined", labels{"$a": "x=y", "a.b": ""})
	finish(parent, "p", "", labels{"$a": "x=y"})
	time.Sleep(20 * time.Millisecond)
	finish(job, "ax1", "other", labels{"$A": "x=y"})
	startWith(t, job, "", runner.WithID("p/no child"), runner.WithKey("$k"), runner.WithDelay(time.Hour))
	ended := n.describe("ax1").EndedAt

	equal(t, "labels", fmt.Sprint(n.describe("a.1").Labels), "map[$a:x=y a.b:]")
	for _, c := range []struct {
		filter runner.RunFilter
		want   string
	}{
		{runner.RunFilter{Labels: labels{"$a": "x=y"}}, "a.1 p"},
		{runner.RunFilter{Labels: labels{"$a": "x=y", "a.b": ""}}, "a.1"},
		{runner.RunFilter{Labels: labels{"$a": "x"}}, ""},
		{runner.RunFilter{IDPrefix: "a."}, "a.1"},
		{runner.RunFilter{IDPrefix: "p/"}, "p/c p/no child"},
		{runner.RunFilter{Key: "$k"}, "p/no child"},
		{runner.RunFilter{Key: "$K"}, ""},
		{runner.RunFilter{Parent: "p"}, "p/c"},
		{runner.RunFilter{FailureCode: "$declined"}, "a.1"},
		{runner.RunFilter{EndedSince: ended}, "ax1"},
		{runner.RunFilter{EndedUntil: ended}, "a.1 p p/c"},
		{runner.RunFilter{EndedUntil: ended, States: []runner.State{runner.StateFailed}}, "a.1"},
	} {
		equal(t, fmt.Sprintf("%+v", c.filter), listedIDs(n, c.filter), c.want)
	}
	equal(t, "all", counted(n, runner.RunFilter{}), "[{job failed 2} {job pending 1} {job succeeded 1} {parent succeeded 1}]")
	equal(t, "by label", counted(n, runner.RunFilter{Labels: labels{"$a": "x=y"}}), "[{job failed 1} {parent succeeded 1}]")
	equal(t, "pending", counted(n, inStates(runner.StatePending)), "[{job pending 1}]")
}

func TestListingExaminesAboutAPageHoweverManyRunsHaveSucceeded(t *testing.T) {
	t.Parallel()
	const succeeded, each, page = 15_000, 1000, 20
	db := mongotest.DB(t)
	n := newNode(t, db)
	job := define(n, "job", failingWith)
	parent := define(n, "parent", func(ctx context.Context, _ string) (string, error) {
		if _, err := callChild(ctx, "c", job, ""); err != nil {
			return "", err
		}
		return "", awaitGoAhead(ctx)
	})
	stop := n.start()
	startWith(t, job, "", runner.WithID("pending"), runner.WithDelay(time.Hour), runner.WithLabels(labels{"tenant": "b"}))
	_, _ = result(t, startWith(t, job, "rare", runner.WithID("rare")))
	time.Sleep(5 * time.Millisecond) // The two end at different times.
	_, _ = result(t, startWith(t, job, "usual", runner.WithID("failed"), runner.WithKey("a"), runner.WithLabels(labels{"tenant": "a"})))
	check(t, n.Cancel(t.Context(), startWith(t, job, "", runner.WithID("cancelled"), runner.WithDelay(time.Hour)).ID()))
	n.awaitParkedAt(startWith(t, parent, "", runner.WithID("waiting")).ID(), "go ahead")
	succeeds(t, startWith(t, job, "", runner.WithID("succeeded"), runner.WithLabels(labels{"tenant": "b"})))
	stop()
	lists := func(what string, filter runner.RunFilter, want int) {
		t.Helper()
		filter.Limit = page
		cost := examined(t, db, func() { equal(t, what, len(must(n.ListRuns(t.Context(), filter))(t).Runs), want) })
		atMost(t, "keys and documents examined for "+what+", and a page", cost, page, 6)
	}
	multiply(t, runsOf(db), "succeeded", succeeded)
	lists("pending", inStates(runner.StatePending), 1)
	lists("the few unfinished", inStates(runner.StatePending, runner.StateRunning, runner.StateWaiting), 2)
	lists("a label's unfinished", runner.RunFilter{Labels: labels{"tenant": "b"}, States: []runner.State{runner.StatePending, runner.StateWaiting}}, 1)
	lists("a job's unfinished", runner.RunFilter{Job: "job", States: []runner.State{runner.StatePending, runner.StateRunning}}, 1)
	for _, id := range []string{"failed", "cancelled", "waiting"} {
		multiply(t, runsOf(db), id, each)
	}
	lists("waiting", inStates(runner.StateWaiting), page)
	lists("cancelled", inStates(runner.StateCancelled), page)
	lists("failed or cancelled", inStates(runner.StateFailed, runner.StateCancelled), page)
	lists("unfinished", inStates(runner.StatePending, runner.StateRunning, runner.StateWaiting), page)
	lists("pending or waiting", inStates(runner.StatePending, runner.StateWaiting), page)
	lists("running or cancelled", inStates(runner.StateRunning, runner.StateCancelled), page)
	atMost(t, "examined for a job's waiting runs, and another job's", examined(t, db, func() {
		equal(t, "a job's waiting runs", listedIDs(n, runner.RunFilter{Job: "job", States: []runner.State{runner.StateWaiting}}), "")
	}), each, 1.1)
	lists("a label", runner.RunFilter{Labels: labels{"tenant": "a"}}, page)
	lists("a key", runner.RunFilter{Key: "a"}, page)
	lists("a code", runner.RunFilter{FailureCode: "rare"}, 1)
	lists("a parent", runner.RunFilter{Parent: "waiting"}, 1)
	lists("a prefix", runner.RunFilter{IDPrefix: "rar"}, 1)
	lists("an end", runner.RunFilter{States: []runner.State{runner.StateFailed}, EndedUntil: n.describe("rare").EndedAt.Add(time.Millisecond), EndedSince: time.Unix(1, 0)}, 1)

	must(job.StartMany(t.Context(), make([]runner.Request[string], each)))(t)
	lists("a backlog", inStates(runner.StatePending), page)
	atMost(t, "examined for the backlogs, and the due runs", examined(t, db, func() {
		backlogs := must(n.Backlogs(t.Context()))(t)
		equal(t, "backlogs", fmt.Sprint(len(backlogs), backlogs[0].Job, backlogs[0].Runs, backlogs[0].Age >= 0), fmt.Sprint(1, "job", each, true))
	}), each, 1.1)

	check(t, job.PutSchedule(t.Context(), "s", "@yearly", ""))
	multiply(t, runsOf(db), must(n.Trigger(t.Context(), "s"))(t), each)
	examined(t, db, func() {
		equal(t, "last runs", len(n.applied("s").LastRuns), 10)
		equal(t, "last runs in a list", len(must(n.ListSchedules(t.Context(), runner.ScheduleFilter{LastRuns: true}))(t).Schedules[0].LastRuns), 10)
	})
	lookup := must(db.Collection("system.profile").FindOne(t.Context(), bson.M{"command.aggregate": schedulesOf(db).Name()}).Raw())(t)
	atMost(t, "keys examined for the last runs, and their number", lookup.Lookup("keysExamined").AsInt64(), 10, 2)
}

func TestConformanceCancelManyAndRetryManyChangeWhatTheFilterSelects(t *testing.T) {
	t.Parallel()
	const runs = 600 // more than a batch
	n := newNode(t, mongotest.DB(t))
	job := define(n, "job", echo)
	a := runner.RunFilter{Labels: labels{"tenant": "a"}}
	requests := slices.Repeat([]runner.Request[string]{request("", runner.WithLabels(a.Labels))}, runs)
	must(job.StartMany(t.Context(), append(requests, request("", runner.WithLabels(labels{"tenant": "b"})))))(t)

	equal(t, "retried while pending", must(n.RetryMany(t.Context(), a))(t), 0)
	equal(t, "cancelled", must(n.CancelMany(t.Context(), a))(t), runs)
	equal(t, "cancelled again", must(n.CancelMany(t.Context(), a))(t), 0)
	equal(t, "after the cancel", counted(n, runner.RunFilter{}), fmt.Sprintf("[{job cancelled %d} {job pending 1}]", runs))
	equal(t, "failed ones retried", must(n.RetryMany(t.Context(), inStates(runner.StateFailed)))(t), 0)
	equal(t, "succeeded ones cancelled", must(n.CancelMany(t.Context(), inStates(runner.StateSucceeded)))(t), 0)
	equal(t, "retried", must(n.RetryMany(t.Context(), a))(t), runs)
	equal(t, "after the retry", counted(n, runner.RunFilter{}), fmt.Sprintf("[{job pending %d}]", runs+1))
}

func TestCancelManyUnwindsAndRetryManyLeavesOutWhatCannotBeRetried(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t))
	var undone, began list[string]
	var mended atomic.Bool
	undo := task(n, "undo", noting(&undone, "undone"))
	job := define(n, "job", func(ctx context.Context, in string) (string, error) {
		if in == "compensated" {
			if err := runner.Compensate(ctx, "undo", undo, none{}); err != nil {
				return "", err
			}
		}
		if began.add(in); mended.Load() {
			return "", nil
		}
		return "", gate(ctx, nil)
	})
	n.start()
	unique := runner.WithUnique("key")
	runs := []*runner.Run[string]{startWith(t, job, "plain"), startWith(t, job, "compensated"), startWith(t, job, "unique", unique)}
	began.await(t, len(runs))
	filter := runner.RunFilter{Job: "job"}
	equal(t, "asked to stop", must(n.CancelMany(t.Context(), filter))(t), len(runs))
	for _, run := range runs {
		_ = failsWith(t, run, runner.CodeCancelled)
	}
	equal(t, "compensations", words(&undone), "undone")

	mended.Store(true)
	startWith(t, job, "", unique, runner.WithDelay(time.Hour))
	equal(t, "retried", must(n.RetryMany(t.Context(), filter))(t), 1)
	succeeds(t, job.Get(runs[0].ID()))
}

func TestAnUnreadableRunHoldsUpNoOtherInCancelMany(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	n := newNode(t, db)
	runs := must(runner.Remote[none, none](n.Runner, "job").StartMany(t.Context(), make([]runner.Request[none], 3)))(t)
	must(runsOf(db).UpdateByID(t.Context(), runs[0].ID(), bson.M{"$set": bson.M{"v": 99}}))(t)
	changed, err := n.CancelMany(t.Context(), runner.RunFilter{Job: "job"})
	equal(t, "cancelled", changed, 2)
	mentions(t, err, runs[0].ID())
}

func TestBadFiltersAreRefused(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t))
	begin(t, runner.Remote[none, none](n.Runner, "job"))
	for text, filters := range map[string][]runner.RunFilter{
		"empty":    {{}, {Labels: labels{}, States: []runner.State{}, Since: time.Time{}.In(time.FixedZone("", 60))}},
		"Limit":    {{Job: "job", Limit: 5}, {Job: "job", Cursor: "x"}},
		"label":    {{Labels: labels{"": "x"}}, {Labels: labels{"a=b": "x"}}},
		"IDPrefix": {{IDPrefix: "\x00"}, {IDPrefix: strings.Repeat("x", 5000)}},
		"Parent":   {{Parent: "\xff"}},
		"state":    {inStates("asleep")},
	} {
		for _, filter := range filters {
			errs := []error{errorOf(n.CancelMany(t.Context(), filter)), errorOf(n.RetryMany(t.Context(), filter))}
			if text != "empty" {
				errs = append(errs, errorOf(n.CountRuns(t.Context(), filter)))
			}
			for _, err := range errs {
				if mentions(t, err, text); !errors.Is(err, runner.ErrInvalid) {
					t.Errorf("%s: got %v, want ErrInvalid", text, err)
				}
			}
		}
	}
	equal(t, "runs", counted(n, runner.RunFilter{}), "[{job pending 1}]")
}
