package cronjobs

import (
	"context"
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/tenure/tenure/internal/child"
	"github.com/tenure/tenure/internal/crontab"
	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

func TestMain(m *testing.M) {
	child.Init()
	mongotest.Main(m)
}

func TestEveryOptionReachesTheSchedule(t *testing.T) {
	path := filepath.Join(t.TempDir(), "crontab")
	if err := os.WriteFile(path, []byte(`
# scheduler: name=all tz=Asia/Tokyo overlap=buffer-one catchup=none catchup-window=1h jitter=5s
# scheduler: start=2090-01-01T00:00:00Z end=2091-01-01T00:00:00Z pause-on-failure node=any
30 2 * * * true
# scheduler: name=none
@yearly true
@reboot true
`), 0o600); err != nil {
		t.Fatal(err)
	}
	table, err := crontab.Load([]string{path}, crontab.Config{})
	if err != nil {
		t.Fatal(err)
	}
	jobs, _, _ := Prepare(table.Entries, nil)
	x := New(Config{Log: slog.New(slog.DiscardHandler), Env: []string{}})
	r, err := runner.New(t.Context(), mongotest.DB(t), x.RunnerOptions()...)
	if err == nil {
		err = x.Declare(r, jobs)
	}
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { _ = r.Run(ctx) })

	var page runner.SchedulePage
	mongotest.Eventually(t, "the schedules", func() bool {
		page, _ = r.ListSchedules(ctx, runner.ScheduleFilter{})
		return len(page.Schedules) >= 2
	})
	want := []runner.ScheduleInfo{{
		Name: "all", Job: "all", Expr: "30 2 * * *", Zone: "Asia/Tokyo", Overlap: runner.OverlapBufferOne,
		CatchUp: runner.CatchUpNone, CatchUpWindow: time.Hour, Jitter: 5 * time.Second, PauseOnFailure: true, AnyNode: true,
		Start: time.Date(2090, 1, 1, 0, 0, 0, 0, time.UTC), End: time.Date(2091, 1, 1, 0, 0, 0, 0, time.UTC),
	}, {
		Name: "none", Job: "none", Expr: "@yearly", Zone: "UTC", Overlap: runner.OverlapSkip, CatchUp: runner.CatchUpLatest,
	}}
	if diff := cmp.Diff(want, page.Schedules, cmpopts.IgnoreFields(runner.ScheduleInfo{}, "Input", "Next")); diff != "" {
		t.Errorf("schedules (-want +got):\n%s", diff)
	}
}

func TestAnyTailFitsAHeartbeat(t *testing.T) {
	for unit, whole := range map[string]bool{"a": true, "\n": true, `"`: true, "\u2028": true, "é": true, "\x00": false, "\x1b\x01é": false} {
		tail := strings.Repeat(unit, child.MaxTail/len(unit))
		p := finalProgress(child.Result{Code: 137, Tail: tail})
		stored, _ := json.Marshal(p)
		rest, marked := strings.CutPrefix(p.Output, truncated)
		if len(stored) > 64<<10 || marked == whole || !strings.HasSuffix(tail, rest) || len(rest) < child.MaxTail/2 || !utf8.ValidString(rest) {
			t.Errorf("of %q, %d bytes are kept (marked: %v) in %d of JSON", unit, len(rest), marked, len(stored))
		}
	}
}

func TestTheLiveTailIsBoundedAndTakenOnce(t *testing.T) {
	var tail liveTail
	for range 100 {
		tail.add(child.Line{Text: strings.Repeat("€", 1000), Partial: true})
	}
	tail.add(child.Line{Text: "end"})
	text, changed := tail.take()
	if !changed || len(text) > child.MaxTail || !strings.HasPrefix(text, truncated+"€") || !strings.HasSuffix(text, "€end\n") {
		t.Errorf("the tail is %d bytes, from %.50q", len(text), text)
	}
	if _, changed := tail.take(); changed {
		t.Error("it has changed without new output")
	}
}

func TestShellOf(t *testing.T) {
	for _, c := range [][4]string{
		{"", "linux", "/bin/sh", "-c"}, {"/bin/bash", "darwin", "/bin/bash", "-c"},
		{"", "windows", "cmd.exe", "/c"}, {"CMD", "windows", "CMD", "/c"}, {"pwsh.exe", "windows", "pwsh.exe", "-c"},
	} {
		if program, flag := shellOf(c[0], c[1]); program != c[2] || flag != c[3] {
			t.Errorf("SHELL=%s on %s gives %s %s", c[0], c[1], program, flag)
		}
	}
}
