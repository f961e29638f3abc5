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

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/runner/runnertest"
)

// A gauge watches attempts from inside, by whatever they are limited by.
type gauge struct {
	mu           sync.Mutex
	active, peak map[string]int
	begins       map[string][]time.Time
}

func newGauge() *gauge {
	return &gauge{active: map[string]int{}, peak: map[string]int{}, begins: map[string][]time.Time{}}
}

func (g *gauge) enter(name string) (leave func()) {
	now := time.Now()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.active[name]++
	g.peak[name], g.begins[name] = max(g.peak[name], g.active[name]), append(g.begins[name], now)
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.active[name]--
	}
}

// most is the most attempts that there were at once, or that began within a window.
func (g *gauge) most(name string, per time.Duration) (most int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if per == 0 {
		return g.peak[name]
	}
	begins := slices.SortedFunc(slices.Values(g.begins[name]), time.Time.Compare)
	for first, last := 0, 0; last < len(begins); last++ {
		for begins[last].Sub(begins[first]) >= per {
			first++
		}
		most = max(most, last-first+1)
	}
	return most
}

func TestEachLimitIsReachedAndNeverPassedOnThreeNodesOfWhichOneDies(t *testing.T) {
	t.Parallel()
	const limit, per, runs = 3, time.Second, 18
	type limited struct {
		option runner.JobOption
		per    time.Duration
		jobs   []string
		keys   int // each has the limit to itself
	}
	together(t, map[string]limited{
		"key":         {runner.WithKeyLimit(limit), 0, []string{"x"}, 2},
		"shared":      {runner.WithSharedLimit("$api", limit), 0, []string{"x", "y"}, 1},
		"rate":        {runner.WithRateLimit(limit, per), per, []string{"x"}, 1},
		"key rate":    {runner.WithKeyRateLimit(limit, per), per, []string{"x"}, 2},
		"shared rate": {runner.WithSharedRateLimit("$api", limit, per), per, []string{"x", "y"}, 1},
	}, func(t *testing.T, _ string, c limited) {
		uri, g, done := mongotest.URI(t), newGauge(), &list[int]{}
		client := newNode(t, mongotest.Connect(t, uri))
		for _, name := range c.jobs {
			startAll(t, runner.Remote[int, none](client.Runner, name), runs*c.keys/len(c.jobs), amongKeys(c.keys))
		}
		// No node can reach a limit alone. One claim must be able to reach a rate, however slow the machine is.
		slots := (limit - 1) * c.keys
		if c.per > 0 {
			slots = limit * c.keys
		}
		var dies sync.Once
		for range 3 {
			n, network := faulty(t, uri, runner.WithTTL(4*time.Second), runner.WithConcurrency(slots))
			t.Cleanup(network.Heal)
			for _, name := range c.jobs {
				define(n, name, func(ctx context.Context, i int) (none, error) {
					key, dying := fmt.Sprint(i%c.keys), false
					defer g.enter(key)()
					if len(done.all()) >= runs/3 {
						dies.Do(func() { dying = true; network.Drop() })
					}
					if dying {
						return none{}, gate(ctx, nil)
					}
					// An attempt stays until its limit has been reached, and then long enough to meet one too many.
					for c.per == 0 && g.most(key, 0) < limit && ctx.Err() == nil {
						time.Sleep(10 * time.Millisecond)
					}
					time.Sleep(100 * time.Millisecond)
					done.add(i)
					return none{}, nil
				}, c.option, runner.WithRetry(quick(5)))
			}
			n.start()
		}
		done.await(t, runs*c.keys)
		for key := range c.keys {
			equal(t, "the most", g.most(fmt.Sprint(key), c.per), limit)
		}
	})
}

