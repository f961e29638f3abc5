package dashboard

import (
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

func TestARunShowsItsWaitsQueriesAndChildren(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	parent := must(runner.Define(s.runner, "parent", func(ctx context.Context, _ int) (int, error) {
		if _, err := runner.StartChild(ctx, "kid", s.job, ""); err != nil {
			return 0, err
		}
		if err := runner.Query[string]("status").Set(ctx, "halfway"); err != nil {
			return 0, err
		}
		return runner.Signal[int]("approval").Wait(ctx, "ask", 0)
	}, runner.WithClusterLimit(3)))
	must(parent.Start(t.Context(), 0, runner.WithID("p-1"), runner.WithKey("shop"), runner.WithLabels(map[string]string{"team": markup})))
	mongotest.Eventually(t, "the wait", func() bool {
		return slices.ContainsFunc(must(s.runner.DescribeRun(t.Context(), "p-1")).Waits, func(w runner.WaitInfo) bool { return w.Kind == "signal" })
	})
	page := s.want(200, "/run?id=p-1", "<title>p-1 ·", "Waits for", "approval", "halfway", "Children", "team="+markup)
	s.want(200, s.link(page, `href="(run\?id=[^"]*kid)"`), "Parent", `href="run?id=p-1"`)
	s.fail("other")
	for _, path := range []string{s.link(page, `href="(runs\?label=[^"]*)"`), "/runs?key=shop", "/runs?prefix=p-"} {
		if strings.Contains(s.want(200, path, `data-key="p-1"`), `data-key="other"`) {
			t.Errorf("%s has a run that does not match", path)
		}
	}
	s.want(200, "/runs?code=error&ended=1h", `data-key="other"`)
	s.want(200, "/runs?code=panic", "No run matches")
	must(runner.Remote[int, int](s.runner, "idle").StartMany(t.Context(), make([]runner.Request[int], 7)))
	if jobs := s.want(200, "/jobs", `state=pending">7<`, `ended=24h">1<`); !regexp.MustCompile(`oldest wait">\d`).MatchString(jobs) {
		t.Error("the backlog has no oldest wait")
	}
	mongotest.Eventually(t, "the job's limit", func() bool { return strings.Contains(s.want(200, "/jobs"), "3 at once") })
}

func TestTheLastFailureIsTheOneThatEndedLast(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	slow := must(runner.Define(s.runner, "slow", func(ctx context.Context, _ int) (int, error) {
		if _, err := runner.Signal[int]("go").Wait(ctx, "go", 0); err != nil {
			return 0, err
		}
		return 0, runner.Permanent(errors.New("late"))
	}))
	older := must(slow.Start(t.Context(), 0))
	s.fail("newer")
	if err := runner.Signal[int]("go").Send(t.Context(), s.runner, older.ID(), 0); err != nil {
		t.Fatal(err)
	}
	_, _ = older.Result(t.Context())
	s.want(200, "/", "last <bdi>slow")
}

func TestPreviousRetracesNext(t *testing.T) {
	links := pagerOf("runs", url.Values{"job": {"a"}}, "2")
	follow := func(link, next, wantAfter string) {
		t.Helper()
		query := must(url.Parse(link)).Query()
		if query.Get("after") != wantAfter || query.Get("job") != "a" {
			t.Fatalf("%q does not lead to the page after %q", link, wantAfter)
		}
		links = pagerOf("runs", query, next)
	}
	follow(links.Next, "3", "2")
	follow(links.Next, "", "3")
	follow(links.Previous, "3", "2")
	follow(links.Previous, "2", "")
	if links.Previous != "" {
		t.Error("the first page has a previous one")
	}
}

func TestALogIsWhatATerminalWouldShow(t *testing.T) {
	output := "\x1b]0;title\a\x1b(B\x1b[?25la\x1b]8;;url\x1b\\b\x1b7\a\r\nbad\n10%\r\x1b[K20%\r"
	got := progressOf(must(json.Marshal(commandProgress{Output: &output, OutputID: "x", Stderr: []byte{0b10}}))).Passages()
	if want := []passage{{"ab\n", false}, {"bad\n", true}, {"20%", false}}; !slices.Equal(got, want) {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

func TestTheTimelineHasEveryStepAndMarksItsGaps(t *testing.T) {
	at := func(s int) time.Time { return time.Unix(int64(1000+s), 0) }
	details := runner.RunDetails{RunInfo: runner.RunInfo{StartedAt: at(-1)}, Steps: make([]runner.StepInfo, stepsPerPage+1)}
	if first, last := timeline(details, 1, at(0)), timeline(details, 0, at(0)); len(first.Spans) != stepsPerPage || first.Later != 2 || len(last.Spans) != 1 || last.Earlier != 1 {
		t.Errorf("the pages have %d and %d steps, or do not lead to each other", len(first.Spans), len(last.Spans))
	}
	for i := range keptAttempts {
		details.History = append(details.History, runner.AttemptInfo{Number: (i+5)%15 + 1, StartedAt: at(i), Outcome: runner.OutcomeFailed})
	}
	var marked []string
	for _, s := range attemptSpans(details) {
		if s.Gap != "" {
			marked = append(marked, s.Name)
		}
	}
	if want := []string{"Attempt 6", "Attempt 1"}; !slices.Equal(marked, want) {
		t.Errorf("gaps are marked before %q, want %q", marked, want)
	}
}

func TestAnAttemptIsOneRowHoweverOftenItParks(t *testing.T) {
	no, stop := &runner.Failure{Code: "no"}, &runner.Failure{Code: runner.CodeCancelled}
	for _, c := range []struct {
		info          runner.RunInfo
		history, want string
	}{
		{runner.RunInfo{State: runner.StateWaiting}, "1parked 1parked", "Attempt 1 waiting"},
		{runner.RunInfo{State: runner.StateRunning, Attempt: 2}, "1parked 1failed 2parked", "Attempt 1 failed, Attempt 2 running"},
		{runner.RunInfo{State: runner.StateRunning, Attempt: 1}, "1failed", "Attempt 1 failed, retried: Attempt 1 running"},
		{runner.RunInfo{State: runner.StateFailed, Failure: no}, "1failed 1parked 1compensated", "Attempt 1 failed, Clean-up compensated"},
		{runner.RunInfo{State: runner.StateCancelled, Failure: stop, EndedAt: time.Unix(9, 0)}, "1failed 1parked", "Attempt 1 failed, retried: Attempt 1 cancelled"},
		{runner.RunInfo{State: runner.StateSucceeded, Generation: 7}, "1continued 1succeeded", "Attempt 1 continued, generation 7: Attempt 1 succeeded"},
	} {
		details := runner.RunDetails{RunInfo: c.info}
		for entry := range strings.FieldsSeq(c.history) {
			a := runner.AttemptInfo{Number: int(entry[0] - '0'), Outcome: runner.Outcome(entry[1:])}
			if a.Outcome == runner.OutcomeFailed {
				a.Failure = no
			}
			details.History = append(details.History, a)
		}
		var rows []string
		for _, s := range attemptSpans(details) {
			gap := regexp.MustCompile(`retried|generation \d+`).FindString(s.Gap)
			rows = append(rows, strings.TrimPrefix(gap+": "+s.Name+" "+s.Status, ": "))
		}
		if got := strings.Join(rows, ", "); got != c.want {
			t.Errorf("%s: got %q, want %q", c.history, got, c.want)
		}
	}
}

func TestAStepsStatusSaysWhatHappened(t *testing.T) {
	for want, step := range map[string]runner.StepInfo{
		"succeeded": {Kind: "undo"},
		"stored":    {Kind: "compensation"},
		"failed":    {Kind: "step", Failure: &runner.Failure{Code: "no"}},
		"cancelled": {Kind: "signal", Failure: &runner.Failure{Code: runner.CodeCancelled}},
	} {
		step.EndedAt = time.Unix(1, 0)
		if got := stepSpan(runner.RunInfo{}, step).Status; got != want {
			t.Errorf("%+v is shown as %s, want %s", step, got, want)
		}
	}
}

func TestSchedulesAreFoundByTheBeginningOfTheirNames(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for _, name := range []string{"a", "azz", "b", "b-1", "c"} {
		if err := s.job.PutSchedule(t.Context(), name, "@yearly", ""); err != nil {
			t.Fatal(err)
		}
	}
	for prefix, want := range map[string]int{"": 5, "b": 2, "b-1": 1, "az": 1, "%C3%A9": 0, "%00": 0, "%FF": 0} {
		if got := strings.Count(s.want(200, "/?prefix="+prefix), "runs?schedule="); got != want {
			t.Errorf("%d schedules begin with %q, want %d", got, prefix, want)
		}
	}
}
