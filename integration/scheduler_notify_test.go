//go:build linux

package integration

import (
	"encoding/json"
	"io"
	"mime/quotedprintable"
	"net/http"
	"net/http/httptest"
	"net/mail"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

type mood int

const (
	well mood = iota
	slow      // it does not answer until the sender gives up, or the mood changes
	down      // it hangs up
)

// A call is one request to a receiver.
type call struct {
	mood                                    mood
	path, rid, key                          string
	ID, Event, Job, Run, Node, Output, Text string
	ExitCode                                *int
	Count                                   int
}

type receiver struct {
	t   *testing.T
	url string

	mu      sync.Mutex
	mood    mood
	changed chan struct{}
	calls   []call
}

func newReceiver(t *testing.T, first mood) *receiver {
	r := &receiver{t: t, mood: first, changed: make(chan struct{})}
	server := httptest.NewServer(r)
	t.Cleanup(server.Close)
	r.url = server.URL + "/hunter2"
	return r
}

func (r *receiver) ServeHTTP(_ http.ResponseWriter, req *http.Request) {
	c := call{path: req.URL.Path, rid: req.URL.Query().Get("rid"), key: req.Header.Get("Idempotency-Key")}
	body, _ := io.ReadAll(req.Body)
	_ = json.Unmarshal(body, &c) // A ping has no body.
	r.mu.Lock()
	c.mood = r.mood
	changed := r.changed
	r.calls = append(r.calls, c)
	r.mu.Unlock()
	if c.mood == slow {
		select {
		case <-req.Context().Done():
		case <-changed:
		}
	}
	if c.mood != well {
		panic(http.ErrAbortHandler)
	}
}

func (r *receiver) become(m mood) {
	r.mu.Lock()
	defer r.mu.Unlock()
	close(r.changed)
	r.mood, r.changed = m, make(chan struct{})
}

// await returns the calls that came in a mood, once there are n.
func (r *receiver) await(m mood, n int) (calls []call) {
	r.t.Helper()
	mongotest.Eventually(r.t, "calls to the receiver", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		calls = slices.DeleteFunc(slices.Clone(r.calls), func(c call) bool { return c.mood != m })
		return len(calls) >= n
	})
	return calls
}

// wantSecret checks that the receiver's URL is neither stored nor logged.
func wantSecret(t *testing.T, uri string, processes ...*process) {
	t.Helper()
	db, all := mongotest.Connect(t, uri), ""
	names, err := db.ListCollectionNames(t.Context(), bson.D{})
	for _, name := range names {
		for cursor, _ := db.Collection(name).Find(t.Context(), bson.D{}); cursor.Next(t.Context()); {
			all += string(cursor.Current)
		}
	}
	for _, p := range processes {
		all += p.output()
	}
	if err != nil || strings.Contains(all, "hunter2") {
		t.Errorf("the URL is stored or logged (%v)", err)
	}
}

func TestNotificationsOutlastASlowReceiverADeadOneAndAFailover(t *testing.T) {
	t.Parallel()
	uri, r := mongotest.URI(t), newReceiver(t, slow)
	c := clusterOn(t, uri, `# scheduler: name=job notify=failed,recovered
@every 1s echo >>ticks; echo "broken $SCHEDULER_NOTIFY"; [ -e mended ] || exit 3
# scheduler: name=quiet notify=never
@every 1s false
`)
	c.env = append(c.env, "SCHEDULER_NOTIFY="+r.url)
	first := c.leader("a", "--ttl", "4s")
	tried := r.await(slow, 1)[0]
	c.awaitLines("ticks", len(c.lines("ticks"))+2)
	second := c.replica("b", "--ttl", "4s")
	r.become(down)
	r.await(down, 1)
	first.signal(syscall.SIGTERM)
	first.wantExit(0)
	second.await("cannot send a notification")
	r.become(well)
	r.await(well, 1)
	c.write("mended", "")

	calls := r.await(well, 2)
	want := tried
	want.mood, want.key, want.Event, want.Job, want.Node, want.ExitCode, want.Output, want.Count = well, tried.ID, "failed", "job", "a", new(3), "broken \n", 1
	if diff := cmp.Diff(want, calls[0], cmp.AllowUnexported(call{})); diff != "" || !strings.Contains(tried.Text, "job failed in run "+tried.Run+" on a: exit code 3") {
		t.Errorf("the first notification, with the text %q (-want +got):\n%s", tried.Text, diff)
	}
	if last := calls[1]; len(calls) != 2 || last.Event != "recovered" || last.Count < 2 || last.ID == tried.ID {
		t.Errorf("after it came %+v, want one recovery that counts the other failures", calls[1:])
	}
	wantSecret(t, uri, first, second)
}

