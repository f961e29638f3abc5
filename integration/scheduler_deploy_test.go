//go:build linux

package integration

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

// awaitMetric waits for a line in the metrics of a replica that listens.
func (p *process) awaitMetric(line string) {
	p.t.Helper()
	url := regexp.MustCompile(`"url":"(.*?)"`).FindStringSubmatch(p.output())[1] + "/metrics"
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	mongotest.Eventually(p.t, line, func() bool {
		res, err := client.Get(url)
		if err != nil {
			p.t.Fatal(err)
		}
		defer res.Body.Close()
		text, _ := io.ReadAll(res.Body)
		return strings.Contains(string(text), "\n"+line+"\n")
	})
}

func TestWatchReloadsASwappedConfigMap(t *testing.T) {
	c := newCluster(t, "")
	check := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	// As the kubelet does it: a new folder, and then a link that is renamed over the old one.
	swap := func(version, text string) {
		check(os.MkdirAll(c.path("map/.."+version), 0o700))
		c.write("map/.."+version+"/jobs", text)
		check(os.Symlink(".."+version, c.path("map/..new")))
		check(os.Rename(c.path("map/..new"), c.path("map/..data")))
	}
	swap("1", "@every 1s echo >>one\n")
	check(os.Symlink("..data/jobs", c.path("map/jobs")))
	p := c.start("run", "map", "--watch", "--listen", "0")
	c.awaitLines("one", 1)
	swap("2", "61 * * * * true\n")
	p.awaitMetric(`tenure_reload_failed{tenure_namespace="default"} 1`)
	swap("3", "# scheduler: name=two\n@every 1s echo >>two\n# scheduler: name=rare\n@yearly true\n")
	c.awaitLines("two", 1)
	p.awaitMetric(`tenure_reload_failed{tenure_namespace="default"} 0`)
	p.awaitMetric(`tenure_job_scheduled{tenure_job="two",tenure_namespace="default"} 1`)
	p.awaitMetric(`tenure_job_dropped_ticks{tenure_job="rare",tenure_namespace="default"} 0`) // On a busy machine, two may drop one.
	if n := strings.Count(p.output(), "reloaded"); n != 2 {
		t.Errorf("two changes made %d reloads", n)
	}
}

const (
	longOnLeader = "# scheduler: name=long\n@yearly echo >>held; until [ -e finish ]; do sleep 0.05; done\n"
	longAnywhere = "# scheduler: name=other node=any\n@yearly echo >>held; until [ -e finish ]; do sleep 0.05; done\n"
)

func TestALeaderCanResignAtOnce(t *testing.T) {
	c := newCluster(t, everySecond+longOnLeader+longAnywhere)
	first := c.leader("a", "--grace", "1h", "--resign-after", "0")
	long, other := c.trigger("long"), c.trigger("other")
	c.awaitLines("held", 2)
	second := c.replica("b")
	first.signal(syscall.SIGTERM)
	second.await("leadership won")
	c.wantFailure(long, runner.CodeInterrupted)
	c.write("finish", "")
	first.wantExit(0)
	if run := c.awaitEnd(other); run.State != runner.StateSucceeded {
		t.Errorf("the run that needs no lead %s", run.State)
	}
}

func TestAStopDoesNotWaitOutAFrozenMongoDB(t *testing.T) {
	t.Parallel()
	server := mongotest.Start(t)
	c := clusterOn(t, mongotest.URIOn(t, server), "@reboot . ./job\n# scheduler: name=job\n@yearly . ./job\n")
	c.write("job", stubborn)
	p := c.leader("a", "--ttl", "1h", "--grace", "100ms", "--kill-after", "100ms", "--listen", "0")
	c.trigger("job")
	pids := c.awaitLines("pids", 6)
	member := server.Members()[0]
	if err := member.Freeze(); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = member.Thaw() }()
	p.signal(syscall.SIGTERM)
	p.await("stopped without an answer from MongoDB")
	c.wantGone(pids)
	mongotest.Receive(t, "the process to end", p.exited)
}

func TestAnEditedLineDoesNotRepeatATick(t *testing.T) {
	const line = "@every 3s echo $SCHEDULER_TICK >>ticks"
	c := newCluster(t, line+"\n")
	first := c.leader("a")
	c.write("crontab", line+"; echo >>edited\n")
	c.replica("b")
	c.awaitLines("ticks", len(c.lines("ticks"))+2) // The second is surely from after b has started.
	first.signal(syscall.SIGTERM)
	c.awaitLines("edited", 1)
	if ticks := c.lines("ticks"); len(slices.Compact(slices.Clone(ticks))) != len(ticks) {
		t.Errorf("a tick ran twice: %v", ticks)
	}
}

