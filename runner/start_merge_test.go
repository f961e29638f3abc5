package runner_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/internal/mongod"
	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/runner/runnertest"
)

func echo(_ context.Context, in string) (string, error) { return in, nil }

func startWith(t *testing.T, job *runner.Job[string, string], in string, opts ...runner.StartOption) *runner.Run[string] {
	t.Helper()
	return must(job.Start(t.Context(), in, opts...))(t)
}

func request(in string, opts ...runner.StartOption) runner.Request[string] {
	return runner.Request[string]{Input: in, Options: opts}
}

// pattern names runs by their first appearance, as in "0 1 0".
func pattern(runs ...*runner.Run[string]) string {
	var ids, places []string
	for _, run := range runs {
		if !slices.Contains(ids, run.ID()) {
			ids = append(ids, run.ID())
		}
		places = append(places, fmt.Sprint(slices.Index(ids, run.ID())))
	}
	return strings.Join(places, " ")
}

func TestConformanceAUniqueKeyHasOneUnfinishedRun(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t))
	job := define(n, "job", func(ctx context.Context, in string) (string, error) { return in, awaitGoAhead(ctx) })
	unique := runner.WithUnique("$a.b")
	first := startWith(t, job, "first", unique)
	equal(t, "the same key, other keys and another job", pattern(first,
		startWith(t, job, "pending", unique), startWith(t, job, "", runner.WithUnique("$A.b")),
		startWith(t, runner.Remote[string, string](n.Runner, "other"), "", unique)), "0 0 1 2")
	n.start()
	n.awaitState(first.ID(), runner.StateWaiting)
	again := startWith(t, job, "parked", unique)
	check(t, goAhead.Send(t.Context(), n.Runner, first.ID(), ""))
	equal(t, "the result of the run that was returned", succeeds(t, again), "first")

	second := startWith(t, job, "second", unique)
	check(t, n.Cancel(t.Context(), second.ID()))
	n.awaitState(second.ID(), runner.StateCancelled)
	third := startWith(t, job, "third", unique)
	err := n.Retry(t.Context(), second.ID())
	if mentions(t, err, "unique key"); !errors.Is(err, runner.ErrOverlap) {
		t.Errorf("Retry beside another run of the key: %v", err)
	}
	check(t, n.Cancel(t.Context(), third.ID()))
	n.awaitState(third.ID(), runner.StateCancelled)
	check(t, n.Retry(t.Context(), second.ID()))
	equal(t, "after ends and a retry", pattern(first, second, third, startWith(t, job, "", unique)), "0 1 2 1")
}

func TestConformanceRacingStartsOfAKeyMakeOneRun(t *testing.T) {
	t.Parallel()
	for name, option := range map[string]func(string) runner.StartOption{
		"unique":   runner.WithUnique,
		"debounce": func(key string) runner.StartOption { return runner.WithDebounce(key, time.Hour) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := mongotest.DB(t)
			job := runner.Remote[string, string](newNode(t, db).Runner, "job")
			const keys, racers = 10, 8
			for key := range keys {
				runs, errs := make([]*runner.Run[string], racers), make([]error, racers)
				var racing sync.WaitGroup
				for i := range racers {
					racing.Go(func() { runs[i], errs[i] = job.Start(t.Context(), "", option(fmt.Sprint(key))) })
				}
				racing.Wait()
				check(t, errors.Join(errs...))
				equal(t, "runs returned", pattern(runs...), "0 0 0 0 0 0 0 0")
			}
			equal(t, "runs stored", must(runsOf(db).CountDocuments(t.Context(), bson.M{}))(t), keys)
		})
	}
}

