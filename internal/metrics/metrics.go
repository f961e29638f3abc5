// Package metrics serves Prometheus metrics of two kinds: what this process has done, as its runner
// and lock client record it, and how the whole namespace stands, as MongoDB has it. Alerts rest on
// the second kind, which is the same on every replica and outlasts the one that a job failed on.
package metrics

import (
	"fmt"
	"log/slog"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/otlptranslator"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	sdk "go.opentelemetry.io/otel/sdk/metric"

	"github.com/tenure/tenure/runner"
)

// Metrics is one process's registry. It has no goroutine, and needs no closing.
type Metrics struct {
	registry  *prometheus.Registry
	provider  *sdk.MeterProvider
	collector *collector
}

// New returns metrics that report MongoDB as down until [Metrics.Watch] is called.
func New(log *slog.Logger) (*Metrics, error) {
	m := &Metrics{registry: prometheus.NewRegistry(), collector: newCollector(log)}
	m.registry.MustRegister(m.collector, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	// The names are a promise, so they do not follow the exporter's default.
	reader, err := exporter.New(exporter.WithRegisterer(m.registry), exporter.WithoutScopeInfo(), exporter.WithoutTargetInfo(),
		exporter.WithTranslationStrategy(otlptranslator.UnderscoreEscapingWithSuffixes))
	if err != nil {
		return nil, fmt.Errorf("set up metrics: %w", err)
	}
	m.provider = sdk.NewMeterProvider(sdk.WithReader(reader), sdk.WithCardinalityLimit(2*maxJobs))
	return m, nil
}

// MeterProvider returns a provider whose instruments the handler serves.
func (m *Metrics) MeterProvider() metric.MeterProvider { return m.provider }

// Watch adds the state of r's namespace.
func (m *Metrics) Watch(r *runner.Runner, namespace string) {
	m.collector.source.Store(&source{runner: r, namespace: namespace})
}

// Reloaded notes whether the last reload of the crontabs succeeded.
func (m *Metrics) Reloaded(ok bool) { m.collector.stale.Store(!ok) }

// Handler serves the metrics.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{
		ErrorLog:            slog.NewLogLogger(m.collector.log.Handler(), slog.LevelWarn),
		ErrorHandling:       promhttp.ContinueOnError,
		MaxRequestsInFlight: 16,
	})
}