func TestWithAKeyLimitOfOneRunsBeginInTheOrderOfTheirStarts(t *testing.T) {
	t.Parallel()
	const keys, runs = 3, 60
	db, g := mongotest.DB(t), newGauge()
	var begun [keys]list[int]
	var job *runner.Job[int, none]
	for range 3 {
		n := newNode(t, db)
		job = define(n, "job", func(_ context.Context, i int) (none, error) {
			defer g.enter(fmt.Sprint(i % keys))()
			begun[i%keys].add(i)
			time.Sleep(2 * time.Millisecond)
			return none{}, nil
		}, runner.WithKeyLimit(1))
		n.start()
	}
	startAll(t, job, runs, func(i int) []runner.StartOption { return amongKeys(keys, runner.WithID(fmt.Sprint(999-i)))(i) })
	for key := range begun {
		if order := begun[key].await(t, runs/keys); !slices.IsSorted(order) || g.most(fmt.Sprint(key), 0) != 1 {
			t.Errorf("key %d: the order %v, and %d at once", key, order, g.most(fmt.Sprint(key), 0))
		}
	}
}

func TestAClaimThatRacedAnotherPastAKeyLimitIsGivenBack(t *testing.T) {
	t.Parallel()
	uri, begun, open := mongotest.URI(t), &list[int]{}, make(chan none)
	slow, network := faulty(t, uri, runner.WithTTL(time.Hour))
	fast := newNode(t, mongotest.Connect(t, uri), runner.WithConcurrency(1))
	body := func(ctx context.Context, i int) (none, error) { begun.add(i); return none{}, gate(ctx, open) }
	job := define(fast, "job", body, runner.WithKeyLimit(1))
	define(slow, "job", body, runner.WithKeyLimit(1))
	slow.lead()
	mongotest.Eventually(t, "its notice", func() bool { return len(must(fast.Nodes(t.Context()))(t)) == 1 })
	claim := network.HoldRequest("update")
	first := must(job.Start(t.Context(), 1, runner.WithKey("k")))(t)
	<-claim.Caught()
	must(job.Start(t.Context(), 2, runner.WithKey("k"), runner.WithPriority(1)))(t)
	fast.start()
	begun.await(t, 1)
	claim.Release()
	mongotest.Eventually(t, "the claim to be given back", func() bool {
		run := fast.describe(first.ID())
		return run.Node == slow.Node() && run.State == runner.StatePending || len(begun.all()) > 1
	})
	equal(t, "begun", fmt.Sprint(begun.all()), "[2]")
	close(open)
	succeeds(t, first)
	equal(t, "history", outcomes(fast.describe(first.ID())), "succeeded")
}

func TestARunThatWaitsSaysWhyAndHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t), runner.WithGrace(0))
	block := func(ctx context.Context, _ int) (none, error) { return none{}, gate(ctx, nil) }
	limits := map[string]runner.JobOption{
		"1 at once":                    runner.WithClusterLimit(1),
		"1 at once for each key":       runner.WithKeyLimit(1),
		`1 at once, shared as "api"`:   runner.WithSharedLimit("api", 1),
		"1 in 1h0m0s":                  runner.WithRateLimit(1, time.Hour),
		"1 in 1h0m0s for each key":     runner.WithKeyRateLimit(1, time.Hour),
		`1 in 1h0m0s, shared as "api"`: runner.WithSharedRateLimit("api", 1, time.Hour),
	}
	want := map[string]string{"nobody's": "no node has its job", "paused": "its job is paused"}
	for name, option := range limits {
		job := define(n, name, block, option)
		for _, id := range []string{"first " + name, name} {
			must(job.Start(t.Context(), 0, runner.WithID(id), runner.WithKey("k"), runner.WithPriority(1)))(t)
		}
		want[name] = "its job is at the limit of " + name
	}
	free := define(n, "free", nothing)
	check(t, n.PauseJob(t.Context(), "paused", ""))
	for _, name := range []string{"nobody's", "paused"} {
		begin(t, runner.Remote[none, none](n.Runner, name), runner.WithID(name))
	}
	n.lead()
	for name := range limits {
		n.awaitState("first "+name, runner.StateRunning)
	}
	succeeds(t, must(free.Start(t.Context(), 0, runner.WithPriority(-1)))(t))
	mongotest.Eventually(t, "the node's notice", func() bool { return len(must(n.ListJobs(t.Context()))(t)) > 1 })
	for id, reason := range want {
		run := n.describe(id)
		equal(t, id, fmt.Sprintln(run.State, run.Attempt, run.Node == "", run.Blocked), "pending 1 true "+reason+"\n")
	}
	equal(t, "a run that is not due", n.describe(begin(t, runner.Remote[none, none](n.Runner, "paused"), runner.WithDelay(time.Hour)).ID()).Blocked, nil)
}

