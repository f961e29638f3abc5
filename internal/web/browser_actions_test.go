//go:build browser

package web_test

import (
	"fmt"
	"testing"

	"github.com/tenure/tenure/runner"
)

func TestEveryActionInABrowser(t *testing.T) {
	p := newPhone(t, openTab(t))
	idle := runner.Remote[int, int](p.runner, "idle")
	must(idle.Start(t.Context(), 0, runner.WithID("idler")))
	p.ok(idle.PutSchedule(t.Context(), "yearly", "@yearly", 0))
	must(p.locks.Acquire(t.Context(), "door"))

	for _, step := range []struct{ page, action, keys, notice, outcome string }{
		{"runs?schedule=yearly", "pause", "why", "Paused the schedule", reads(".next .pill, .note", "paused", "why")},
		{"", "resume", "", "Resumed the schedule", reads(".next .pill")},
		{"", "trigger", "", "Started a run", reads(".runs .pill", "pending")},
		{"", "backfill", "", "Ticks queued: 1.", says(".schedules", "1 waiting")},
		{"run?id=idler", "signal", "go\t1\t", "Sent the signal", reads(".facts code", "go")},
		{"", "cancel", "", "Asked the run to stop", reads("h1 .pill", "cancelled")},
		{"", "retry", "", "Retrying the run", reads("h1 .pill", "pending")},
		{"jobs?prefix=idle", "pause-job", "why", "Paused the job", reads(".pill, .note", "paused", "why")},
		{"", "resume-job", "", "Resumed the job", reads(".pill")},
		{"runs?prefix=idler", "cancel-all", "", "Runs asked to stop: 1.", reads(".pill", "cancelled")},
		{"", "retry-all", "", "Runs retried: 1.", reads(".pill", "pending")},
		{"locks", "revoke", "", "Revoked the claim", reads(".pill", "revoked")},
	} {
		if step.page != "" {
			p.open(step.page)
		}
		p.enter(fmt.Sprintf(`a[href^="action?do=%s&"]`, step.action), "")
		if step.action == "backfill" { // The keys for a date depend on the locale.
			p.run(`const f = document.forms[0]; f.from.value = "2020-01-01T00:00"; f.through.value = "2020-06-01T00:00"`)
		}
		if step.keys == "" {
			p.enter("button", "")
		} else {
			p.enter("label input", step.keys)
		}
		p.check(says(".notice", step.notice), step.outcome)
	}

	t.Log("a mistake keeps what was typed")
	p.open("action?do=signal&name=idler")
	p.enter("label input", "go\tyes\t")
	p.check(says("[role=alert]", "not JSON"), `document.forms[0].signal.value === "go" && document.forms[0].value.value === "yes"`)

	t.Log("a double click sends the form once")
	p.check(`[1, 2].map(() => document.forms[0].dispatchEvent(new Event("submit", {bubbles: true, cancelable: true}))).join() === "true,false"`)
}
