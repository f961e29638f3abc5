//go:build browser

package web_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/runner/dashboard"
)

// A phone is a narrow tab that is worked by keyboard. It shows a service's dashboard, which the service
// has mounted under a prefix, through a proxy that adds another prefix and changes the host.
type phone struct {
	tab
	base   string
	db     *mongo.Database
	runner *runner.Runner
	locks  *mongolock.Client
}

// longName is the name of every phone's node.
const longName = "payments-scheduler-7f9c4d8b6-x2k9q.eu-central-1.compute.example.internal"

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newPhone(t *testing.T, b tab, opts ...*options.ClientOptions) phone {
	db := mongotest.DB(t, opts...)
	p := phone{tab: tab{t, b.ctx}, db: db, runner: must(runner.New(t.Context(), db, runner.WithNode(longName), runner.WithGrace(0)))}
	p.locks = must(mongolock.New(t.Context(), db.Collection("locks")))
	t.Cleanup(func() { _ = p.locks.Close(context.Background()) })
	mux := http.NewServeMux()
	mux.Handle("/admin/", http.StripPrefix("/admin", dashboard.New(p.runner, dashboard.WithLocks(p.locks),
		dashboard.WithControl(func(*http.Request) (string, bool) { return "ada", true }))))
	service := httptest.NewServer(mux)
	t.Cleanup(service.Close)
	proxy := httptest.NewServer(http.StripPrefix("/ops", &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(must(url.Parse(service.URL)))
	}}))
	t.Cleanup(proxy.Close)
	p.base = proxy.URL + "/ops/admin/"
	p.do(chromedp.EmulateViewport(360, 700))
	return p
}

// work makes the phone's runner a node.
func (p phone) work() {
	var running sync.WaitGroup
	running.Go(func() { _ = p.runner.Run(p.t.Context()) })
	p.t.Cleanup(running.Wait)
}

func (p phone) ok(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

// open loads a page, which must fit the screen.
func (p phone) open(path string) {
	p.t.Helper()
	p.do(chromedp.Navigate(p.base + path))
	p.check(fits)
}

const fits = `[document.documentElement, ...document.querySelectorAll(".card")].every((e) => e.scrollWidth <= e.clientWidth)`

// tabTo presses Tab until the focus is on an element that matches the selector.
func (p phone) tabTo(selector string) {
	p.t.Helper()
	// Shift and Tab is the short way to the end of a long list, or back to the top.
	var modifiers []chromedp.KeyOption
	if strings.HasPrefix(selector, ".pager") || strings.HasPrefix(selector, ".top") {
		modifiers = append(modifiers, chromedp.KeyModifiers(chromedp.ModifierShift))
	}
	for range 60 {
		if p.holds(fmt.Sprintf("document.activeElement.matches(%q)", selector)) {
			return
		}
		p.do(chromedp.KeyEvent("\t", modifiers...))
	}
	p.t.Fatalf("the keyboard does not reach %s", selector)
}

// enter types on an element, presses Enter, and waits for the page that this leads to.
func (p phone) enter(selector, keys string) {
	p.t.Helper()
	p.tabTo(selector)
	p.run("window.left = true")
	p.do(chromedp.KeyEvent(keys + "\r"))
	p.arrive("!window.left")
	p.check(fits, fmt.Sprintf("location.href.startsWith(%q)", p.base))
}

// arrive waits for a condition across a navigation, during which evaluating may fail.
func (p phone) arrive(condition string) {
	p.t.Helper()
	mongotest.Eventually(p.t, condition, func() bool {
		ok, err := chromedp.Run(p.ctx, chromedp.Evaluate[bool](`document.readyState === "complete" && !!(`+condition+")"))
		return err == nil && ok
	})
}

// reads is the condition that the elements of a selector have these texts.
func reads(selector string, texts ...string) string {
	return fmt.Sprintf(`[...document.querySelectorAll(%q)].map((e) => e.innerText.trim()).join("|") === %q`, selector, strings.Join(texts, "|"))
}

// says is the condition that the first element of a selector contains the text.
func says(selector, text string) string {
	return fmt.Sprintf(`document.querySelector(%q)?.innerText.includes(%q)`, selector, text)
}
