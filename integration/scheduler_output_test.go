//go:build linux

package integration

import (
	"bytes"
	"crypto/rand"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/internal/mongod"
	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

// stdout runs a command that must succeed.
func (c *cluster) stdout(args ...string) string {
	c.t.Helper()
	var stderr bytes.Buffer
	cmd := c.command(args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		c.t.Fatalf("scheduler %q: %v\n%s", args, err, &stderr)
	}
	return string(out)
}

func TestOutputComesBackByteForByteAndByStream(t *testing.T) {
	c := newCluster(t, "# scheduler: name=job\n@yearly cat data; printf 'wrong\\r\\n\\377' >&2\n")
	data := make([]byte, 1_300_000)
	_, _ = rand.Read(data)
	c.write("data", string(data))
	c.replica("a")
	c.awaitEnd(c.trigger("job"))
	const wrong = "wrong\r\n\xff"
	stdout, stderr, both := c.stdout("logs", "job", "--stream", "stdout"), c.stdout("logs", "job", "--stream", "stderr"), c.stdout("logs", "job")
	if stdout != string(data) || stderr != wrong || len(both) != len(data)+len(wrong) {
		t.Errorf("got %d bytes of stdout (the same: %v), stderr %q, and %d of both", len(stdout), stdout == string(data), stderr, len(both))
	}
}

func TestLogsFollowsARunThroughItsAttempts(t *testing.T) {
	c := newCluster(t, "# scheduler: name=job retries=1 retry-delay=1ms\n@yearly echo begin $SCHEDULER_ATTEMPT; until [ -e finish ]; do sleep 0.05; done; echo end; [ $SCHEDULER_ATTEMPT = 2 ]\n")
	c.replica("a")
	follower := c.start("logs", "-f", c.trigger("job"))
	follower.await("begin 1\n")
	c.write("finish", "")
	follower.wantExit(0)
	if got, _, _ := strings.Cut(follower.output(), "Run job@"); got != "begin 1\nend\nbegin 2\nend\n" {
		t.Errorf("it printed %q", got)
	}
}

func TestACommandAndItsRunEndWhileItsOutputCannotBeStored(t *testing.T) {
	t.Parallel()
	uri := mongotest.URI(t)
	db := mongotest.Connect(t, uri)
	c := clusterOn(t, uri, "# scheduler: name=job\n@yearly echo >ready; until [ -e go ]; do sleep 0.05; done; head -c 3000000 /dev/zero | tr '\\0' x\n")
	c.replica("a")
	id := c.trigger("job")
	c.awaitLines("ready", 1)
	off := mongotest.FailCommand(t, db, mongotest.Failure{Commands: []string{"insert"}, ErrorCode: 262})
	c.write("go", "")
	run := c.awaitEnd(id)
	off()
	if got := c.stdout("logs", id); run.State != runner.StateSucceeded || got != strings.Repeat("x", 3_000_000) {
		t.Errorf("the run %s, with %d bytes of output", run.State, len(got))
	}
}

func TestVariablesFromAFileAreMaskedEverywhere(t *testing.T) {
	t.Parallel()
	uri := mongotest.URI(t)
	c := clusterOn(t, uri, "# scheduler: name=job env-file=secrets\n@yearly echo \"$KEY\" >>seen; printf 'key hun'; sleep 0.1; echo ter2 $ON; echo $KEY >&2\n")
	c.write("secrets", "KEY=hunter2\nON=1\n")
	p := c.replica("a")
	run := c.awaitEnd(c.trigger("job"))
	if got := c.stdout("logs", "job", "--stream", "stdout") + c.stdout("logs", "job", "--stream", "stderr"); got != "key *** 1\n***\n" {
		t.Errorf("the stored output is %q", got)
	}
	if all := p.output() + string(run.Progress); strings.Contains(all, "ter2") {
		t.Errorf("the secret is in %s", all)
	}
	c.write("secrets", "KEY=changed\n")
	c.awaitEnd(c.trigger("job"))
	if diff := cmp.Diff([]string{"hunter2", "changed"}, c.lines("seen")); diff != "" {
		t.Errorf("what the command got (-want +got):\n%s", diff)
	}
	c.write("secrets", "hunter2\n")
	if got := c.wantFailure(c.trigger("job"), runner.CodeError).Failure.Message; !strings.HasPrefix(got, "env-file: secrets:1: the line is no assignment") {
		t.Errorf("the failure is %q", got)
	}
}

func TestTheFirstReleasesPrivilegesGoOnWorking(t *testing.T) {
	t.Parallel()
	server := mongotest.Start(t, mongod.WithAuth())
	root := mongotest.Connect(t, server.DatabaseURI("ops"))
	var privileges bson.A
	for _, name := range []string{"runs", "schedules", "meta", "nodes", "locks"} {
		privileges = append(privileges, bson.M{
			"resource": bson.M{"db": "ops", "collection": "tenure_default_" + name},
			"actions":  bson.A{"find", "insert", "update", "remove", "listIndexes", "createIndex", "changeStream"},
		})
	}
	for _, command := range []bson.D{
		{{Key: "createRole", Value: "least"}, {Key: "privileges", Value: privileges}, {Key: "roles", Value: bson.A{}}},
		{{Key: "createUser", Value: "ops"}, {Key: "pwd", Value: "secret"}, {Key: "roles", Value: bson.A{"least"}}},
	} {
		if err := root.RunCommand(t.Context(), command).Err(); err != nil {
			t.Fatal(err)
		}
	}
	c := clusterOn(t, "mongodb://ops:secret@"+server.Members()[0].Addr()+"/ops", "# scheduler: name=job\n@yearly echo hello\n")
	c.replica("a").await(`createIndex, and restart","collection":"tenure_default_output"`)
	c.awaitEnd(c.trigger("job"))
	if got := c.stdout("logs", "-f", "job"); got != "hello\n" {
		t.Errorf("logs printed %q", got)
	}
	refused := c.start("run", "crontab", "--notify", "http://127.0.0.1:1")
	refused.wantExit(1)
	refused.await("may not find on ops.tenure_default_notifications")
}
