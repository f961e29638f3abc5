//go:build browser

package web_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/internal/cronjobs"
	"github.com/tenure/tenure/internal/crontab"
	"github.com/tenure/tenure/internal/faultnet"
	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

func TestThePagesInABrowser(t *testing.T) {
	b := openTab(t)
	b.do() // The browser starts here, and so outlives the subtests.
	for name, test := range map[string]func(phone){
		"failures go by when runs ended":                  phone.lateFailure,
		"a retry shows output that it has printed before": phone.repeatedOutput,
		"progress is followed":                            phone.progress,
		"both streams are in order, without codes":        phone.streams,
		"after Back the form agrees with the list":        phone.back,
		"gaps among the attempts are marked":              phone.gaps,
		"names are whole, and titles differ":              phone.names,
		"page three leads back":                           phone.pages,
	} {
		t.Run(name, func(t *testing.T) { test(newPhone(t, b)) })
	}
	t.Run("an outage is one sentence and a notice", func(t *testing.T) {
		network := faultnet.New()
		newPhone(t, b, network.Options()).outage(network)
	})
}

func (p phone) awaitState(id string, state runner.State) {
	p.t.Helper()
	mongotest.Eventually(p.t, fmt.Sprint(id, " to be ", state), func() bool { return must(p.runner.DescribeRun(p.t.Context(), id)).State == state })
}

func (p phone) lateFailure() {
	ctx, goAhead := p.t.Context(), runner.Signal[int]("go")
	fail := func(ctx context.Context, wait bool) (n int, err error) {
		if wait {
			if n, err = goAhead.Wait(ctx, "go", 0); err != nil {
				return n, err
			}
		}
		return n, runner.Permanent(errors.New("no"))
	}
	older, newer := must(runner.Define(p.runner, "older", fail)), must(runner.Define(p.runner, "newer", fail))
	p.work()
	must(older.Start(ctx, true, runner.WithID("older")))
	p.awaitState("older", runner.StateWaiting)
	must(p.db.Collection("tenure_default_runs").UpdateByID(ctx, "older", bson.M{"$set": bson.M{"createdAt": time.Now().Add(-48 * time.Hour)}}))
	must(newer.Start(ctx, false, runner.WithID("newer")))
	p.awaitState("newer", runner.StateFailed)
	p.open("")
	const tile = `a.tile[href*=failed]`
	p.check(reads(tile+" strong", "1"), says(tile, "last newer"))
	p.ok(goAhead.Send(ctx, p.runner, "older", 0))
	p.await(says(tile, "last older"))
	p.check(reads(tile+" strong", "2"))
	p.enter(tile, "")
	p.check(reads(".runs .name", "newer", "older"))
}

// command starts a run "c" of a shell script, and opens its page. In the script, "step N" waits until
// next has been called N times.
func (p phone) command(options, script string) (next func()) {
	dir, steps := p.t.TempDir(), 0
	p.ok(os.WriteFile(filepath.Join(dir, "script"), []byte("step() { until [ -e $1 ]; do sleep 0.05; done; }\n"+script), 0o600))
	text := fmt.Sprintf("HOME=%s\n# scheduler: name=job %s\n@manual . ./script\n", dir, options)
	path := filepath.Join(dir, "crontab")
	p.ok(os.WriteFile(path, []byte(text), 0o600))
	jobs, _, _ := cronjobs.Prepare(must(crontab.Load([]string{path}, crontab.Config{})).Entries, nil)
	// It stores no whole output, so nothing but the tail tells attempts apart.
	x := cronjobs.New(cronjobs.Config{Log: slog.New(slog.DiscardHandler), Env: os.Environ(), KillAfter: time.Second})
	p.ok(x.Declare(p.runner, jobs))
	p.t.Cleanup(x.Wait)
	p.work()
	must(runner.Remote[struct{}, struct{}](p.runner, "job").Start(p.t.Context(), struct{}{}, runner.WithID("c")))
	p.open("run?id=c")
	return func() {
		steps++
		p.ok(os.WriteFile(filepath.Join(dir, fmt.Sprint(steps)), nil, 0o600))
	}
}

func (p phone) repeatedOutput() {
	// The first attempt dies unseen with its guard, so its last progress has no exit code either.
	next := p.command("retries=1 retry-delay=10ms", `echo connecting; step $SCHEDULER_ATTEMPT; [ $SCHEDULER_ATTEMPT = 2 ] || kill -9 $PPID`)
	p.await(reads(".span:has(.pill.running) .log", "connecting"))
	next()
	p.await(reads(".span:has(.pill.running) :is(.name, .log)", "Attempt 2", "connecting"))
	p.check(reads(".span .pill", "failed", "running"), fits)
	next()
	p.awaitState("c", runner.StateSucceeded)
}

func (p phone) progress() {
	next := p.command("", `printf 'copying\n10%%\r'; step 1; printf '55%%\r'; step 2; printf 'done\n'`)
	for _, line := range []string{"10%", "55%", "done"} {
		p.await(reads(".log", "copying\n"+line))
		next()
	}
	p.awaitState("c", runner.StateSucceeded)
}

