package dashboard

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/runner"
)

func TestMain(m *testing.M) { mongotest.Main(m) }

// markup is text that would show if it were taken for anything else.
const markup = `<img src=x onerror="alert(1)">&'?#`

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestPagesShowTheNamespaceAsText(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	failed := s.fail("../order/" + markup)
	if err := errors.Join(s.job.PutSchedule(t.Context(), "nightly", "CRON_TZ=Europe/Berlin 30 2 * * *", ""), s.runner.Pause(t.Context(), "nightly", "note"+markup)); err != nil {
		t.Fatal(err)
	}
	triggered := must(s.runner.Trigger(t.Context(), "nightly"))
	must(s.job.Get(triggered).Result(t.Context()))
	mongotest.Eventually(t, "a leader", s.runner.IsLeader)

	overview := s.want(200, "/", "node"+markup, "leader", "nightly", "30 2 * * *", "Europe/Berlin", "paused", "note"+markup)
	s.want(200, s.link(overview, `href="(run\?id=[^"]*)" tabindex`), triggered, "succeeded")
	list := s.want(200, "/runs?state=failed&within=1h&job=charge", failed, "error"+markup)
	if strings.Contains(list, triggered) {
		t.Error("the failed runs include one that succeeded")
	}
	s.want(200, s.link(list, `href="(run\?id=[^"]*)"`), failed, "Attempt 1", "reserve", "line 199 "+markup, "exit code 3", "error"+markup)
	s.want(200, "/runs?schedule=nightly", "Overlap", triggered)
	s.want(200, "/runs?job=chrage-", "No run matches")
	s.want(200, "/runs?job=chargé", "Did you mean", "charge")
	s.want(404, "/run?id="+url.QueryEscape(failed+"x"), "No such run", "nearest")
	for _, path := range []string{"/run", "/runs?state=x", "/runs?within=-1h", "/runs?after=x"} {
		s.want(400, path, "not valid")
	}
}

func TestListsHavePages(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	idle := runner.Remote[int, int](s.runner, "idle")
	must(idle.StartMany(t.Context(), make([]runner.Request[int], runsPerPage+2)))
	s.fail("other")
	for i := range schedulesPerPage + 2 {
		if err := idle.PutSchedule(t.Context(), fmt.Sprint("s", i), "@yearly", 0); err != nil {
			t.Fatal(err)
		}
	}
	for path, size := range map[string]int{"/runs?job=idle": runsPerPage, "/": schedulesPerPage} {
		first := s.want(200, path)
		second := s.want(200, s.link(first, `rel="next" href="([^"]*)"`), "First page")
		if a, b := strings.Count(first, "<tr data-key"), strings.Count(second, "<tr data-key"); a != size || b != 2 || strings.Contains(second, "Next page") {
			t.Errorf("%s has pages of %d and %d", path, a, b)
		}
	}
}

func TestLocksShowTheirQueuesAndDeadlocks(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.want(200, "/locks", "No lock is held")
	a, b := must(s.locks.Acquire(t.Context(), markup, mongolock.WithValue("value"+markup))), must(s.locks.Acquire(t.Context(), "b"))
	go func() { _, _ = s.locks.Acquire(a.Context(), "b", mongolock.WithOwner("owner"+markup)) }()
	go func() { _, _ = s.locks.Acquire(b.Context(), markup) }()
	for range claimsPerLock + 2 {
		must(s.locks.Acquire(t.Context(), "pool", mongolock.WithPermits(1, 20)))
	}
	mongotest.Eventually(t, "the deadlock", func() bool { return len(must(s.locks.Deadlocks(t.Context()))) == 1 })
	s.want(200, "/locks", "Deadlock", "owner"+markup, "value"+markup, "waits #1", fmt.Sprint(a.Token()), "1 of 20 permits", "Show 2 more")
	if page := s.want(200, "/locks?prefix=pool"); strings.Count(page, "1 of 20 permits") != claimsPerLock+2 {
		t.Error("a lock's own page lacks some of its claims")
	}
}

func TestAPageSaysWhenMongoDBCannotBeRead(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	const unauthorized = 13
	off := mongotest.FailCommand(t, s.db, mongotest.Failure{Commands: []string{"find", "aggregate"}, ErrorCode: unauthorized})
	defer off()
	for _, path := range []string{"/", "/runs", "/jobs", "/run?id=x", "/locks"} {
		s.want(503, path, "MongoDB could not be read")
	}
}

func TestOnlyACommandsProgressIsALog(t *testing.T) {
	deep := strings.Repeat("[", 5000) + strings.Repeat("]", 5000)
	for raw, want := range map[string]value{
		``:                                     {},
		`{"output":"a\u001b[1;31mb\u001b[0m"}`: {Log: true, Text: "ab"},
		`{"exitCode":0,"output":""}`:           {Log: true, Exit: "exit code 0"},
		`{"exitCode":137,"signal":"killed","output":"x"}`: {Log: true, Text: "x", Exit: "signal killed"},
		`{"output":"x","rows":1}`:                         {Text: "{\n  \"output\": \"x\",\n  \"rows\": 1\n}"},
		`42`:                                              {Text: "42"},
		deep:                                              {Text: deep},
	} {
		if got := progressOf(json.RawMessage(raw)); got != want {
			t.Errorf("%.60s: got %.100v, want %.100v", raw, got, want)
		}
	}
}

