package dashboard

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/runner/internal/store"
)

var crowdSize = flag.Int("runs", 40_000, "how many `runs` the pages are counted among, with a hundredth as many schedules")

// A crowd is a namespace with copies of a few real runs. Each kind lies behind all that are newer,
// which is the worst place for it.
type crowd struct {
	t      *testing.T
	db     *mongo.Database
	runner *runner.Runner
}

func newCrowd(t *testing.T) crowd {
	c, ctx := crowd{t: t, db: mongotest.DB(t)}, t.Context()
	c.runner = must(runner.New(ctx, c.db))
	mail := must(runner.Define(c.runner, "mail", func(ctx context.Context, in string) (string, error) {
		switch in {
		case "fail":
			return "", runner.Permanent(errors.New("no"))
		case "wait":
			return runner.Signal[string]("go").Wait(ctx, "go", time.Hour)
		}
		return "", nil
	}))
	batch := must(runner.Define(c.runner, "batch", func(ctx context.Context, _ string) (string, error) {
		return must(runner.StartChild(ctx, "child", mail, "")).Result(ctx)
	}))
	c.check(mail.PutSchedule(ctx, "s", "@yearly", ""))
	running, stop := context.WithCancel(ctx)
	stopped := make(chan error, 1)
	go func() { stopped <- c.runner.Run(running) }()
	scheduled := must(c.runner.Trigger(ctx, "s"))
	must(mail.Start(ctx, "fail", runner.WithID("failed"), runner.WithKey("k"), runner.WithLabels(map[string]string{"team": "a"})))
	must(mail.Start(ctx, "wait", runner.WithID("waiting")))
	must(mail.Start(ctx, "", runner.WithID("delayed"), runner.WithDelay(time.Hour)))
	c.check(c.runner.Cancel(ctx, must(mail.Start(ctx, "", runner.WithID("cancelled"), runner.WithDelay(time.Hour))).ID()))
	must(batch.Start(ctx, "", runner.WithID("batch")))
	for id, state := range map[string]runner.State{scheduled: "succeeded", "failed": "failed", "waiting": "waiting", "batch": "succeeded"} {
		mongotest.Eventually(t, id, func() bool { return must(c.runner.DescribeRun(ctx, id)).State == state })
	}
	stop()
	c.check(<-stopped)
	must(runner.Remote[int, int](c.runner, "idle").Start(ctx, 0, runner.WithID("idle")))

	schedules, before := *crowdSize/100, time.Hour
	c.copy("schedules", "s", schedules, bson.M{})
	for _, kind := range []struct {
		id      string
		percent int
	}{{scheduled, 20}, {"waiting", 30}, {"cancelled", 5}, {"failed", 15}, {"batch/child", 15}, {"delayed", 0}, {"idle", 15}} {
		n := max(*crowdSize*kind.percent/100, 3)
		set := bson.M{"createdAt": bson.M{"$subtract": bson.A{time.Now().Add(-before), "$copy"}}}
		if kind.id == scheduled {
			set["origin.schedule"] = bson.M{"$concat": bson.A{"s-", bson.M{"$toString": bson.M{"$mod": bson.A{"$copy", schedules}}}}}
		}
		c.copy("runs", kind.id, n, set)
		before += time.Hour
	}
	return c
}

func (c crowd) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// copy has the server store n copies of a document.
func (c crowd) copy(collection, id string, n int, set bson.M) {
	coll := c.db.Collection("tenure_default_" + collection)
	set["_id"] = bson.M{"$concat": bson.A{"$_id", "-", bson.M{"$toString": "$copy"}}}
	must(coll.Aggregate(c.t.Context(), bson.A{
		bson.M{"$match": bson.M{"_id": id}},
		bson.M{"$set": bson.M{"copy": bson.M{"$range": bson.A{0, n}}}},
		bson.M{"$unwind": "$copy"},
		bson.M{"$set": set},
		bson.M{"$unset": "copy"},
		bson.M{"$merge": bson.M{"into": coll.Name(), "whenMatched": "fail"}},
	}))
}

// within fails the test if work takes more queries, or the server examines more keys and documents.
func (c crowd) within(what string, mostQueries, mostExamined int, work func()) {
	c.t.Helper()
	ctx, profile := c.t.Context(), c.db.Collection("system.profile")
	c.check(profile.Drop(ctx))
	c.check(c.db.CreateCollection(ctx, profile.Name(), options.CreateCollection().SetCapped(true).SetSizeInBytes(16<<20)))
	c.check(c.db.RunCommand(ctx, bson.M{"profile": 2}).Err())
	work()
	c.check(c.db.RunCommand(ctx, bson.M{"profile": 0}).Err())
	var queries []struct {
		Keys, Docs, Millis int
		NS, Plan           string
	}
	c.check(must(profile.Aggregate(ctx, bson.A{
		bson.M{"$match": bson.M{"planSummary": bson.M{"$exists": true}}},
		bson.M{"$project": bson.M{"keys": "$keysExamined", "docs": "$docsExamined", "plan": "$planSummary", "ns": 1, "millis": 1}},
	})).All(ctx, &queries))
	var keys, docs, millis int
	for _, q := range queries {
		keys, docs, millis = keys+q.Keys, docs+q.Docs, millis+q.Millis
		if strings.Contains(q.Plan, "COLLSCAN") && (strings.HasSuffix(q.NS, "_runs") || strings.HasSuffix(q.NS, "_schedules")) {
			c.t.Errorf("%s scans %s", what, q.NS)
		}
	}
	c.t.Logf("%-50s %2d queries, %6d keys, %5d documents, %4d ms", what, len(queries), keys, docs, millis)
	if len(queries) == 0 || len(queries) > mostQueries || keys+docs > mostExamined {
		c.t.Errorf("%s may make %d queries that examine %d keys and documents, and made %+v", what, mostQueries, mostExamined, queries)
	}
}

