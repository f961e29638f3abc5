//go:build unix

package cli

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

func TestTheDashboardServesAndIsNoNode(t *testing.T) {
	t.Parallel()
	const token = "0123456789abcdef"
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, uri := t.Context(), mongotest.URI(t)
	db := mongotest.Connect(t, uri)
	r, err := runner.New(ctx, db)
	check(err)
	// Any leader would fire this schedule, since it is stored.
	mail := runner.Remote[int, int](r, "mail")
	check(mail.PutSchedule(ctx, "often", "@every 1s", 0))
	_, err = mail.Start(ctx, 0, runner.WithID("m1"))
	check(err)

	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	check(err)
	defer log.Close()
	logged := func() string { text, _ := os.ReadFile(log.Name()); return string(text) }
	cmd := exec.CommandContext(ctx, "scheduler", "dashboard", "--listen", "0", "--control", "--job-api")
	cmd.Env, cmd.Stderr = append(cmd.Environ(), "MONGODB_URI="+uri, "SCHEDULER_TOKEN="+token, "SCHEDULER_CONNECT_TIMEOUT=1m"), log
	check(cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	var base string
	mongotest.Eventually(t, "the address", func() bool {
		base = regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(logged())
		return base != ""
	})
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	answers := func(method, path, body, text string) bool {
		req, err := http.NewRequestWithContext(ctx, method, base+path, strings.NewReader(body))
		check(err)
		req.Header.Set("Authorization", "Bearer "+token)
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		res, err := client.Do(req)
		check(err)
		defer res.Body.Close()
		page, err := io.ReadAll(res.Body)
		return err == nil && res.StatusCode == http.StatusOK && strings.Contains(string(page), text)
	}
	mongotest.Eventually(t, "readiness", func() bool { return answers("GET", "/readyz", "", "ok") })
	mongotest.Eventually(t, "a tick that nobody fires", func() bool { return answers("GET", "/", "", "pill overdue") })
	for _, c := range [][4]string{
		{"GET", "/healthz", "", "ok"},
		{"GET", "/", "", "Nobody leads"},
		{"GET", "/jobs", "", "mail"},
		{"GET", "/run?id=m1", "", "no node has its job"},
		{"GET", "/locks", "", "No lock is held"},
		{"GET", "/metrics", "", `tenure_job_backlog_runs{tenure_job="mail",tenure_namespace="default"} 1`},
		{"POST", "/v1/runs/start", `{"job": "mail", "id": "m2"}`, "m2"},
		{"POST", "/action", "do=cancel&name=m2", "Asked the run to stop"},
	} {
		if !answers(c[0], c[1], c[2], c[3]) {
			t.Errorf("%s %s lacks %q", c[0], c[1], c[3])
		}
	}
	for collection, filter := range map[string]bson.M{
		"nodes": {}, "locks": {}, "runs": {"claims": bson.M{"$gt": 0}}, "schedules": {"firing.fired": bson.M{"$gt": 0}},
	} {
		if n, err := db.Collection("tenure_default_"+collection).CountDocuments(ctx, filter); n != 0 || err != nil {
			t.Errorf("it has acted as a node on %d %s (%v)", n, collection, err)
		}
	}
	check(cmd.Process.Signal(syscall.SIGTERM))
	if err := cmd.Wait(); err != nil || !strings.Contains(logged(), "action=cancel") {
		t.Errorf("it ended with %v, and logged:\n%s", err, logged())
	}
}
