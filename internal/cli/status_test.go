//go:build unix

package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

func TestStatusTakesFewQueriesHoweverManySchedules(t *testing.T) {
	t.Parallel()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	const schedules = 1000
	ctx, uri := t.Context(), mongotest.URI(t)
	client, err := runner.New(ctx, mongotest.Connect(t, uri))
	check(err)
	var puts errgroup.Group
	puts.SetLimit(32)
	for i := range schedules {
		puts.Go(func() error {
			return runner.Remote[int, int](client, "job").PutSchedule(ctx, fmt.Sprintf("$%03d", i), "@yearly", i, runner.WithOverlap(runner.OverlapAllow))
		})
	}
	check(puts.Wait())
	for name, runs := range map[string]int{"$001": 12, "$999": 1} {
		for range runs {
			_, err := client.Trigger(ctx, name)
			check(err)
		}
	}

	var sent mongotest.Recorder
	var out bytes.Buffer
	r, err := runner.New(ctx, mongotest.Connect(t, uri, sent.Options()))
	check(err)
	check((&app{stdout: &out, settings: settings{json: true}}).status(ctx, r, nil))
	if queries := sent.Count("find", "aggregate", "getMore"); queries > 10 {
		t.Errorf("%d queries", queries)
	}
	var report statusReport
	check(json.Unmarshal(out.Bytes(), &report))
	if len(report.Schedules) != schedules {
		t.Fatalf("%d schedules", len(report.Schedules))
	}
	for i, runs := range map[int]int{0: 0, 1: 10, 999: 1} {
		got := report.Schedules[i]
		want, err := r.DescribeSchedule(ctx, got.Name)
		check(err)
		if diff := cmp.Diff(want.LastRuns, got.LastRuns, cmpopts.EquateEmpty()); diff != "" || len(got.LastRuns) != runs {
			t.Errorf("%s has %d last runs, want %d (-described +listed):\n%s", got.Name, len(got.LastRuns), runs, diff)
		}
	}
}
