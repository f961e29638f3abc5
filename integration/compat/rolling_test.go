//go:build unix && history

package compat

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

// clusterLimit is that of the worker's job "limited".
const clusterLimit = 3

// A deployment is nodes of a release, named old-N, and of the checkout, named new-N. Only the
// former have the job "old", and only the latter "new".
type deployment struct {
	*namespace
	commits map[string]string  // by age: "old" or "new"
	clients map[string]*worker // by age
	nodes   map[string]*worker
	killed  map[string]time.Time
	batches int
	runs    []plannedRun
}

// A plannedRun is started in one stage of a deployment, and gets its command in the next.
type plannedRun struct {
	id, start, command string
	// outcome has "*" for the name of any node. steps are all that its family must execute.
	outcome, steps string
}

func TestARollingUpgradeAndItsRollbackLoseNothingAndRepeatNothing(t *testing.T) {
	t.Parallel()
	eachRelease(t, func(t *testing.T, commit string) {
		uri := mongotest.URI(t)
		d := &deployment{
			commits: map[string]string{"old": commit, "new": checkout},
			nodes:   map[string]*worker{}, killed: map[string]time.Time{},
		}
		first := (&namespace{t: t, uri: uri, db: mongotest.Connect(t, uri)}).worker(commit) // creates the namespace
		d.namespace = openNamespace(t, uri, mongotest.Connect(t, uri))
		d.clients = map[string]*worker{"old": first, "new": d.worker(checkout)}

		d.add("old-1", "old-2")
		first.do("schedule stored script overlap=allow : step tick")
		d.work("old")
		d.add("new-1", "new-2")
		d.work("old", "new")
		d.nodes["old-1"].drain()
		d.crash("old-2")
		d.work("new")
		d.awaitLeader("new")

		d.add("old-3", "old-4")
		d.work("old", "new")
		d.crash("new-1")
		d.nodes["new-2"].drain()
		d.work("old")
		d.awaitLeader("old")
		// What the checkout began, the release can finish alone, unless it needs the checkout's job.
		d.sendCommands()
		for _, run := range d.runs {
			if !strings.Contains(run.start, " new ") {
				d.awaitEnd(run.id)
			}
		}
		d.add("new-3")
		d.audit()
	})
}

func (d *deployment) add(names ...string) {
	for _, name := range names {
		age, _, _ := strings.Cut(name, "-")
		d.nodes[name] = d.worker(d.commits[age], "-node", name, "-ttl", "6s", "-jobs", "script,limited,"+age, "-declare", "step tick")
	}
}

func (d *deployment) startSlowRun(w *worker) (id string) {
	id = fmt.Sprintf("slow-%d", len(d.runs))
	d.runs = append(d.runs, plannedRun{id: id, outcome: "succeeded a=* b=* c=*", steps: "a b c"})
	w.do("start " + id + " script step a; step b slow; step c slow")
	return id
}

// crash kills a node in the middle of a step.
func (d *deployment) crash(name string) {
	mongotest.Eventually(d.t, name+" to execute a step", func() bool {
		id := d.startSlowRun(d.nodes[name])
		mongotest.Eventually(d.t, id+" to begin its slow step", func() bool { return len(d.effects(family(id))) > 1 })
		return d.effects(family(id))[1].Node == name
	})
	d.nodes[name].kill()
	d.killed[name] = time.Now()
}

func batch(ages []string) []plannedRun {
	runs := []plannedRun{
		{id: "steps", start: "script step a slow; sleep s 1100ms; step b slow; handle c refused", outcome: "succeeded a=* b=* c=refused", steps: "a b c"},
		{id: "signal", start: "script step a; wait w 0; step b", command: "signal $ yes", outcome: "succeeded a=* w=yes b=*", steps: "a b"},
		{id: "saga", start: "script " + saga + "wait w 0; step b refused", command: "signal $ go", outcome: "failed refused", steps: "a b undo2 undo1"},
		{id: "cancel", start: "script " + saga + "child c script wait w 0; await c", command: "cancel $", outcome: "cancelled cancelled", steps: "a undo2 undo1"},
	}
	for _, age := range ages {
		other := map[string]string{"old": "new", "new": "old"}[age]
		runs = append(runs, plannedRun{
			id: age + "-parent", start: age + " child c " + other + " step a, sleep s 1100ms; await c; step b",
			outcome: "succeeded c=(a=*) b=*", steps: "a b",
		}, plannedRun{
			id: age + "-saga", start: age + " compensate u " + other + " step undo; step a refused",
			outcome: "failed refused", steps: "a undo",
		})
	}
	for i := range 3 * clusterLimit {
		runs = append(runs, plannedRun{id: fmt.Sprint("limited", i), start: "limited step limited gated", outcome: "succeeded limited=*", steps: "limited"})
	}
	return runs
}

