//go:build linux

package integration

import (
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/mongotest"
)

// dev starts a replica with --dev, and returns its MongoDB's address too.
func dev(t *testing.T, crontab string, flags ...string) (c *cluster, p *process, addr string) {
	t.Parallel()
	c = clusterOn(t, "mongodb://the-flag-overrides-this.invalid", crontab)
	c.env = append(c.env, "PATH="+mongotest.PATH(t, os.Getenv("PATH")))
	p = c.leader("a", append(flags, "--dev", "--dev-port", "0")...)
	return c, p, regexp.MustCompile(`"mongodb://(127\.0\.0\.1:\d+)"`).FindStringSubmatch(p.output())[1]
}

func listening(addr string) bool {
	conn, err := net.Dial("tcp", addr)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

func TestTheExampleRunsAndIsServed(t *testing.T) {
	example, err := os.ReadFile("../examples/crontab")
	if err != nil {
		t.Fatal(err)
	}
	const token = "a-token-of-some-length"
	_, p, addr := dev(t, string(example), "--listen", "0", "--token", token, "--grace", "0s")
	p.await(`"job":"hello","run"`)
	url := regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(p.output())
	get := func(path, token string) (int, string) {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, url+path, nil)
		request.Header.Set("Authorization", "Bearer "+token)
		request.Close = true
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return response.StatusCode, string(body)
	}
	mongotest.Eventually(t, "readiness", func() bool { code, _ := get("/readyz", ""); return code == http.StatusOK })
	mongotest.Eventually(t, "the job's metrics", func() bool { _, body := get("/metrics", token); return strings.Contains(body, `"hello"`) })
	if code, _ := get("/metrics", "another-token-altogether"); code != http.StatusUnauthorized {
		t.Errorf("a wrong token got status %d", code)
	}
	p.signal(syscall.SIGTERM)
	p.wantExit(0)
	if listening(addr) {
		t.Error("MongoDB has outlived the scheduler")
	}
}

func TestDevsMongoDBDiesWithAKilledScheduler(t *testing.T) {
	_, p, addr := dev(t, "")
	if !listening(addr) {
		t.Fatal("nothing listens on", addr)
	}
	p.signal(syscall.SIGKILL)
	mongotest.Eventually(t, "MongoDB to end", func() bool { return !listening(addr) })
}

func TestDevKeepsAStalledMongoDBForTheOthersAndSaysSo(t *testing.T) {
	c, first, addr := dev(t, "", "--connect-timeout", "3s")
	second := c.replica("b", "--uri", "mongodb://"+addr)
	mongotest.Eventually(t, "both replicas", func() bool {
		return len(ask[struct{ Nodes []struct{} }](c, "status", "--uri", "mongodb://"+addr).Nodes) == 2
	})
	first.signal(syscall.SIGINT)
	first.await("MongoDB stays up")

	signalMongod := func(sig syscall.Signal) {
		for _, child := range childrenOf(first.pid()) {
			args, _ := os.ReadFile("/proc/" + child + "/cmdline")
			words := strings.Split(strings.TrimSuffix(string(args), "\x00"), "\x00")
			switch pid, _ := strconv.Atoi(child); filepath.Base(words[0]) {
			case "mongod":
				_ = syscall.Kill(pid, sig)
			case "docker": // It follows the log of the container that its last argument names.
				_ = exec.Command("docker", "kill", "--signal", strconv.Itoa(int(sig)), words[len(words)-1]).Run()
			}
		}
	}
	signalMongod(syscall.SIGSTOP)
	first.await("MongoDB does not answer")
	signalMongod(syscall.SIGCONT)
	second.signal(syscall.SIGINT)
	second.wantExit(0)
	first.await("no replica is left")
	first.wantExit(0)
}

func TestCtrlCOnDevShowsAFailover(t *testing.T) {
	c, first, addr := dev(t, everySecond)
	second := c.replica("b", "--uri", "mongodb://"+addr)
	mongotest.Eventually(t, "both replicas", func() bool {
		return len(ask[struct{ Nodes []struct{} }](c, "status", "--uri", "mongodb://"+addr).Nodes) == 2
	})
	c.nextFiring(time.Time{}, "b")
	first.signal(syscall.SIGINT)
	first.await("MongoDB stays up")
	c.nextFiring(time.Now(), "a")

	second.signal(syscall.SIGINT)
	second.wantExit(0)
	first.wantExit(0)
	if listening(addr) {
		t.Error("MongoDB has outlived the scheduler")
	}
	c.wantEachTickOnce()
}
