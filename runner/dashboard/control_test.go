package dashboard

import (
	"bytes"
	"fmt"
	"html"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tenure/tenure/runner"
)

// A console is a site with actions, which everybody but "reader" may use.
type console struct {
	*site
	handler http.Handler
	log     bytes.Buffer
}

func newConsole(t *testing.T) *console {
	c := &console{site: newSite(t)}
	c.handler = New(c.runner, WithLocks(c.locks), WithLogger(slog.New(slog.NewTextHandler(&c.log, nil))),
		WithControl(func(r *http.Request) (string, bool) { return r.Header.Get("User"), r.Header.Get("User") != "reader" }))
	return c
}

func (c *console) send(status int, method, path, body string, header ...string) string {
	c.t.Helper()
	r, w := httptest.NewRequest(method, path, strings.NewReader(body)), httptest.NewRecorder()
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	r.Header.Set("User", "ada")
	if len(header) > 0 {
		r.Header.Set(header[0], header[1])
	}
	c.handler.ServeHTTP(w, r)
	if page := w.Body.String(); w.Code != status || strings.Contains(page, "<img src=x") {
		c.t.Fatalf("%s %s %.100s: status %d, want %d, and no markup:\n%s", method, path, body, w.Code, status, page)
	}
	return w.Header().Get("Location") + w.Body.String()
}

// form returns what the confirmation of an action would send.
func (c *console) form(query string) string {
	c.t.Helper()
	form := url.Values{}
	for _, match := range regexp.MustCompile(`type="hidden" name="([^"]*)" value="([^"]*)"`).FindAllStringSubmatch(c.send(200, "GET", "/action?"+query, ""), -1) {
		form.Set(match[1], html.UnescapeString(match[2]))
	}
	return form.Encode()
}

func (c *console) submit(form, shown string) {
	c.t.Helper()
	if page := c.send(200, "GET", "/"+c.send(303, "POST", "/action", form), ""); !strings.Contains(html.UnescapeString(page), shown) {
		c.t.Errorf("after %s the page lacks %q", form, shown)
	}
}

func TestActions(t *testing.T) {
	t.Parallel()
	c, ctx := newConsole(t), t.Context()
	idle := runner.Remote[int, int](c.runner, "idle")
	id := must(idle.Start(ctx, 0, runner.WithID(markup))).ID()
	name := "&name=" + url.QueryEscape(id)
	wantState := func(id string, want runner.State) {
		t.Helper()
		if got := must(c.runner.DescribeRun(ctx, id)).State; got != want {
			t.Errorf("%s is %s, want %s", id, got, want)
		}
	}

	cancel := c.form("do=cancel" + name)
	c.send(403, "POST", "/action", cancel, "Sec-Fetch-Site", "cross-site")
	c.send(403, "POST", "/action", cancel, "Origin", "http://other.test")
	c.send(403, "POST", "/action", cancel, "User", "reader")
	c.send(400, "POST", "/action?"+cancel, "")
	c.send(413, "POST", "/action", cancel+"&x="+strings.Repeat("x", maxForm))
	c.send(404, "POST", "/action", "do=cancel&name=none")
	c.send(400, "POST", "/action", "do=cancel-all&job=idle")
	c.send(400, "GET", "/action?do=cancel-all", "")
	if page := c.send(400, "POST", "/action", "do=signal&signal=go&value=typed"+name); !strings.Contains(page, "not JSON") || !strings.Contains(page, ">typed<") {
		t.Errorf("after a mistake the form lacks the cause, or what was typed:\n%s", page)
	}
	if strings.Contains(c.send(200, "GET", "/run?id="+url.QueryEscape(id), "", "User", "reader"), "action?") {
		t.Error("a reader is offered actions")
	}
	wantState(id, runner.StatePending)

	signal := c.form("do=signal"+name) + "&signal=go&value=%22secret%22"
	c.submit(signal, "Sent the signal")
	c.submit(signal, "no node has its job")
	if got := must(c.runner.DescribeRun(ctx, id)).Signals; len(got) != 1 {
		t.Errorf("one form, sent twice, gave the signals %q", got)
	}
	c.submit(strings.Replace(signal, "secret", "other", 1), "Sent the signal") // Back has restored the form.
	if got := must(c.runner.DescribeRun(ctx, id)).Signals; len(got) != 2 {
		t.Errorf("the form, sent again with another value, left the signals %q", got)
	}
	c.submit(cancel, "Asked the run to stop")
	wantState(id, runner.StateCancelled)
	c.send(409, "POST", "/action", "do=signal&signal=go"+name)
	c.submit(c.form("do=retry"+name), "Retrying")
	wantState(id, runner.StatePending)

	c.submit(c.form("do=pause-job&name=idle")+"&note="+url.QueryEscape("note"+markup), "note"+markup)
	c.submit(c.form("do=resume-job&name=idle"), "do=pause-job")
	all := c.form("do=cancel-all&job=idle")
	late := must(idle.Start(ctx, 0)).ID()
	c.submit(all, "Runs asked to stop: 1.")
	wantState(id, runner.StateCancelled)
	wantState(late, runner.StatePending)
	c.submit(c.form("do=retry-all&job=idle"), "Runs retried: 1.")
	wantState(id, runner.StatePending)

	if err := idle.PutSchedule(ctx, "nightly", "CRON_TZ=Asia/Tokyo 30 2 * * *", 0); err != nil {
		t.Fatal(err)
	}
	c.submit(c.form("do=pause&name=nightly")+"&note=the+disk", "the disk")
	c.submit(c.form("do=resume&name=nightly"), "do=pause&")
	c.submit(c.form("do=trigger&name=nightly"), "pending")
	c.send(409, "POST", "/action", "do=trigger&name=nightly")
	c.submit(c.form("do=backfill&name=nightly")+"&from=2020-01-01T02:00&through=2020-01-01T03:00", "Ticks queued: 1.")

	lease := must(c.locks.Acquire(ctx, "door"))
	c.submit(c.form(fmt.Sprint("do=revoke&name=door&token=", lease.Token())), `pill revoked`)

	log := c.log.String()
	if !regexp.MustCompile(`action" who=ada .* action=revoke form.name=door`).MatchString(log) || !regexp.MustCompile(`failed" who=reader .* action=cancel form.name=`).MatchString(log) || strings.Contains(log, "secret") {
		t.Errorf("the log lacks who asked, or has a signal's value:\n%s", log)
	}
}

