package runner_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/big"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/mongod"
	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

// Tests named Conformance also run on other versions and topologies of MongoDB.

func double(_ context.Context, n int) (int, error) { return 2 * n, nil }

func TestConformanceRemoteStartsAndAwaitsRuns(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	worker, client := newNode(t, db), newNode(t, db)
	define(worker, "double", double)
	worker.start()

	job := runner.Remote[int, int](client.Runner, "double")
	requests := make([]runner.Request[int], 300)
	for i := range requests {
		requests[i].Input = i
	}
	runs := must(job.StartMany(t.Context(), requests))(t)
	for i, run := range runs {
		equal(t, "result", succeeds(t, job.Get(run.ID())), 2*i)
	}
	if _, err := result(t, job.Get("absent")); !errors.Is(err, runner.ErrNotFound) {
		t.Errorf("Result of an unknown run: %v", err)
	}
	_, err := result(t, runner.Remote[int, int](client.Runner, "other").Get(runs[0].ID()))
	mentions(t, err, `a run of job "double"`)
}

func TestConformanceAnIDHasOneRun(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	type order struct{ A, B int }
	var executions atomic.Int32
	var jobs []*runner.Job[order, int]
	for range 3 {
		n := newNode(t, db)
		jobs = append(jobs, define(n, "sum", func(_ context.Context, o order) (int, error) { executions.Add(1); return o.A + o.B, nil }))
		n.start()
	}
	const id = "$order.42@example"
	var starters sync.WaitGroup
	for i := range 30 {
		starters.Go(func() {
			run, err := jobs[i%3].Start(t.Context(), order{1, 2}, runner.WithID(id))
			var sum int
			if err == nil {
				sum, err = run.Result(t.Context())
			}
			if sum != 3 || err != nil {
				t.Errorf("got %d, %v", sum, err)
			}
		})
	}
	starters.Wait()
	equal(t, "executions", executions.Load(), 1)

	client := newNode(t, db)
	type reordered struct{ B, A int }
	must(runner.Remote[reordered, int](client.Runner, "sum").Start(t.Context(), reordered{2, 1}, runner.WithID(id)))(t)
	if _, err := runner.Remote[order, int](client.Runner, "other").Start(t.Context(), order{1, 2}, runner.WithID(id)); !errors.Is(err, runner.ErrIDConflict) {
		t.Errorf("the same id for another job: %v", err)
	}
	runs, err := jobs[0].StartMany(t.Context(), []runner.Request[order]{
		{Input: order{2, 2}, Options: []runner.StartOption{runner.WithID(id)}}, {Input: order{3, 3}},
	})
	if !errors.Is(err, runner.ErrIDConflict) || runs[0] != nil {
		t.Fatalf("the same id with another input: %v, %v", runs, err)
	}
	equal(t, "the other run", succeeds(t, runs[1]), 6)
}

func TestStartJoinsTheCallersTransaction(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	n := newNode(t, db)
	job := define(n, "double", double)
	n.start()
	succeeds(t, must(job.Start(t.Context(), 1, runner.WithID("old")))(t))
	check(t, db.CreateCollection(t.Context(), "orders"))

	transact := func(id string, outcome error) error {
		session := must(db.Client().StartSession())(t)
		defer session.EndSession(t.Context())
		_, err := session.WithTransaction(t.Context(), func(ctx context.Context) (any, error) {
			_, existing := job.Start(ctx, 1, runner.WithID("old")) // must not abort the transaction
			_, started := job.Start(ctx, 21, runner.WithID(id))
			_, ordered := db.Collection("orders").InsertOne(ctx, bson.M{"_id": id})
			if _, err := n.DescribeRun(ctx, id); !errors.Is(err, runner.ErrNotFound) {
				t.Errorf("the run is visible before the commit: %v", err)
			}
			return nil, errors.Join(existing, started, ordered, outcome)
		})
		return err
	}
	mentions(t, transact("aborted", errors.New("changed my mind")), "changed my mind")
	check(t, transact("committed", nil))
	equal(t, "result", succeeds(t, job.Get("committed")), 42)
	if _, err := n.DescribeRun(t.Context(), "aborted"); !errors.Is(err, runner.ErrNotFound) {
		t.Errorf("an aborted start left a run: %v", err)
	}
}

