//go:build browser

package web_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/internal/web"
	"github.com/tenure/tenure/runner"
)

type tab struct {
	t   *testing.T
	ctx context.Context
}

func openTab(t *testing.T) tab {
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatalf("this test needs Chromium: %v", err)
	}
	opts := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true))
	if os.Geteuid() == 0 {
		opts = append(opts, chromedp.NoSandbox)
	}
	ctx, stop := context.WithTimeout(context.Background(), 5*mongotest.Patience)
	t.Cleanup(stop)
	ctx, quit := chromedp.NewExecAllocator(ctx, opts...)
	t.Cleanup(quit)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	return tab{t, ctx}
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

func (b tab) run(script string) {
	b.t.Helper()
	b.do(chromedp.Evaluate[chromedp.Void]("{" + script + "}"))
}

func (b tab) holds(condition string) bool {
	b.t.Helper()
	ok, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool]("!!("+condition+")"))
	if err != nil {
		b.t.Fatalf("%s: %v", condition, err)
	}
	return ok
}

func (b tab) check(conditions ...string) {
	b.t.Helper()
	for _, condition := range conditions {
		if !b.holds(condition) {
			b.t.Errorf("not so: %s", condition)
		}
	}
}

func (b tab) await(condition string) {
	b.t.Helper()
	mongotest.Eventually(b.t, condition, func() bool { return b.holds(condition) })
}

func TestTheDashboardInABrowser(t *testing.T) {
	const markup = `<img src=x onerror="document.title='run'">`
	s := serve(t, web.Config{Token: token, Control: true})
	backend := s.attach()
	finish := make(chan struct{})
	job, err := runner.Define(backend.Runner, "export", func(ctx context.Context, _ int) (int, error) {
		if err := runner.Heartbeat(ctx, map[string]string{"output": strings.Repeat(markup+"\n", 200)}); err != nil {
			return 0, err
		}
		select {
		case <-finish:
		case <-t.Context().Done():
		}
		return 0, runner.Permanent(errors.New(markup))
	})
	if err == nil {
		err = job.Schedule(strings.Repeat("long", 30), "@yearly", 0)
	}
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	running.Go(func() { _ = backend.Runner.Run(t.Context()) })
	t.Cleanup(running.Wait)
	start := func(id string) {
		if _, err := job.Start(t.Context(), 0, runner.WithID(id)); err != nil {
			t.Fatal(err)
		}
	}
	for i := range 20 {
		start(fmt.Sprint("run-", i))
	}
	if _, err := backend.Locks.Acquire(t.Context(), strings.Repeat(markup, 10)); err != nil {
		t.Fatal(err)
	}

	b := openTab(t)
	b.do(chromedp.EmulateViewport(1200, 500), chromedp.Navigate(strings.Replace(s.URL(), "//", "//me:"+token+"@", 1)+"/runs"))

	t.Log("a refresh brings in a new row, and leaves focus, typing and the view alone")
	b.run(`document.querySelector("input").value = "half"; window.link = document.querySelector('[data-key="run-10"] a');
		link.focus(); window.seenAt = link.getBoundingClientRect().top`)
	start("newcomer")
	b.await(`document.querySelector('tbody tr:first-child[data-key="newcomer"]')`)
	b.check(`document.activeElement === link`, `document.querySelector("input").value === "half"`,
		`scrollY > 0 && Math.abs(link.getBoundingClientRect().top - seenAt) < 2`, `document.querySelectorAll("tbody tr").length === 21`)

	t.Log("a selection pauses it, and a log stays where it was scrolled to")
	mongotest.Eventually(t, "output", func() bool {
		run, err := backend.Runner.DescribeRun(t.Context(), "run-1")
		return err == nil && run.Progress != nil
	})
	b.do(chromedp.Navigate(s.URL() + "/run?id=run-1"))
	b.run(`window.log = document.querySelector(".log"); log.scrollTop = -300; getSelection().selectAllChildren(document.querySelector("h1"))`)
	close(finish)
	b.await(`pulse.className === "held"`)
	b.check(`getSelection().toString().includes("running")`)
	b.run(`getSelection().removeAllRanges()`)
	b.await(`document.querySelector("h1 .failed")`)
	b.check(`log.isConnected && log.scrollTop === -300 && log.closest("details").open`, `log.textContent.startsWith("<img")`)

	t.Log("every page fits a phone and a desktop, and text stays text")
	for _, path := range []string{"/", "/jobs", "/runs", "/run?id=run-1", "/action?do=retry-all&job=export", "/locks"} {
		b.do(chromedp.Navigate(s.URL() + path))
		for _, width := range []int64{360, 880, 1400} {
			b.do(chromedp.EmulateViewport(width, 800))
			b.check(fmt.Sprintf(`/* %s at %d */ [document.documentElement, ...document.querySelectorAll(".card")].every((e) => e.scrollWidth <= e.clientWidth)`, path, width))
		}
		b.check(`!document.querySelector("main img") && document.title.endsWith("Tenure")`)
	}

	t.Log("the colours follow the system, and the policy stops inline script")
	for scheme, colour := range map[string]string{"light": "rgb(245, 246, 249)", "dark": "rgb(13, 16, 22)"} {
		media := emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}
		if _, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, media); err != nil {
			t.Fatal(err)
		}
		b.check(fmt.Sprintf(`getComputedStyle(document.body).backgroundColor === %q`, colour))
	}
	b.run(`document.body.append(Object.assign(document.createElement("script"), {text: "window.ran = true"}))`)
	b.check(`!window.ran`)

	b.do(chromedp.Navigate(s.URL() + "/locks"))

	t.Log("without its server the page stays, and says that it is stale")
	s.stop()
	b.await(`pulse.className === "stale"`)
	b.run(`document.body.style.height = "300vh"; scrollTo(0, 1000)`)
	b.check(`document.querySelector(".claims")`, `scrollY > 0 && pulse.getBoundingClientRect().top >= 0`)
}