func TestADrainingLeaderGoesOnFiring(t *testing.T) {
	c := newCluster(t, everySecond+longOnLeader+"# scheduler: name=any node=any\n@every 1s echo $SCHEDULER_NODE >>any\n")
	first := c.leader("a", "--grace", "1h")
	id := c.trigger("long")
	c.awaitLines("held", 1)
	second := c.replica("b")
	first.signal(syscall.SIGTERM)
	first.await("draining")
	if nodes := c.awaitLines("any", len(c.lines("any"))+3); nodes[len(nodes)-1] != "b" || strings.Contains(second.output(), "leadership won") {
		t.Errorf("the ticks ran on %v, want the last on b as a follower", nodes)
	}
	c.write("finish", "")
	c.nextFiring(time.Now(), "a")
	c.wantEachTickOnce()
	if run := c.awaitEnd(id); run.State != runner.StateSucceeded {
		t.Errorf("the leader's run %s", run.State)
	}
}

func TestADrainingLeaderLeavesItsOwnTicksToItsSuccessor(t *testing.T) {
	const line, anywhere = "@every 1s echo >>ticks", "# scheduler: name=any node=any\n@every 1s echo >>any\n"
	c := newCluster(t, line+"\n"+longOnLeader+anywhere)
	first := c.leader("a", "--grace", "1h")
	c.trigger("long")
	c.awaitLines("held", 1)
	c.write("crontab", line+"; echo >>edited\n"+longOnLeader+anywhere)
	c.replica("b")
	first.signal(syscall.SIGTERM)
	first.await("draining")
	c.awaitLines("any", len(c.lines("any"))+1) // Whatever it was firing at the signal is fired by now.
	drainedFrom := time.Now()
	c.awaitLines("any", len(c.lines("any"))+2)
	c.write("finish", "")
	c.awaitLines("edited", 1)
	var page runner.RunPage
	if err := json.Unmarshal([]byte(c.stdout("runs", "--json")), &page); err != nil {
		t.Fatal(err)
	}
	jobs := map[string]bool{}
	for _, run := range page.Runs {
		if run.CreatedAt.After(drainedFrom) {
			jobs[run.Job] = true
		}
	}
	if len(jobs) != 2 {
		t.Errorf("since the drain there are runs of %v, want those of any and of the edited line", jobs)
	}
}

func TestReplicasWhoseCommandsDifferSaySo(t *testing.T) {
	const head = "# scheduler: name=same\n@yearly true\n# scheduler: name=job\n@yearly "
	c := newCluster(t, head+"./old\n")
	first := c.leader("a", "--ttl", "4s", "--listen", "0")
	c.write("crontab", head+"./new\n")
	c.replica("b", "--label", "role=db")
	first.await(`executes its own","job":"job","replicas":"a | b"`)
	first.awaitMetric(`tenure_job_commands_differ{tenure_job="job",tenure_namespace="default"} 1`)
	if status := c.stdout("status"); strings.Count(status, "differs") != 1 || !strings.Contains(status, "command of job differs") || !strings.Contains(status, "role=db") {
		t.Errorf("the status is\n%s", status)
	}
	first.signal(syscall.SIGHUP)
	mongotest.Eventually(t, "the replicas to agree", func() bool { return !strings.Contains(c.stdout("status"), "differs") })
}

func TestARestartedReplicaIsListedOnce(t *testing.T) {
	c := newCluster(t, "@yearly true\n")
	first := c.leader("a", "--ttl", "1h")
	mongotest.Eventually(t, "its notice", func() bool { return len(c.nodes()[0].Jobs) > 0 })
	first.signal(syscall.SIGKILL)
	first.wantExit(-1)
	c.replica("a", "--label", "life=2")
	var nodes []runner.NodeInfo
	mongotest.Eventually(t, "the new notice", func() bool {
		nodes = c.nodes()
		return slices.ContainsFunc(nodes, func(n runner.NodeInfo) bool { return n.Labels["life"] == "2" })
	})
	if len(nodes) != 1 {
		t.Errorf("the replicas are %+v", nodes)
	}
}

func TestACommandCanFinishThroughAnOutage(t *testing.T) {
	t.Parallel()
	server := mongotest.Start(t)
	c := clusterOn(t, mongotest.URIOn(t, server), "# scheduler: name=stops\n@yearly . ./job\n"+strings.Replace(longAnywhere, "node=any", "outage=finish", 1))
	c.write("job", stubborn)
	first := c.leader("a", "--ttl", "4s")
	c.trigger("stops")
	id := c.trigger("other")
	pids := c.awaitLines("pids", 3)
	c.awaitLines("held", 1)
	c.replica("b", "--ttl", "4s")
	member := server.Members()[0]
	if err := member.Freeze(); err != nil {
		t.Fatal(err)
	}
	first.await("lease lost")
	mongotest.Eventually(t, "the other command to be stopped", func() bool { return !slices.ContainsFunc(pids, alive) })
	time.Sleep(2 * time.Second) // The leases must lapse on the server too.
	if err := member.Thaw(); err != nil {
		t.Fatal(err)
	}
	c.awaitEnd(ask[runner.RunInfo](c, "logs", "stops").ID)
	c.write("finish", "")
	if run := c.awaitEnd(id); run.State != runner.StateSucceeded || len(run.History) != 1 {
		t.Errorf("the run %s, with the history %+v", run.State, run.History)
	}
}