func TestTheTimelineHasOneAxis(t *testing.T) {
	at := func(s int) time.Time { return time.Unix(int64(1000+s), 0) }
	progress := json.RawMessage(`{"output":"first"}`)
	var got []string
	for _, s := range timeline(runner.RunDetails{
		RunInfo:  runner.RunInfo{State: runner.StateRunning, Attempt: 2, AttemptStartedAt: at(5)},
		Progress: progress,
		History:  []runner.AttemptInfo{{Number: 1, StartedAt: at(0), EndedAt: at(2), Outcome: runner.OutcomeFailed, Progress: progress}},
		Steps:    []runner.StepInfo{{Name: "a", StartedAt: at(1), EndedAt: at(2)}, {Name: "b", StartedAt: at(10)}},
	}, 0, at(10)).Spans {
		got = append(got, strings.Join([]string{s.Name, s.Status, s.X, s.Width, s.Value.Text}, " "))
	}
	const want = "Attempt 1 failed 0.00% 20.00% first|a succeeded 10.00% 10.00% |Attempt 2 running 50.00% 50.00% |b waiting 99.20% 0.80% "
	if got := strings.Join(got, "|"); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestLengths(t *testing.T) {
	for d, want := range map[time.Duration]string{
		0: "0ms", 999 * time.Millisecond: "999ms", 1290 * time.Millisecond: "1.2s", 59900 * time.Millisecond: "59s",
		time.Minute: "1m", 61 * time.Minute: "1h 1m", 49*time.Hour + time.Minute: "2d 1h",
	} {
		if got := length(d); got != want {
			t.Errorf("length(%v) = %q, want %q", d, got, want)
		}
	}
}

// A site is the dashboard of a node that is running.
type site struct {
	t      *testing.T
	db     *mongo.Database
	runner *runner.Runner
	locks  *mongolock.Client
	job    *runner.Job[string, string] // fails with its input, if there is one
}

func newSite(t *testing.T) *site {
	s := &site{t: t, db: mongotest.DB(t)}
	s.runner = must(runner.New(t.Context(), s.db, runner.WithNode("node"+markup)))
	s.locks = must(mongolock.New(t.Context(), s.db.Collection("locks")))
	s.job = must(runner.Define(s.runner, "charge", func(ctx context.Context, message string) (string, error) {
		if _, err := runner.Step(ctx, "reserve", func(context.Context) (string, error) { return markup, nil }); err != nil || message == "" {
			return "done", err
		}
		var output strings.Builder
		for i := range 200 {
			fmt.Fprintln(&output, "line", i, markup)
		}
		if err := runner.Heartbeat(ctx, map[string]any{"exitCode": 3, "output": output.String()}); err != nil {
			return "", err
		}
		return "", runner.Permanent(errors.New(message))
	}))
	var running sync.WaitGroup
	running.Go(func() { _ = s.runner.Run(t.Context()) })
	t.Cleanup(func() {
		running.Wait()
		_ = s.locks.Close(context.Background())
	})
	mongotest.Eventually(t, "the node's notice", func() bool {
		nodes := must(s.runner.Nodes(t.Context()))
		return len(nodes) == 1 && len(nodes[0].Jobs) == 1
	})
	return s
}

func (s *site) fail(id string) string {
	run := must(s.job.Start(s.t.Context(), "error"+markup, runner.WithID(id)))
	_, _ = run.Result(s.t.Context())
	return run.ID()
}

func (s *site) want(status int, path string, texts ...string) string {
	s.t.Helper()
	w := httptest.NewRecorder()
	New(s.runner, WithLocks(s.locks)).ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	page := w.Body.String()
	if w.Code != status {
		s.t.Fatalf("%s: status %d, want %d:\n%s", path, w.Code, status, page)
	}
	if strings.Contains(page, "<img src=x") || strings.Contains(page, "ZgotmplZ") || w.Header().Get("Content-Security-Policy") != policy {
		s.t.Errorf("%s has unescaped or filtered text, or no policy:\n%s", path, page)
	}
	for _, text := range texts {
		if !strings.Contains(html.UnescapeString(page), text) {
			s.t.Errorf("%s lacks %q", path, text)
		}
	}
	return page
}

func (s *site) link(page, pattern string) string {
	s.t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(page)
	if match == nil {
		s.t.Fatalf("no link matches %s in:\n%s", pattern, page)
	}
	return "/" + strings.TrimPrefix(html.UnescapeString(match[1]), "./")
}