func TestManyKeysAtTheirRateLeaveTheSearchAndComeBackInOrder(t *testing.T) {
	t.Parallel()
	const keys = 40
	db := mongotest.DB(t)
	n := newNode(t, db)
	var begun list[int]
	job := define(n, "job", func(_ context.Context, i int) (none, error) { begun.add(i); return none{}, nil }, runner.WithKeyRateLimit(1, 6*time.Second))
	startAll(t, job, 3*keys, amongKeys(keys))
	n.start()
	mongotest.Eventually(t, "the keys to leave", func() bool {
		return must(runsOf(db).CountDocuments(t.Context(), bson.M{"queue": "later"}))(t) >= keys
	})
	for at, i := range begun.await(t, 2*keys)[:2*keys] {
		if i >= 2*keys {
			t.Fatalf("run %d began as number %d", i, at)
		}
	}
}

func TestBadOrdersAndLimitsAreRefusedByName(t *testing.T) {
	t.Parallel()
	r := runnertest.New().Runner()
	job := must(runner.Define(r, "first", nothing, runner.WithSharedLimit("api", 5), runner.WithSharedRateLimit("api", 5, time.Second)))(t)
	defined := func(opts ...runner.JobOption) error { _, err := runner.Define(r, "job", nothing, opts...); return err }
	started := func(opt runner.StartOption) error { _, err := job.Start(t.Context(), 0, opt); return err }
	for option, errs := range map[string][]error{
		"WithKey":              {started(runner.WithKey("")), started(runner.WithKey(strings.Repeat("k", 257))), started(runner.WithKey("\xff"))},
		"WithPriority":         {started(runner.WithPriority(1001)), started(runner.WithPriority(-1001))},
		"WithSchedulePriority": {job.Schedule("s", "@daily", 0, runner.WithSchedulePriority(1001))},
		"WithKeyLimit":         {defined(runner.WithKeyLimit(0)), defined(runner.WithKeyLimit(1), runner.WithKeyLimit(2))},
		"WithRateLimit": {
			defined(runner.WithRateLimit(-1, time.Second)), defined(runner.WithRateLimit(1, 0)),
			defined(runner.WithRateLimit(1, time.Second), runner.WithRateLimit(2, time.Second)),
		},
		"WithKeyRateLimit": {defined(runner.WithKeyRateLimit(0, time.Second)), defined(runner.WithKeyRateLimit(1, -time.Second))},
		"WithSharedLimit": {
			defined(runner.WithSharedLimit("", 1)), defined(runner.WithSharedLimit("b", 501)), defined(runner.WithSharedLimit("api", 6)),
			defined(runner.WithSharedLimit("b", 1), runner.WithClusterLimit(1)), defined(runner.WithSharedLimit("b", 1), runner.WithSharedLimit("c", 1)),
		},
		"WithSharedRateLimit": {defined(runner.WithSharedRateLimit("api", 6, time.Second)), defined(runner.WithSharedRateLimit("api", 5, time.Hour))},
	} {
		for _, err := range errs {
			mentions(t, err, option)
			equal(t, fmt.Sprintf("%v is invalid", err), errors.Is(err, runner.ErrInvalid), true)
		}
	}
	check(t, defined(runner.WithRateLimit(1, time.Second), runner.WithRateLimit(9, time.Hour), runner.WithSharedLimit("api", 5), nil))
}