func TestAnUnknownJobIsNeitherPausedNorResumed(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	for _, do := range []string{"pause-job", "resume-job"} {
		if page := c.send(404, "POST", "/action", "name=chrage&do="+do); !strings.Contains(page, "chrage") {
			t.Errorf("the refusal of %s lacks the name:\n%s", do, page)
		}
	}
	if slices.ContainsFunc(must(c.runner.ListJobs(t.Context())), func(j runner.JobInfo) bool { return j.Paused }) {
		t.Error("a pause was stored")
	}
}

func TestALinkKeepsTheSpacesOfAName(t *testing.T) {
	t.Parallel()
	c, ctx := newConsole(t), t.Context()
	for _, name := range []string{"a", "a "} {
		job := runner.Remote[int, int](c.runner, name)
		must(job.Start(ctx, 0, runner.WithID(name+"!"), runner.WithLabels(map[string]string{"team": name})))
		if err := job.PutSchedule(ctx, name, "@yearly", 0); err != nil {
			t.Fatal(err)
		}
	}
	for _, filter := range []string{"job", "label"} {
		list := c.link(c.want(200, "/run?id=a+!"), `href="(runs\?`+filter+`=[^"]*)"`)
		if page := c.want(200, list); !strings.Contains(page, `data-key="a !"`) || strings.Contains(page, `data-key="a!"`) {
			t.Errorf("%s lists the runs of another name", list)
		}
	}
	if !strings.Contains(c.send(200, "GET", "/runs?schedule=a+", ""), `do=pause&amp;name=a%20"`) {
		t.Error("a schedule's page offers to pause another")
	}
}

func TestItCanBeMountedUnderAnyPrefix(t *testing.T) {
	t.Parallel()
	c := newConsole(t)
	pages := c.handler
	for _, prefix := range []string{"/a/b/", "/a/b"} {
		c.handler = http.StripPrefix(prefix, pages)
		for _, path := range []string{"", "runs", "assets/style.css"} {
			c.send(200, "GET", "/a/b/"+path, "")
		}
	}
	if to := c.send(303, "GET", "/a/b", ""); to != "./b/" {
		t.Errorf("the bare prefix leads to %q", to)
	}
}
