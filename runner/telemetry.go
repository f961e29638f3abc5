package runner

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	metricnoop "go.opentelemetry.io/otel/metric/noop"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	tracenoop "go.opentelemetry.io/otel/trace/noop"

	"github.com/tenure/tenure/runner/internal/attempt"
	"github.com/tenure/tenure/runner/internal/control"
	"github.com/tenure/tenure/runner/internal/setup"
	"github.com/tenure/tenure/runner/internal/store"
)

// telemetry labels metrics by job. Run ids and schedule names are unbounded, and appear in spans only.
type telemetry struct {
	silent                 bool // nobody records any of it
	tracer                 trace.Tracer
	runs, attempts, ticks  metric.Int64Counter
	active                 metric.Int64UpDownCounter
	durations, startDelays metric.Float64Histogram
}

const (
	jobLabel     = attribute.Key("tenure.job")
	outcomeLabel = attribute.Key("tenure.outcome")
)

func newTelemetry(c setup.Config) (*telemetry, error) {
	const scope = "github.com/tenure/tenure/runner"
	silent := c.Meters == nil && c.Tracers == nil
	if c.Meters == nil {
		c.Meters = metricnoop.NewMeterProvider()
	}
	if c.Tracers == nil {
		c.Tracers = tracenoop.NewTracerProvider()
	}
	meter := c.Meters.Meter(scope)
	var errs []error
	counter := func(name, unit, description string) metric.Int64Counter {
		instrument, err := meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return instrument
	}
	seconds := func(name, description string) metric.Float64Histogram {
		instrument, err := meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description),
			metric.WithExplicitBucketBoundaries(0.005, 0.025, 0.1, 0.5, 1, 5, 30, 120, 600, 3600))
		errs = append(errs, err)
		return instrument
	}
	active, err := meter.Int64UpDownCounter("tenure.attempts.active", metric.WithUnit("{attempt}"),
		metric.WithDescription("Attempts that this node is making."))
	t := &telemetry{
		silent: silent, tracer: c.Tracers.Tracer(scope), active: active,
		runs:        counter("tenure.runs", "{run}", "Runs that ended on this node, by final state."),
		attempts:    counter("tenure.attempts", "{attempt}", "Attempts that this node settled, by outcome."),
		ticks:       counter("tenure.ticks", "{tick}", "Ticks that this node fired, skipped or dropped as leader."),
		durations:   seconds("tenure.attempt.duration", "Time from an attempt's claim to its end."),
		startDelays: seconds("tenure.tick.lag", "Time from a tick to its run's first attempt, with any jitter."),
	}
	return t, errors.Join(append(errs, err)...)
}

// traceOf gives the W3C traceparent of the span in ctx, or "".
func traceOf(ctx context.Context) string {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return ""
	}
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier["traceparent"]
}

func (t *telemetry) interceptor(runs *control.Runs) attempt.Interceptor {
	if t.silent { // The job's own instrumentation may still want the trace.
		return attempt.Interceptor{Attempt: func(ctx context.Context, info attempt.Info, next func(context.Context) *store.Attempt) *store.Attempt {
			return next(inTrace(ctx, info.Run))
		}}
	}
	return attempt.Interceptor{
		Step: t.step,
		Attempt: func(ctx context.Context, info attempt.Info, next func(context.Context) *store.Attempt) *store.Attempt {
			if run := info.Run; run.Origin != nil && run.Claims == 1 && !info.Lost {
				t.startDelays.Record(ctx, runs.Clock.Now().Sub(run.Origin.Tick).Seconds(), metric.WithAttributes(jobLabel.String(run.Job)))
			}
			return t.attempt(ctx, info.Run, next)
		},
	}
}

// inTrace puts ctx into the trace that started the run.
func inTrace(ctx context.Context, run *store.Run) context.Context {
	if run.Trace == "" {
		return ctx
	}
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": run.Trace})
}

func (t *telemetry) attempt(ctx context.Context, run *store.Run, next func(context.Context) *store.Attempt) *store.Attempt {
	job := jobLabel.String(run.Job)
	opts := []trace.SpanStartOption{
		trace.WithSpanKind(trace.SpanKindConsumer),
		trace.WithAttributes(job, attribute.String("tenure.run", run.ID), attribute.Int("tenure.attempt", run.AttemptNumber())),
	}
	if run.Trace == "" {
		opts = append(opts, trace.WithNewRoot())
	}
	ctx, span := t.tracer.Start(inTrace(ctx, run), "run "+run.Job, opts...)
	defer span.End()
	byJob := metric.WithAttributes(job)
	t.active.Add(ctx, 1, byJob)
	entry := next(ctx)
	if t.active.Add(ctx, -1, byJob); entry == nil {
		return nil
	}
	outcome := outcomeLabel.String(entry.Outcome)
	byOutcome := metric.WithAttributes(job, outcome)
	t.attempts.Add(ctx, 1, byOutcome)
	t.durations.Record(ctx, entry.EndedAt.Sub(entry.StartedAt).Seconds(), byOutcome)
	if span.SetAttributes(outcome); entry.Failure != nil {
		span.SetStatus(codes.Error, entry.Failure.Message)
	}
	return entry
}

func (t *telemetry) step(ctx context.Context, name string, next func(context.Context) error) error {
	ctx, span := t.tracer.Start(ctx, "step", trace.WithAttributes(attribute.String("tenure.step", name)))
	defer span.End()
	err := next(ctx)
	if err != nil {
		span.SetStatus(codes.Error, err.Error())
	}
	return err
}

func (t *telemetry) runEnded(ctx context.Context, run *store.Run) {
	if !t.silent {
		t.runs.Add(ctx, 1, metric.WithAttributes(jobLabel.String(run.Job), outcomeLabel.String(run.State)))
	}
}

func (t *telemetry) countTicks(ctx context.Context, job, outcome string, n int64) {
	if n > 0 {
		t.ticks.Add(ctx, n, metric.WithAttributes(jobLabel.String(job), outcomeLabel.String(outcome)))
	}
}