func TestDelayedRunsDoNotStartEarly(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t))
	job := define(n, "clock", func(context.Context, none) (time.Time, error) { return time.Now(), nil })
	n.start()
	due := time.Now().Add(700 * time.Millisecond)
	for _, run := range []*runner.Run[time.Time]{begin(t, job, runner.WithDelay(700*time.Millisecond)), begin(t, job, runner.WithStartTime(due))} {
		if at := succeeds(t, run); at.Before(due) {
			t.Errorf("started %v early", due.Sub(at))
		}
	}
}

func TestValuesKeepWhatBSONWouldLose(t *testing.T) {
	t.Parallel()
	type value struct {
		Amount *big.Int
		At     time.Time
		Text   string
	}
	n := newNode(t, mongotest.DB(t))
	job := define(n, "$echo.it", func(ctx context.Context, in value) (value, error) {
		return runner.Step(ctx, "$$NOW.a", func(context.Context) (value, error) { return in, nil })
	})
	n.start()
	in := value{new(big.Int).Lsh(big.NewInt(1), 100), time.Date(2030, 1, 2, 3, 4, 5, 6, time.FixedZone("", 19800)), "$x <b>\x00"}
	out := succeeds(t, must(job.Start(t.Context(), in))(t))
	equal(t, "value", fmt.Sprint(out.Amount, out.At.Format(time.RFC3339Nano), out.Text), fmt.Sprint(in.Amount, in.At.Format(time.RFC3339Nano), in.Text))
}

func TestFailedAttemptsAreRetriedUntilTheyRunOut(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t))
	n.start()
	var nilFailure *runner.Failure
	for name, c := range map[string]struct {
		body          func(attempt int) error
		code, history string
	}{
		"recovers":  {func(a int) error { return map[bool]error{true: errors.New("not yet")}[a < 3] }, "", "failed:error failed:error succeeded"},
		"exhausts":  {func(int) error { return runner.WithCode(errors.New("no"), "busy") }, "busy", "failed:busy failed:busy failed:busy"},
		"permanent": {func(int) error { return runner.Permanent(runner.WithCode(errors.New("no"), "declined")) }, "declined", "failed:declined"},
		"panics":    {func(int) error { panic("boom") }, runner.CodePanic, "failed:panic failed:panic failed:panic"},
		"typed nil": {func(int) error { return nilFailure }, runner.CodePanic, "failed:panic failed:panic failed:panic"},
	} {
		run := begin(t, task(n, name, func(ctx context.Context) error {
			attempt, _ := runner.Current(ctx)
			return c.body(attempt.Number)
		}, runner.WithRetry(quick(3))))
		err := failsWith(t, run, c.code)
		equal(t, name, outcomes(n.describe(run.ID())), c.history)
		if failure, _ := errors.AsType[*runner.Failure](err); name == "panics" && !strings.Contains(failure.Stack, "runs_test.go") {
			t.Errorf("the stack lacks the panic's place:\n%s", failure.Stack)
		}
	}
}

func TestHistoryIsBounded(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t))
	policy := runner.RetryPolicy{MaxAttempts: 25, FirstDelay: time.Millisecond, Factor: 1}
	job := task(n, "fail", func(context.Context) error { return errors.New(strings.Repeat("é", 1<<20)) }, runner.WithRetry(policy))
	n.start()
	run := begin(t, job)
	err := failsWith(t, run, runner.CodeError)
	history := n.describe(run.ID()).History
	equal(t, "entries", len(history), 20)
	equal(t, "the last attempt", history[19].Number, 25)
	equal(t, "the message is cut", len(err.Error()) < 5000, true)
}