func TestALostRunAndMissedTicksAreTold(t *testing.T) {
	c := newCluster(t, "# scheduler: name=long\n@yearly sleep 600\n# scheduler: name=often notify=missed,succeeded\n@every 1s true\n")
	r := newReceiver(t, well)
	flags := []string{"--ttl", "4s", "--notify", r.url}
	first := c.leader("a", flags...)
	r.await(well, 1)
	id := c.trigger("long")
	first.await(`"attempt started","job":"long"`)
	first.signal(syscall.SIGKILL)
	c.replica("b", flags...)
	for what, matches := range map[string]func(call) bool{
		"the lost run": func(c call) bool { return c.Event == "failed" && c.Run == id && c.Node == "a" && c.ExitCode == nil },
		"missed ticks": func(c call) bool { return c.Event == "missed" && c.Job == "often" && c.Count > 0 },
	} {
		mongotest.Eventually(t, what, func() bool { return slices.ContainsFunc(r.await(well, 1), matches) })
	}
}

func TestPingsTellOfARunsStartAndEndAndHoldNothingUp(t *testing.T) {
	t.Parallel()
	uri, r := mongotest.URI(t), newReceiver(t, slow)
	c := clusterOn(t, uri, "# scheduler: name=job retries=1 retry-delay=1ms ping="+r.url+"\n@yearly [ -e mended ] || exit 3\n")
	p := c.replica("a")
	c.wantFailure(c.trigger("job"), "exit")
	r.await(slow, 1)
	r.become(well)
	r.await(well, 2)
	c.write("mended", "")
	c.awaitEnd(c.trigger("job"))
	calls := r.await(well, 4)
	var paths []string
	for _, c := range calls {
		paths = append(paths, strings.TrimPrefix(c.path, "/hunter2/"))
	}
	if !slices.Equal(paths, []string{"start", "3", "start", "0"}) || calls[0].rid != calls[1].rid || calls[1].rid == calls[2].rid {
		t.Errorf("the pings are %+v", calls)
	}
	r.become(down)
	if run := c.awaitEnd(c.trigger("job")); run.State != runner.StateSucceeded {
		t.Errorf("with a dead receiver the run %s", run.State)
	}
	p.signal(syscall.SIGTERM)
	p.wantExit(0)
	p.await("cannot send a ping")
	wantSecret(t, uri, p)
}

func TestOutputIsMailedAsCronDoes(t *testing.T) {
	c := newCluster(t, `# scheduler: name=unaddressed
@yearly echo nobody reads this
MAILTO=ops@example.com,dev@example.com
MAILFROM=cron@example.com
# scheduler: name=silent
@yearly false
# scheduler: name=loud
@yearly printf 'Bcc: other@example.com\n.\ncafé\n'; exit 2
`)
	c.write("sendmail", "#!/bin/sh\ncat >>mail; echo \"$@\" >>calls\n")
	if err := os.Chmod(c.path("sendmail"), 0o700); err != nil {
		t.Fatal(err)
	}
	p := c.replica("a", "--sendmail", "./sendmail")
	for _, job := range []string{"unaddressed", "silent", "loud"} {
		c.awaitEnd(c.trigger(job))
	}
	c.awaitLines("calls", 1)
	p.signal(syscall.SIGTERM)
	p.wantExit(0)
	m, err := mail.ReadMessage(strings.NewReader(strings.Join(c.lines("mail"), "\n")))
	if err != nil {
		t.Fatal(err)
	}
	body, _ := io.ReadAll(quotedprintable.NewReader(m.Body))
	want := []string{"-i -t -f cron@example.com", "ops@example.com,dev@example.com", "Cron <a> loud", "", "Bcc: other@example.com\n.\ncafé"}
	if diff := cmp.Diff(want, append(c.lines("calls"), m.Header.Get("To"), m.Header.Get("Subject"), m.Header.Get("Bcc"), string(body))); diff != "" {
		t.Errorf("the mail (-want +got):\n%s", diff)
	}
}