func TestTheCostOfEveryPageIsBounded(t *testing.T) {
	t.Parallel()
	c := newCrowd(t)
	pages := New(c.runner, WithControl(func(*http.Request) (string, bool) { return "", true }))
	const page, scan = 3 * runsPerPage, maxScanned + 100
	for _, p := range []struct {
		path              string
		queries, examined int
		shows             string
	}{
		{"/", 6, 1000, "100+"},
		{"/?prefix=s-3", 6, 1000, "s-30"},
		{"/jobs", 6, 2*store.MaxBacklog + 2*maxCounted + page, "1,000+"},
		{"/runs", 4, page, "Next page"},
		{"/runs?state=pending", 4, page, "idle-0"},
		{"/runs?state=running", 4, page, "No run matches"},
		{"/runs?state=waiting", 4, page, "waiting-0"},
		{"/runs?state=failed", 4, page, "failed-0"},
		{"/runs?state=cancelled", 4, page, "cancelled-0"},
		{"/runs?job=idle", 4, page, "idle-0"},
		{"/runs?key=k", 4, page, "failed-0"},
		{"/runs?label=team%3Da", 4, page, "failed-0"},
		{"/runs?code=error", 4, page, "failed-0"},
		{"/runs?schedule=s-1", 6, page + 50, "Overlap"},
		{"/runs?prefix=delayed", 4, page, "delayed-0"},
		{"/runs?state=succeeded", 4, scan + page, "Next page"},
		{"/runs?prefix=idle", 5, 4 * scan, "search has stopped"},
		{"/runs?parent=batch", 5, 4 * scan, "batch/child"},
		{"/runs?ended=1ms", 4, 3 * scan, "search has stopped"},
		{"/runs?state=failed&ended=24h", 6, 4 * scan, "failed-0"},
		{"/runs?job=mail&state=pending", 6, 5 * scan, "delayed"},
		{"/runs?job=batch&state=waiting", 5, 2 * scan, "No run matches"},
		{"/runs?job=mail&key=k&label=team%3Da&code=cancelled", 8, 7 * scan, ""},
		{"/run?id=waiting", 4, page, "Waits for"},
		{"/run?id=idle", 5, page, "no node has its job"},
		{"/run?id=batch", 4, 2 * scan, "batch/child"},
		{"/action?do=cancel-all&job=mail", 13, 12 * scan, "or more"},
		{"/action?do=retry-all&state=failed", 3, 3 * maxCounted, "1,000 or more"},
	} {
		w := httptest.NewRecorder()
		c.within(p.path, p.queries, p.examined, func() { pages.ServeHTTP(w, httptest.NewRequest(http.MethodGet, p.path, nil)) })
		if w.Code != http.StatusOK || !strings.Contains(w.Body.String(), p.shows) {
			t.Errorf("%s has the status %d, or lacks %q", p.path, w.Code, p.shows)
		}
	}

	lists := func(what string, state runner.State, want int) {
		c.within(fmt.Sprint("ListRuns, ", what, state), 1, 250, func() {
			if got := len(must(c.runner.ListRuns(t.Context(), runner.RunFilter{States: []runner.State{state}})).Runs); got != want {
				t.Errorf("%d runs are %s, want %d", got, state, want)
			}
		})
	}
	for _, state := range []runner.State{runner.StatePending, runner.StateWaiting, runner.StateCancelled} {
		lists("many ", state, 100)
	}
	// The backlog becomes too large to count, and then all but a few pending runs go.
	c.copy("runs", "idle-0", store.MaxBacklog, bson.M{})
	w := httptest.NewRecorder()
	c.within("/jobs, with a larger backlog", 6, 2*store.MaxBacklog+2*maxCounted+page, func() { pages.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/jobs", nil)) })
	if !strings.Contains(w.Body.String(), ">10,000+<") {
		t.Error("the jobs' page does not say that the backlog is larger than it counts")
	}
	must(c.db.Collection("tenure_default_runs").DeleteMany(t.Context(), bson.M{"job": "idle"}))
	lists("a few ", runner.StatePending, 4)
}
