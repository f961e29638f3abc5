//go:build linux

package integration

import (
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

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
	swap("3", "# scheduler: name=two\n@every 1s echo >>two\n")
	c.awaitLines("two", 1)
	p.awaitMetric(`tenure_reload_failed{tenure_namespace="default"} 0`)
	p.awaitMetric(`tenure_job_scheduled{tenure_job="two",tenure_namespace="default"} 1`)
	p.awaitMetric(`tenure_job_dropped_ticks{tenure_job="two",tenure_namespace="default"} 0`)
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