func TestAJobThatHangsTimesOutAndOthersGoOn(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t), runner.WithConcurrency(1), runner.WithStopTimeout(50*time.Millisecond))
	hang, late := make(chan none), make(chan error)
	var done list[string]
	hanging := task(n, "hang", func(ctx context.Context) error {
		<-hang
		late <- do(context.WithoutCancel(ctx), "late", noting(&done, "late"))
		return nil
	}, runner.WithAttemptTimeout(100*time.Millisecond), runner.WithRetry(quick(1)))
	other := task(n, "other", noting(&done, "other"))
	n.start()

	hung, next := begin(t, hanging), begin(t, other)
	_ = failsWith(t, hung, runner.CodeTimeout)
	succeeds(t, next)
	close(hang)
	if err := mongotest.Receive(t, "the late step", late); !errors.Is(err, runner.ErrHalted) {
		t.Errorf("a step after the timeout: %v", err)
	}
	equal(t, "done", words(&done), "other")
	equal(t, "state", n.describe(hung.ID()).State, runner.StateFailed)
}

func TestTheRunTimeoutCutsSleepsRetriesAndAttempts(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t))
	n.start()
	for name, body := range map[string]func(context.Context) error{
		"sleep":   func(ctx context.Context) error { return runner.Sleep(ctx, "long", time.Hour) },
		"retry":   func(context.Context) error { return errors.New("again") },
		"attempt": func(ctx context.Context) error { return gate(ctx, nil) },
	} {
		job := task(n, name, body, runner.WithRunTimeout(300*time.Millisecond), runner.WithRetry(runner.RetryPolicy{FirstDelay: time.Hour}))
		_ = failsWith(t, begin(t, job), runner.CodeRunTimeout)
	}
}

func TestConformanceTheNextAttemptReadsTheLastHeartbeat(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t))
	job := define(n, "import", func(ctx context.Context, _ none) (int, error) {
		row, err := runner.LastProgress[int](ctx)
		if row > 0 || err != nil {
			return row, err
		}
		for row := range 4 {
			if err := runner.Heartbeat(ctx, row); err != nil {
				return 0, err
			}
		}
		return 0, gate(ctx, nil)
	}, runner.WithHeartbeatTimeout(2*time.Second), runner.WithRetry(quick(2)))
	n.start()
	run := begin(t, job)
	equal(t, "resumed at", succeeds(t, run), 3)
	details := n.describe(run.ID())
	equal(t, "history", outcomes(details), "failed:heartbeat_timeout succeeded")
	equal(t, "progress by attempt", string(details.History[0].Progress)+"/"+string(details.History[1].Progress), "3/")
}

func TestConformanceCancel(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	n, client := newNode(t, db, runner.WithTTL(6*time.Second)), newNode(t, db)
	var causes list[string]
	running := task(n, "running", func(ctx context.Context) error {
		causes.add("started")
		<-ctx.Done()
		causes.add(runner.Code(context.Cause(ctx)))
		return ctx.Err()
	})
	sleeping := task(n, "sleeping", func(ctx context.Context) error { return runner.Sleep(ctx, "long", time.Hour) })
	finished := task(n, "finished", func(context.Context) error { return nil })
	n.start()

	runs := []*runner.Run[none]{begin(t, running), begin(t, sleeping), begin(t, runner.Remote[none, none](n.Runner, "nobody has it"))}
	causes.await(t, 1)
	n.awaitState(runs[1].ID(), runner.StateWaiting)
	for _, run := range runs {
		check(t, client.Cancel(t.Context(), run.ID()))
		_ = failsWith(t, run, runner.CodeCancelled)
		equal(t, "state", n.describe(run.ID()).State, runner.StateCancelled)
		check(t, client.Cancel(t.Context(), run.ID()))
	}
	equal(t, "the running job saw", words(&causes), "started cancelled")

	done := begin(t, finished)
	succeeds(t, done)
	if err := client.Cancel(t.Context(), done.ID()); !errors.Is(err, runner.ErrEnded) {
		t.Errorf("Cancel of a finished run: %v", err)
	}
	if err := client.Cancel(t.Context(), "absent"); !errors.Is(err, runner.ErrNotFound) {
		t.Errorf("Cancel of an unknown run: %v", err)
	}

	check(t, client.Retry(t.Context(), runs[1].ID()))
	equal(t, "cancel requested after a retry", n.awaitState(runs[1].ID(), runner.StateWaiting).CancelRequested, false)
}