func TestConformanceABurstOfStartsMakesOneRunWithTheLastInput(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	n := newNode(t, db)
	var began list[string]
	open := make(chan none)
	job := define(n, "job", func(ctx context.Context, in string) (string, error) { began.add(in); return in, gate(ctx, open) })
	const d = 300 * time.Millisecond
	debounce := runner.WithDebounce("$key", d)
	first := startWith(t, job, "first", debounce, runner.WithLabels(map[string]string{"of": "$first"}))
	before := n.describe(first.ID())
	time.Sleep(10 * time.Millisecond)
	last := startWith(t, job, "$last", debounce)
	after := n.describe(first.ID())
	equal(t, "the first delay", before.DueAt.Sub(before.CreatedAt) >= d, true)
	equal(t, "put off, with the first's labels", fmt.Sprint(after.DueAt.After(before.DueAt), after.Labels), "true map[of:$first]")

	n.start()
	began.await(t, 1)
	during := startWith(t, job, "during", debounce)
	close(open)
	equal(t, "runs", pattern(first, last, during), "0 0 1")
	equal(t, "results", succeeds(t, first)+" "+succeeds(t, during), "$last during")
	equal(t, "executed", words(&began), "$last during")

	cancelled := startWith(t, job, "", runner.WithDebounce("$key", time.Hour))
	check(t, n.Cancel(t.Context(), cancelled.ID()))
	equal(t, "after a cancel", succeeds(t, startWith(t, job, "anew", debounce)), "anew")
}

func TestASteadyStreamCannotPutADebouncedRunOffForEver(t *testing.T) {
	t.Parallel()
	kit := runnertest.New()
	var executed list[string]
	job := must(runner.Define(kit.Runner(), "job", func(_ context.Context, in string) (string, error) { executed.add(in); return in, nil }))(t)
	for i := range 25 {
		startWith(t, job, fmt.Sprint(i), runner.WithDebounce("key", time.Minute))
		kit.Advance(45 * time.Second)
	}
	equal(t, "during the stream", words(&executed), "13")
	kit.Advance(15 * time.Second)
	equal(t, "after it", words(&executed), "13 24")
}

func TestConformanceStartManyMergesItsRequests(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t))
	job := define(n, "job", echo)
	unique, debounce := runner.WithUnique("key"), runner.WithDebounce("key", time.Millisecond)
	earlier := startWith(t, job, "earlier", runner.WithUnique("earlier"))
	runs := must(job.StartMany(t.Context(), []runner.Request[string]{
		request("u1", unique), request("d1", debounce), request("plain"), request("u2", unique), request("d2", debounce),
		request("later", runner.WithUnique("earlier")), request("id", runner.WithID("id")), request("d3", runner.WithDebounce("other", 1)),
	}))(t)
	equal(t, "runs", pattern(append(runs, earlier)...), "0 1 2 0 1 3 4 5 3")
	n.start()
	var results []string
	for _, run := range runs {
		results = append(results, succeeds(t, run))
	}
	equal(t, "results", strings.Join(results, " "), "u1 d2 plain u1 d2 earlier id d3")
}

func TestMergedStartsJoinATransactionWithoutAbortingIt(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	n := newNode(t, db)
	job := define(n, "job", echo)
	unique, debounce := runner.WithUnique("old"), runner.WithDebounce("old", time.Hour)
	oldUnique, oldDebounced := startWith(t, job, "old", unique), startWith(t, job, "old", debounce)
	session := must(db.Client().StartSession())(t)
	defer session.EndSession(t.Context())
	rollBack := errors.New("roll back")
	for _, outcome := range []error{rollBack, nil} {
		_, err := session.WithTransaction(t.Context(), func(ctx context.Context) (any, error) {
			runs, err := job.StartMany(ctx, []runner.Request[string]{
				request("new", unique), request("new", debounce), request("new", runner.WithUnique("new")), request("new", runner.WithDebounce("new", time.Hour)),
			})
			if err != nil {
				return nil, err
			}
			again, err := job.Start(ctx, "", runner.WithUnique("new"))
			if err != nil {
				return nil, err
			}
			equal(t, "runs", pattern(append(runs, oldUnique, oldDebounced, again)...), "0 1 2 3 0 1 2")
			return nil, outcome
		})
		want := `4 "new"`
		if equal(t, "the transaction", err, outcome); outcome != nil {
			want = `2 "old"`
		}
		stored := must(runsOf(db).CountDocuments(t.Context(), bson.M{}))(t)
		equal(t, "runs stored, and the debounced input", fmt.Sprintf("%d %s", stored, n.describe(oldDebounced.ID()).Input), want)
	}
}

