//go:build browser

package web_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"

	"github.com/chromedp/chromedp"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/internal/web"
	"github.com/tenure/tenure/runner"
)

// arrive waits for a condition across a navigation, during which evaluating may fail.
func (b tab) arrive(condition string) {
	b.t.Helper()
	mongotest.Eventually(b.t, condition, func() bool {
		ok, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool](`document.readyState === "complete" && !!(`+condition+")"))
		return err == nil && ok
	})
}

// actBehindAProxy does every action by keyboard, at a phone's width, under a prefix.
func actBehindAProxy(b tab, s *server, backend web.Backend) {
	t := b.t
	target, err := url.Parse(s.URL())
	idle := runner.Remote[int, int](backend.Runner, "idle")
	_, badStart := idle.Start(t.Context(), 0, runner.WithID("idler"))
	if err := errors.Join(err, badStart, idle.PutSchedule(t.Context(), "yearly", "@yearly", 0)); err != nil {
		t.Fatal(err)
	}
	proxy := httptest.NewServer(http.StripPrefix("/ops/tenure", &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(target)
		r.Out.Host = r.In.Host
		r.Out.SetBasicAuth("ada", token)
	}}))
	defer proxy.Close()
	base := proxy.URL + "/ops/tenure/"

	b.do(chromedp.EmulateViewport(360, 700))
	for _, step := range []struct{ page, action, fill, keys, notice string }{
		{"runs?schedule=yearly", "pause", "", "why\t", "Paused the schedule"},
		{"", "resume", "", "", "Resumed the schedule"},
		{"", "trigger", "", "", "Started a run"},
		{"", "backfill", `f.from.value = "2020-01-01T00:00"; f.through.value = "2020-06-01T00:00"`, "", "Ticks queued: 1."},
		{"run?id=idler", "signal", "", "go\t1\t", "Sent the signal"},
		{"", "cancel", "", "", "Asked the run to stop"},
		{"", "retry", "", "", "Retrying the run"},
		{"jobs?prefix=idle", "pause-job", "", "why\t", "Paused the job"},
		{"", "resume-job", "", "", "Resumed the job"},
		{"runs?prefix=idler", "cancel-all", "", "", "Runs asked to stop: 1."},
		{"", "retry-all", "", "", "Runs retried: 1."},
		{"locks", "revoke", "", "", "Revoked the claim"},
	} {
		if step.page != "" {
			b.do(chromedp.Navigate(base + step.page))
		}
		b.run(fmt.Sprintf(`document.querySelector('a[href^="action?do=%s&"]').focus()`, step.action))
		b.do(chromedp.KeyEvent("\r"))
		b.arrive(`document.querySelector("form.confirm")`)
		b.check(`document.documentElement.scrollWidth <= innerWidth`)
		first := "button"
		if step.keys != "" {
			first = "label input"
		}
		b.run(fmt.Sprintf(`const f = document.forms[0]; %s; f.querySelector(%q).focus()`, step.fill, first))
		b.do(chromedp.KeyEvent(step.keys + "\r"))
		b.arrive(fmt.Sprintf(`document.querySelector(".notice")?.textContent.includes(%q) && location.href.startsWith(%q)`, step.notice, base))
	}

	t.Log("after Back, the form agrees with the list")
	b.do(chromedp.Navigate(base + "runs?job=idle"))
	b.run(`document.forms[0].job.value = "export"; document.forms[0].state.value = "failed"; document.forms[0].job.focus()`)
	b.do(chromedp.KeyEvent("\r"))
	b.arrive(`location.search.includes("job=export")`)
	b.run(`setTimeout(() => history.back())`)
	b.arrive(`location.search === "?job=idle" && document.forms[0].job.value === "idle" && document.forms[0].state.value === ""`)
}