// peak measures how many jobs are inside it at once. They stay until want are inside, which shows
// that the limit is also reached.
type peak struct {
	want        int32
	inside, top atomic.Int32
	reached     chan none
	once        sync.Once
}

func (p *peak) job(ctx context.Context) error {
	now := p.inside.Add(1)
	defer p.inside.Add(-1)
	for top := p.top.Load(); now > top && !p.top.CompareAndSwap(top, now); top = p.top.Load() {
	}
	if now >= p.want {
		p.once.Do(func() { close(p.reached) })
	}
	defer time.Sleep(10 * time.Millisecond)
	return gate(ctx, p.reached)
}

func TestConformanceConcurrencyLimits(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ nodes, perNode, cluster, want int }{
		"per node": {1, 4, 0, 4},
		"cluster":  {3, 100, 3, 3},
		"both":     {3, 1, 2, 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := mongotest.DB(t)
			p := &peak{want: int32(c.want), reached: make(chan none)}
			var job *runner.Job[none, none]
			for range c.nodes {
				n := newNode(t, db, runner.WithConcurrency(c.perNode))
				job = task(n, "limited", p.job, runner.WithClusterLimit(c.cluster))
				n.start()
			}
			var runs []*runner.Run[none]
			for range 25 {
				runs = append(runs, begin(t, job))
			}
			for _, run := range runs {
				succeeds(t, run)
			}
			equal(t, "at once", int(p.top.Load()), c.want)
		})
	}
}

func TestAJobAtItsClusterLimitHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	n, client := newNode(t, db, runner.WithConcurrency(3)), newNode(t, db)
	task(n, "limited", func(ctx context.Context) error { return gate(ctx, nil) }, runner.WithClusterLimit(1))
	define(n, "double", double)
	must(runner.Remote[none, none](client.Runner, "limited").StartMany(t.Context(), make([]runner.Request[none], 50)))(t)
	n.start()
	equal(t, "result", succeeds(t, must(runner.Remote[int, int](client.Runner, "double").Start(t.Context(), 2))(t)), 4)
}

func TestConformanceListRunsFiltersAndPages(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t))
	good := task(n, "good", func(context.Context) error { return nil })
	bad := task(n, "bad", func(context.Context) error { return runner.Permanent(errors.New("no")) })
	n.start()
	for _, run := range must(good.StartMany(t.Context(), make([]runner.Request[none], 7)))(t) {
		succeeds(t, run)
	}
	_ = failsWith(t, begin(t, bad), runner.CodeError)
	time.Sleep(5 * time.Millisecond) // Times are stored to the millisecond.
	last := n.describe(begin(t, good, runner.WithDelay(time.Hour)).ID())

	count := func(filter runner.RunFilter) int {
		seen := map[string]bool{}
		for filter.Limit = 2; ; {
			page := must(n.ListRuns(t.Context(), filter))(t)
			for _, run := range page.Runs {
				if seen[run.ID] {
					t.Errorf("run %s is on two pages", run.ID)
				}
				seen[run.ID] = true
			}
			if filter.Cursor = page.Next; page.Next == "" {
				return len(seen)
			}
		}
	}
	equal(t, "all", count(runner.RunFilter{}), 9)
	equal(t, "by job", count(runner.RunFilter{Job: "good"}), 8)
	equal(t, "failed", count(runner.RunFilter{States: []runner.State{runner.StateFailed}}), 1)
	equal(t, "unfinished", count(runner.RunFilter{States: []runner.State{runner.StatePending, runner.StateRunning}}), 1)
	equal(t, "since", count(runner.RunFilter{Since: last.CreatedAt}), 1)
	equal(t, "until", count(runner.RunFilter{Until: last.CreatedAt}), 8)
	equal(t, "newest", must(n.ListRuns(t.Context(), runner.RunFilter{}))(t).Runs[0].ID, last.ID)
	for text, filter := range map[string]runner.RunFilter{"cursor": {Cursor: "?"}, "limit": {Limit: 1001}, "state": {States: []runner.State{"done"}}} {
		_, err := n.ListRuns(t.Context(), filter)
		mentions(t, err, text)
	}
}