func TestDebouncingBuildsItsIndexOrNamesThePrivilege(t *testing.T) {
	t.Parallel()
	uri := mongotest.URIOn(t, mongotest.Start(t, mongod.WithAuth(), mongod.Standalone()))
	db := mongotest.Connect(t, uri)
	newNode(t, db)
	for _, index := range []string{"debounce", "unfinished", "by_state", "by_label", "by_key", "by_code", "by_end"} { // As the first release left it.
		check(t, runsOf(db).Indexes().DropOne(t.Context(), index))
	}
	n := newNode(t, connectWith(t, uri, "find insert update remove listIndexes"))
	job := define(n, "job", func(ctx context.Context, in string) (string, error) { return in, awaitGoAhead(ctx) })
	n.start()
	labels := map[string]string{"a": "b"}
	run := startWith(t, job, "", runner.WithUnique("key"), runner.WithLabels(labels))
	n.awaitState(run.ID(), runner.StateWaiting)
	for _, filter := range []runner.RunFilter{inStates(runner.StateWaiting), inStates(runner.StateRunning, runner.StateWaiting), {Labels: labels}} {
		equal(t, "found without the indexes", listedIDs(n, filter), run.ID())
	}
	debounce := runner.WithDebounce("key", time.Hour)
	_, err := job.Start(t.Context(), "", debounce)
	mentions(t, err, "createIndex")
	built := startWith(t, runner.Remote[string, string](newNode(t, db).Runner, "job"), "", debounce)
	equal(t, "once another user has built it", pattern(built, startWith(t, job, "", debounce)), "0 0")
}

func TestBadStartOptionsAreRefusedByName(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	job := runner.Remote[string, string](newNode(t, db).Runner, "job")
	long, many := strings.Repeat("x", 257), map[string]string{}
	for i := range 17 {
		many[fmt.Sprint(i)] = ""
	}
	debounce := runner.WithDebounce("key", time.Second)
	label := func(name, value string) runner.StartOption { return runner.WithLabels(map[string]string{name: value}) }
	for option, cases := range map[string][][]runner.StartOption{
		"WithUnique": {{runner.WithUnique("")}, {runner.WithUnique(long)}, {runner.WithUnique("key"), runner.WithID("id")}},
		"WithDebounce": {
			{runner.WithDebounce("", time.Second)}, {runner.WithDebounce(long, time.Second)}, {runner.WithDebounce("key", 0)},
			{runner.WithDebounce("key", -1)}, {runner.WithDebounce("key", 1<<62)}, {debounce, runner.WithID("id")},
			{debounce, runner.WithUnique("key")}, {debounce, runner.WithDelay(1)}, {debounce, runner.WithStartTime(time.Now())},
		},
		"WithLabels": {{runner.WithLabels(many)}, {label("", "v")}, {label(long, "v")}, {label("a=b", "v")}, {label("n", long)}, {label("n", "\xff")}},
	} {
		for i, opts := range cases {
			_, err := job.StartMany(t.Context(), []runner.Request[string]{request("", runner.WithUnique("good")), request("", opts...)})
			if mentions(t, err, option); !errors.Is(err, runner.ErrInvalid) {
				t.Errorf("%s, case %d: got %v, want ErrInvalid", option, i, err)
			}
		}
	}
	equal(t, "runs stored", must(runsOf(db).CountDocuments(t.Context(), bson.M{}))(t), 0)
}