func (p phone) streams() {
	next := p.command("", `printf '\033]0;title\007\033[?25l\033[1;32mone\033[0m\033[K\n'; step 1
		printf '\033(B\0337two\007\n' >&2; step 2; echo '<b>three</b>'; step 3`)
	const out, err = ".log span:not(.stderr)", ".log .stderr"
	p.await(reads(".log span", "one"))
	next()
	p.await(reads(err, "two"))
	next()
	p.await(reads(".log span", "one", "two", "<b>three</b>"))
	next()
	p.await(reads("h1 .pill", "succeeded"))
	p.check(reads(".log span", "one", "two", "<b>three</b>"), reads(out, "one", "<b>three</b>"), fits,
		`getComputedStyle(document.querySelector(".stderr")).borderLeftWidth === "3px"`)
	p.tabTo(".span summary")
	p.do(chromedp.KeyEvent("\r"))
	p.check(`!document.querySelector(".span").open`)
}

func (p phone) back() {
	for _, job := range []string{"mail", "export"} {
		must(runner.Remote[int, int](p.runner, job).Start(p.t.Context(), 0, runner.WithID(job+"-1")))
	}
	p.open("runs")
	p.enter("[name=job]", "mail")
	p.enter(`.tabs a[href*=pending]`, "")
	p.enter("[name=job]", "export") // Tab has selected the old text.
	const current = ".tabs [aria-current], .runs .name"
	p.check(reads(current, "pending", "export-1"))
	for _, was := range [][]string{{"mail", "pending", "mail-1"}, {"mail", "all", "mail-1"}} {
		p.run(`setTimeout(() => history.back())`)
		p.arrive(fmt.Sprintf(`document.forms[0].job.value === %q && %s`, was[0], reads(current, was[1:]...)))
	}
	p.run(`setTimeout(() => history.back())`)
	p.arrive(`location.search === "" && document.forms[0].job.value === "" && document.querySelectorAll(".runs .name").length === 2`)
}

func (p phone) gaps() {
	ctx, attempts := p.t.Context(), 25
	job := must(runner.Define(p.runner, "job", func(context.Context, int) (int, error) {
		if attempts--; attempts < 0 {
			return 0, nil
		}
		return 0, errors.New("no")
	}, runner.WithRetry(runner.RetryPolicy{MaxAttempts: attempts, FirstDelay: time.Millisecond, MaxDelay: time.Millisecond})))
	p.work()
	must(job.Start(ctx, 0, runner.WithID("r")))
	p.awaitState("r", runner.StateFailed)
	p.open("run?id=r")
	p.check(says(".gap", "no longer kept"), says(".gap + .span", "Attempt 6"))
	p.enter(`a[href*="do=retry"]`, "")
	p.enter("button", "")
	p.await(reads("h1 .pill", "succeeded"))
	p.check(reads(".gap + .span .name", "Attempt 7", "Attempt 1"), says(".span + .gap", "was retried"))
}

func (p phone) names() {
	job := runner.Remote[int, int](p.runner, "job")
	p.work()
	mongotest.Eventually(p.t, "a leader", p.runner.IsLeader)
	p.open("")
	for _, width := range []int64{1200, 360} {
		p.do(chromedp.EmulateViewport(width, 700))
		p.check(reads(".tile:first-child strong", longName),
			`[...document.querySelectorAll(".tile, .tile strong")].every((e) => e.scrollWidth <= e.clientWidth && e.scrollHeight <= e.clientHeight)`)
	}
	for _, id := range []string{"order-1", "order-2"} {
		must(job.Start(p.t.Context(), 0, runner.WithID(id)))
		p.open("run?id=" + id)
		p.check(fmt.Sprintf(`document.title.startsWith(%q)`, id))
	}
}

func (p phone) pages() {
	must(runner.Remote[int, int](p.runner, "job").StartMany(p.t.Context(), make([]runner.Request[int], 120)))
	p.open("runs?job=job")
	var firsts []string
	for range 2 {
		firsts = append(firsts, must(chromedp.Run(p.ctx, chromedp.Evaluate[string](`document.querySelector(".runs .name").innerText`))))
		p.enter(".pager [rel=next]", "")
	}
	p.check(`document.querySelectorAll(".runs .name").length === 20`)
	for _, first := range slices.Backward(firsts) {
		p.enter(".pager [rel=prev]", "")
		p.check(says(".runs .name", first), `document.forms[0].job.value === "job"`)
	}
	p.check(reads(".pager a", "Next page"))
}

func (p phone) outage(network *faultnet.Network) {
	must(runner.Remote[int, int](p.runner, "job").StartMany(p.t.Context(), make([]runner.Request[int], 50)))
	const notice = "Stale: no MongoDB"
	p.open("runs")
	p.tabTo(".runs a")
	p.run(`scrollTo(0, document.body.scrollHeight)`)
	network.Cut()
	p.await(reads("#pulse", notice))
	p.check(`scrollY > 1000 && pulse.getBoundingClientRect().top >= 0`, `document.querySelectorAll(".runs .name").length === 50`, fits)
	p.enter(`.top a[href=jobs]`, "")
	p.check(reads("#pulse", notice), reads("main p", "The database is not answering, or refuses this user."))
	network.Heal()
	p.await(reads("#pulse, main .name", "Live", "job"))
}