func runsOf(db *mongo.Database) *mongo.Collection { return db.Collection("tenure_default_runs") }

func TestEndedRunsExpireAndFreeTheirIDs(t *testing.T) {
	t.Parallel()
	server := mongotest.Start(t, mongod.WithArgs("--setParameter", "ttlMonitorSleepSecs=1"))
	db := mongotest.Connect(t, mongotest.URIOn(t, server))
	n := newNode(t, db, runner.WithRetention(time.Hour))
	job := define(n, "double", double)
	n.start()
	succeeds(t, must(job.Start(t.Context(), 1, runner.WithID("ended")))(t))
	must(job.Start(t.Context(), 1, runner.WithID("unfinished"), runner.WithDelay(time.Hour)))(t)

	var stored struct{ EndedAt, ExpiresAt time.Time }
	doc := must(runsOf(db).FindOne(t.Context(), bson.M{"_id": "ended"}).Raw())(t)
	stored.EndedAt, stored.ExpiresAt = doc.Lookup("endedAt").Time(), doc.Lookup("expiresAt").Time()
	equal(t, "kept for", stored.ExpiresAt.Sub(stored.EndedAt).Round(time.Minute), time.Hour)

	anHourOn := bson.A{bson.M{"$set": bson.M{"expiresAt": bson.M{"$subtract": bson.A{"$expiresAt", 61 * 60 * 1000}}}}}
	must(runsOf(db).UpdateMany(t.Context(), bson.M{}, anHourOn))(t)
	mongotest.Eventually(t, "the run to expire", func() bool {
		_, err := n.DescribeRun(t.Context(), "ended")
		return errors.Is(err, runner.ErrNotFound)
	})
	equal(t, "the id's second run", succeeds(t, must(job.Start(t.Context(), 2, runner.WithID("ended")))(t)), 4)
	equal(t, "the unfinished run", n.describe("unfinished").State, runner.StatePending)
}

func TestBadArgumentsAreRefused(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	for text, opt := range map[string]runner.Option{
		"namespace": runner.WithNamespace("a.b"), "TTL": runner.WithTTL(0), "grace": runner.WithGrace(-1),
		"retention": runner.WithRetention(time.Second), "concurrency": runner.WithConcurrency(0), "node name": runner.WithNode(""),
	} {
		_, err := runner.New(t.Context(), db, opt)
		mentions(t, err, text)
	}
	_, err := runner.New(t.Context(), nil)
	mentions(t, err, "nil")

	n := newNode(t, db)
	job := define(n, "double", double)
	tryDefine := func(name string, opts ...runner.JobOption) error {
		_, err := runner.Define(n.Runner, name, double, opts...)
		return err
	}
	mentions(t, tryDefine("double"), "defined already")
	mentions(t, tryDefine(""), "empty")
	mentions(t, tryDefine(strings.Repeat("x", 129)), "limit is 128")
	mentions(t, tryDefine("a\nb"), "control characters")
	mentions(t, tryDefine("a", runner.WithRetry(runner.RetryPolicy{Factor: math.NaN()})), "Factor")
	mentions(t, tryDefine("a", runner.WithRunTimeout(-1)), "negative")
	mentions(t, tryDefine("a", runner.WithClusterLimit(501)), "cluster limit")

	for text, id := range map[string]string{"empty": "", "limit is 256": strings.Repeat("x", 257), "scheduled runs": "a@2030-01-01T00:00:00Z"} {
		_, err = job.Start(t.Context(), 1, runner.WithID(id))
		mentions(t, err, text)
	}
	_, err = runner.Remote[float64, none](n.Runner, "a").StartMany(t.Context(), []runner.Request[float64]{{Input: 1}, {Input: math.NaN()}})
	mentions(t, err, "request 1: the input cannot be stored as JSON")
	_, err = runner.Remote[error, none](n.Runner, "a").Start(t.Context(), errors.New("an interface"))
	mentions(t, err, "does not decode")
	_, err = runner.Remote[string, none](n.Runner, "a").Start(t.Context(), strings.Repeat("x", 256<<10))
	mentions(t, err, "limit is 262144")
	_, err = job.StartMany(t.Context(), make([]runner.Request[int], 10_001))
	mentions(t, err, "limit is 10000")
	equal(t, "runs stored", len(must(n.ListRuns(t.Context(), runner.RunFilter{}))(t).Runs), 0)

	mentions(t, do(t.Context(), "a", nil), "outside a run")
	mentions(t, runner.Sleep(t.Context(), "a", 0), "outside a run")
	mentions(t, runner.Heartbeat(t.Context(), 1), "outside a run")

	n.lead()
	mentions(t, n.Run(t.Context()), "running already")
}

