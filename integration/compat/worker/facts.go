package main

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"time"

	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/runner"
)

// read returns every run and schedule as a line of JSON, less what depends on the time of asking.
func (w *worker) read(ctx context.Context) (lines []string, err error) {
	add := func(text []byte, err error) {
		check(err)
		lines = append(lines, string(text))
	}
	runs, err := w.ListRuns(ctx, runner.RunFilter{Limit: 1000})
	check(err)
	for _, run := range runs.Runs {
		details, err := w.DescribeRun(ctx, run.ID)
		check(err)
		add(json.Marshal(details))
	}
	schedules, err := w.ListSchedules(ctx, runner.ScheduleFilter{})
	for _, schedule := range schedules.Schedules {
		schedule.Next, schedule.Overdue = nil, 0
		add(json.Marshal(schedule))
	}
	return lines, err
}

// describeLibraries returns what the libraries promise and apidiff cannot see.
func (w *worker) describeLibraries(ctx context.Context) (facts []string, err error) {
	for _, t := range []reflect.Type{
		reflect.TypeFor[runner.AttemptInfo](), reflect.TypeFor[runner.Failure](), reflect.TypeFor[runner.NodeInfo](),
		reflect.TypeFor[runner.RunDetails](), reflect.TypeFor[runner.RunInfo](), reflect.TypeFor[runner.RunPage](),
		reflect.TypeFor[runner.ScheduleInfo](), reflect.TypeFor[runner.SchedulePage](), reflect.TypeFor[runner.StepInfo](),
	} {
		for field := range t.Fields() {
			if name, omitted, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
				facts = append(facts, fmt.Sprintf("field %s.%s is %q in JSON", t.Name(), field.Name, name))
				if omitted == "" {
					facts = append(facts, fmt.Sprintf("field %s.%s is always in JSON", t.Name(), field.Name))
				}
			}
		}
	}

	reader := sdk.NewManualReader()
	meters := sdk.NewMeterProvider(sdk.WithReader(reader), sdk.WithView(func(i sdk.Instrument) (sdk.Stream, bool) {
		facts = append(facts, fmt.Sprintf("instrument %s is a %v with unit %q", i.Name, i.Kind, i.Unit))
		return sdk.Stream{}, false
	}))
	_, err = runner.New(ctx, w.db, runner.WithMeterProvider(meters))
	check(err)
	// A scheduler's own metrics show the other labels. These need an outage.
	locks, memory := mongolock.NewInMemory(mongolock.WithMeterProvider(meters))
	_, err = leader.New(locks, "election")
	check(err)
	lease, err := locks.Acquire(ctx, "name", mongolock.WithTTL(time.Second), mongolock.WithLongHold(time.Millisecond))
	check(err)
	memory.SetAvailable(false)
	<-lease.Context().Done()
	memory.SetAvailable(true)
	check(locks.Close(ctx))

	var collected metricdata.ResourceMetrics
	err = reader.Collect(ctx, &collected)
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			counter, _ := m.Data.(metricdata.Sum[int64])
			for _, point := range counter.DataPoints {
				for _, label := range point.Attributes.ToSlice() {
					facts = append(facts, fmt.Sprintf("instrument %s has attribute %s", m.Name, label.Key))
				}
			}
		}
	}
	return facts, err
}
