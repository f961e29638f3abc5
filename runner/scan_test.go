package runner_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/runner/internal/search"
	"github.com/tenure/tenure/runner/internal/store"
)

func TestConformanceAScanLimitChangesThePagesAndNotTheRuns(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	n := newNode(t, db)
	jobs := []*runner.Job[string, string]{define(n, "a", failingWith), define(n, "b", failingWith)}
	stop := n.start()
	for i := range 12 {
		opts := []runner.StartOption{runner.WithID(fmt.Sprint("r", i)), runner.WithKey(fmt.Sprint(i % 5)), runner.WithLabels(labels{"l": fmt.Sprint(i % 4), "all": ""})}
		if i%3 == 2 {
			startWith(t, jobs[i%2], "", append(opts, runner.WithDelay(time.Hour))...)
		} else {
			_, _ = result(t, startWith(t, jobs[i%2], []string{"", "no"}[i%3], opts...))
		}
	}
	stop()
	for _, id := range []string{"r1", "r2", "r6"} { // The copies share their time of creation.
		multiply(t, runsOf(db), id, 5)
	}
	all := func(filter runner.RunFilter) (ids []string, short bool) {
		for {
			page := must(n.ListRuns(t.Context(), filter))(t)
			for _, run := range page.Runs {
				ids = append(ids, run.ID)
			}
			if filter.Cursor = page.Next; page.Next == "" {
				return ids, short
			}
			short = short || len(page.Runs) < filter.Limit
		}
	}
	some := []runner.State{runner.StatePending, runner.StateFailed, runner.StateRunning}
	var stopped bool
	for _, filter := range []runner.RunFilter{
		{}, {Job: "a"}, {IDPrefix: "r1"}, {States: some}, {States: some, Job: "b"}, inStates(runner.StateSucceeded),
		{Job: "a", Key: "1"}, {Labels: labels{"l": "2", "all": ""}}, {FailureCode: "no", Job: "a"},
		{EndedSince: time.Unix(1, 0)}, {EndedSince: time.Unix(1, 0), States: []runner.State{runner.StateFailed}},
	} {
		want, _ := all(filter)
		for _, scan := range []int{1, 3, 100} {
			filter.Limit, search.Of(&filter).ScanLimit = 2, scan
			got, short := all(filter)
			if stopped = stopped || short; len(want) == 0 || !slices.Equal(got, want) {
				t.Errorf("%+v: got %q, want %q", filter, got, want)
			}
		}
	}
	equal(t, "whether a search stopped early", stopped, true)
}

func TestAHugeBacklogIsCappedAndHidesNoOther(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	n := newNode(t, db)
	for _, job := range []string{"a", "b", "c"} {
		startWith(t, runner.Remote[string, string](n.Runner, job), "", runner.WithID(job))
	}
	multiply(t, runsOf(db), "b", store.MaxBacklog+5)
	must(runsOf(db).UpdateMany(t.Context(), bson.M{"_id": "b 7"}, bson.M{"$set": bson.M{"queue": "leader", "due": time.Now().Add(-2 * time.Hour)}}))(t)
	var got string
	mongotest.Eventually(t, "the runs to be due", func() bool {
		got = ""
		backlogs := must(n.Backlogs(t.Context()))(t)
		for _, b := range backlogs {
			got += fmt.Sprintf("%s %d %v, ", b.Job, b.Runs, b.Age > time.Hour)
		}
		return len(backlogs) >= 3
	})
	equal(t, "backlogs", got, "a 1 false, b 10000 true, c 1 false, ")
}
