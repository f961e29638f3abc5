//go:build linux

package integration

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

func (c *cluster) nodes() []runner.NodeInfo {
	c.t.Helper()
	return ask[struct{ Nodes []runner.NodeInfo }](c, "status").Nodes
}

// fleet starts a leader without labels, and two replicas with role=db.
func (c *cluster) fleet(ttl string) (b *process) {
	c.leader("a", "--ttl", ttl)
	b = c.replica("b", "--ttl", ttl, "--label", "role=db")
	c.replica("c", "--ttl", ttl, "--label", "role=db", "--label", "zone=eu")
	mongotest.Eventually(c.t, "three replicas", func() bool { return len(c.nodes()) == 3 })
	return b
}

func (c *cluster) wantLines(name string, want ...string) {
	c.t.Helper()
	if diff := cmp.Diff(want, slices.Sorted(slices.Values(c.lines(name)))); diff != "" {
		c.t.Errorf("%s (-want +got):\n%s", name, diff)
	}
}

func TestAJobRunsWhereItIsPlaced(t *testing.T) {
	c := newCluster(t, `# scheduler: name=one on=role=db,zone=eu
@yearly echo $SCHEDULER_NODE >>one
# scheduler: on=zone=eu
@reboot echo $SCHEDULER_NODE >>boots
# scheduler: name=each on=role=db node=all
@yearly echo $SCHEDULER_NODE >>each; [ $SCHEDULER_NODE = b -o -e mended ]
# scheduler: name=all node=all
@yearly echo $SCHEDULER_TICK >>all
# scheduler: name=none on=role=web node=all
@yearly true
`)
	c.fleet("30s")
	for range 3 {
		c.awaitEnd(c.trigger("one"))
	}
	c.wantLines("one", "c", "c", "c")
	c.wantLines("boots", "c")

	tick := c.awaitEnd(c.trigger("all")).Tick.UTC().Format("2006-01-02T15:04:05Z")
	c.wantLines("all", tick, tick, tick)
	c.wantFailure(c.trigger("none"), runner.CodeError)

	id := c.trigger("each")
	if got := c.wantFailure(id, runner.CodeError).Failure.Message; got != "it failed on c" {
		t.Errorf("the failure is %q", got)
	}
	c.write("mended", "")
	ask[runner.RunInfo](c, "retry", id)
	if run := c.awaitEnd(id); run.State != runner.StateSucceeded || !strings.Contains(c.stdout("logs", id), id+"/c: succeeded") {
		t.Errorf("after a retry the run %s: %s", run.State, run.Progress)
	}
	c.wantLines("each", "b", "c", "c")
}

func TestARunOnEveryReplicaEndsWhenCancelledAndWhenOneDies(t *testing.T) {
	c := newCluster(t, "# scheduler: name=each on=role=db node=all\n@yearly echo $$ >>pids; until [ -e finish ]; do sleep 0.05; done\n")
	b := c.fleet("4s")
	id := c.trigger("each")
	pids := c.awaitLines("pids", 2)
	ask[runner.RunInfo](c, "cancel", "each")
	c.wantFailure(id, runner.CodeCancelled)
	c.wantGone(pids)

	id = c.trigger("each")
	c.awaitLines("pids", 4)
	b.signal(syscall.SIGKILL)
	b.wantExit(-1)
	mongotest.Eventually(t, "the replica to go", func() bool { return len(c.nodes()) == 2 })
	c.write("finish", "")
	if got := c.wantFailure(id, runner.CodeError).Failure.Message; got != "it failed on b" {
		t.Errorf("the failure is %q", got)
	}
	if run := c.awaitEnd(c.trigger("each")); run.State != runner.StateSucceeded || len(c.lines("pids")) != 5 {
		t.Errorf("the next run %s, and %d commands ran in all", run.State, len(c.lines("pids")))
	}
}

func TestAnEntryTakesTheLockOfSchedulerLock(t *testing.T) {
	c := newCluster(t, "# scheduler: name=job lock=name\n@yearly test -e finish && echo $SCHEDULER_LOCK $SCHEDULER_FENCE_TOKEN >>tokens && . ./job\n")
	c.write("job", stubborn)
	c.replica("a", "--ttl", "4s", "--kill-after", "100ms")
	holder := c.lock("echo $SCHEDULER_LOCK $SCHEDULER_FENCE_TOKEN >>tokens; " + holdUntilFinish)
	c.awaitLines("held", 1)
	id := c.trigger("job")
	c.awaitWaiters(1)
	c.write("finish", "")
	holder.wantExit(0)
	c.awaitLines("pids", 3)
	if tokens := c.lines("tokens"); len(tokens) != 2 || tokens[0] >= tokens[1] {
		t.Errorf("the tokens are %q, want two that rise", tokens)
	}
	next := c.lock("for pid in $(cat pids); do kill -0 $pid && exit 1; done; exit 0")
	c.awaitWaiters(1)
	c.start("revoke", "name").wantExit(0)
	next.wantExit(0)
	c.wantFailure(id, runner.CodeLost)
}

func TestAnEntryRunsOnceAfterEachSuccessOfAnother(t *testing.T) {
	c := newCluster(t, `# scheduler: name=extract
@yearly test $SCHEDULER_TICK != 2021-01-01T00:00:00Z
# scheduler: name=load after=extract
@manual echo $SCHEDULER_TICK >>loads; until [ -e finish ]; do sleep 0.05; done
# scheduler: name=report after=load node=all
0 0 31 2 * echo $SCHEDULER_TICK >>reports
`)
	c.leader("a")
	mongotest.Eventually(t, "the schedules", func() bool { return c.command("status", "extract", "load", "report").Run() == nil })
	c.stdout("backfill", "extract", "--from", "2020-01-01", "--through", "2023-01-01")
	mongotest.Eventually(t, "two loads to wait for the first", func() bool { return ask[runner.SchedulePage](c, "status", "load").Schedules[0].Waiting == 2 })
	c.write("finish", "")
	c.awaitLines("reports", 3)
	want := []string{"2020-01-01T00:00:00Z", "2022-01-01T00:00:00Z", "2023-01-01T00:00:00Z"}
	if diff := cmp.Diff([][]string{want, want}, [][]string{c.lines("loads"), c.lines("reports")}); diff != "" {
		t.Errorf("loads and reports (-want +got):\n%s", diff)
	}
	if status := c.stdout("status", "report"); !strings.Contains(status, "@manual  manual") {
		t.Errorf("the status is\n%s", status)
	}
}