func TestAnInputThatNoLongerDecodesFailsItsRunAlone(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t))
	job := define(n, "double", double)
	n.start()
	bad := must(runner.Remote[string, int](n.Runner, "double").Start(t.Context(), "twelve"))(t)
	mentions(t, failsWith(t, bad, runner.CodeInvalid), "the input does not decode from JSON as int")
	equal(t, "history", outcomes(n.describe(bad.ID())), "failed:invalid")
	equal(t, "the next run", succeeds(t, must(job.Start(t.Context(), 2))(t)), 4)
}

func TestNewerFormatsAreRefusedAndLeftAlone(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	n := newNode(t, db)
	job := define(n, "double", double)
	for _, id := range []string{"newer", "damaged"} {
		must(job.Start(t.Context(), 1, runner.WithID(id)))(t)
	}
	must(runsOf(db).UpdateByID(t.Context(), "newer", bson.M{"$set": bson.M{"v": 3, "input": bson.M{"new": "shape"}}}))(t)
	must(runsOf(db).UpdateByID(t.Context(), "damaged", bson.M{"$set": bson.M{"input": 5}}))(t)
	sound := must(job.Start(t.Context(), 2))(t)
	n.start()
	equal(t, "a sound run", succeeds(t, sound), 4)

	_, err := result(t, job.Get("newer"))
	mentions(t, err, "format 3, and this version reads up to 2")
	mentions(t, n.Cancel(t.Context(), "newer"), "format 3")
	equal(t, "untouched", must(runsOf(db).CountDocuments(t.Context(), bson.M{"_id": "newer", "state": "pending", "version": 0}))(t), 1)

	must(db.Collection("tenure_default_meta").UpdateMany(t.Context(), bson.M{}, bson.M{"$set": bson.M{"v": 3}}))(t)
	_, err = runner.New(t.Context(), db)
	mentions(t, err, "upgrade this program")
}

func TestACaseInsensitiveCollectionIsRefused(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	check(t, db.CreateCollection(t.Context(), "tenure_default_runs", options.CreateCollection().SetCollation(&options.Collation{Locale: "en", Strength: 2})))
	_, err := runner.New(t.Context(), db)
	mentions(t, err, "collation")
}

func TestNamespacesAreApart(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	for _, namespace := range []string{"a", "b"} {
		n := newNode(t, db, runner.WithNamespace(namespace))
		job := define(n, "name", func(context.Context, none) (string, error) { return namespace, nil })
		n.lead()
		equal(t, "result", succeeds(t, begin(t, job, runner.WithID("same"))), namespace)
	}
}