// work moves the waiting runs on, and has clients of both ages start more. It returns, with runs
// in flight, once nodes of each of the ages have executed a run under the cluster limit.
func (d *deployment) work(ages ...string) {
	d.sendCommands()
	since := time.Now()
	for slices.ContainsFunc(ages, func(age string) bool { return !d.executed(bson.M{"step": "limited"}, age, since) }) {
		if time.Since(since) > mongotest.Patience {
			d.t.Fatalf("not all of %v get a share of the limited runs", ages)
		}
		d.batches++
		gate := d.db.Collection("gate")
		must(gate.InsertOne(d.t.Context(), bson.M{}))(d.t)
		for _, run := range batch(ages) {
			run.id = fmt.Sprintf("%d-%s", d.batches, run.id)
			run.start = "start $ " + run.start
			d.play(d.client(len(d.runs)), run.id, []string{run.start})
			d.runs = append(d.runs, run)
		}
		// The gate stays shut until the limit is reached, and then for the length of a run that
		// begins later, so that a node that disregarded the limit has time to pass it.
		mongotest.Eventually(d.t, "the cluster limit to be reached", func() bool {
			executing := d.effects(bson.M{"step": "limited", "ended": nil})
			return len(slices.DeleteFunc(executing, func(e effect) bool { return !d.killed[e.Node].IsZero() })) >= clusterLimit
		})
		d.awaitEnd(d.startSlowRun(d.client(d.batches)))
		must(gate.DeleteMany(d.t.Context(), bson.M{}))(d.t)
		d.awaitEnd(fmt.Sprintf("%d-limited%d", d.batches, 2*clusterLimit-1))
	}
}

// client takes turns between the two ages.
func (d *deployment) client(turn int) *worker { return d.clients[[]string{"old", "new"}[turn%2]] }

// sendCommands gives each run its command, from a client of the other age than started it.
func (d *deployment) sendCommands() {
	for i, run := range d.runs {
		if run.command == "cancel $" {
			d.awaitStage(run.id+"/c", "waiting w?")
		}
		if run.command != "" {
			d.play(d.client(i+1), run.id, []string{run.command})
			d.runs[i].command = ""
		}
	}
}

func (d *deployment) executed(filter bson.M, age string, since time.Time) bool {
	return slices.ContainsFunc(d.effects(filter), func(e effect) bool { return strings.HasPrefix(e.Node, age) && e.Began.After(since) })
}

// awaitLeader waits for a run of the declared schedule, which only a leader executes.
func (d *deployment) awaitLeader(age string) {
	since := time.Now()
	mongotest.Eventually(d.t, "a leader that is "+age, func() bool { return d.executed(family("declared@.*"), age, since) })
}

func (d *deployment) audit() {
	for _, run := range d.runs {
		d.auditRun(run)
	}
	now := time.Now()
	for _, schedule := range []string{"declared", "stored"} {
		for _, id := range d.awaitTicks(schedule, now) {
			d.auditRun(plannedRun{id: id, outcome: "succeeded tick=*", steps: "tick"})
		}
		info := must(d.DescribeSchedule(d.t.Context(), schedule))(d.t)
		equal(d.t, "ticks without a run in "+schedule, info.Skipped+info.Dropped, 0)
	}
	equal(d.t, "limited runs at once", d.peak(bson.M{"step": "limited"}), clusterLimit)
	equal(d.t, "runs of the declared schedule at once", d.peak(family("declared@.*")), 1)
	d.t.Logf("%d runs, %d steps executed", len(d.runs), len(d.effects(bson.M{})))
}

// auditRun allows a step to execute again only after its node was killed, and with the same key.
func (d *deployment) auditRun(planned plannedRun) {
	run := d.awaitEnd(planned.id)
	got := outcome(run)
	var steps []string
	latest := map[[2]string]effect{}
	for _, e := range d.effects(family(planned.id)) {
		before, again := latest[[2]string{e.Run, e.Step}]
		if !again {
			steps = append(steps, e.Step)
		} else if killed := d.killed[before.Node]; killed.IsZero() || e.Began.Before(killed.Truncate(time.Millisecond)) || e.Key != before.Key {
			d.t.Errorf("execution %+v repeats %+v", e, before)
		}
		latest[[2]string{e.Run, e.Step}] = e
	}
	for _, e := range latest {
		got = strings.Replace(got, e.Step+"="+e.Node, e.Step+"=*", 1) // A stored result is that of the last execution.
	}
	equal(d.t, "the outcome of "+planned.id, got, planned.outcome)
	equal(d.t, "the steps of "+planned.id, strings.Join(steps, " "), planned.steps)
	for _, attempt := range run.History {
		if f := attempt.Failure; f != nil && f.Code == runner.CodeLost && d.killed[attempt.Node].IsZero() {
			d.t.Errorf("run %s was taken from %s, which was alive", run.ID, attempt.Node)
		}
	}
}

// peak returns the most executions that were under way at one time.
func (d *deployment) peak(filter bson.M) (most int) {
	effects := d.effects(filter)
	for i, e := range effects {
		under := 1
		for _, earlier := range effects[:i] {
			end := earlier.Ended
			if end.IsZero() {
				end = d.killed[earlier.Node]
			}
			if end.After(e.Began) {
				under++
			}
		}
		most = max(most, under)
	}
	return most
}
