package runner

import (
	"log/slog"
	"os"
	"regexp"
	"time"

	"github.com/google/uuid"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/setup"
	"github.com/tenure/tenure/runner/internal/store"
)

// An Option configures a [Runner].
type Option func(*setup.Config)

// WithNamespace separates this runner's jobs, schedules and election from others in the same
// database. It is up to 48 letters, digits, "-" and "_". The default is "default".
func WithNamespace(name string) Option { return func(c *setup.Config) { c.Namespace = name } }

// WithNode names this process in histories and logs. The default is the host's name and a random
// suffix. Nothing breaks if two nodes have the same name.
func WithNode(name string) Option { return func(c *setup.Config) { c.Node = name } }

// WithTTL sets the length of the leases on leadership and on running attempts, and so how soon
// others take over from a dead node. It is at least 1s; the default of 30s outlasts a failover of
// the replica set.
func WithTTL(ttl time.Duration) Option { return func(c *setup.Config) { c.TTL = ttl } }

// WithGrace sets how long running attempts may go on once [Runner.Run] is told to stop. The default
// is 25s.
func WithGrace(grace time.Duration) Option { return func(c *setup.Config) { c.Grace = grace } }

// WithStopTimeout sets how long a job has to return once its context has ended. After that the
// attempt is settled without it, and its goroutine can execute no further step. Time spent waiting
// for MongoDB to store a step does not count. The default is 5s.
func WithStopTimeout(d time.Duration) Option { return func(c *setup.Config) { c.StopTimeout = d } }

// WithRetention sets how long the runs that end on this runner are kept, which is also how long
// their ids deduplicate. It is at least a minute, and 7 days by default. A scheduled run is in any
// case kept for three more ticks.
func WithRetention(d time.Duration) Option { return func(c *setup.Config) { c.Retention = d } }

// WithConcurrency sets how many attempts this node makes at once. The default is 100.
func WithConcurrency(n int) Option { return func(c *setup.Config) { c.Concurrency = n } }

// WithLogger makes the runner log. It is silent by default.
func WithLogger(logger *slog.Logger) Option { return func(c *setup.Config) { c.Logger = logger } }

// WithMeterProvider makes the runner record metrics. It records none by default.
func WithMeterProvider(p metric.MeterProvider) Option { return func(c *setup.Config) { c.Meters = p } }

// WithTracerProvider makes the runner record a span for each attempt and step, in the trace that
// started the run. It records none by default.
func WithTracerProvider(p trace.TracerProvider) Option {
	return func(c *setup.Config) { c.Tracers = p }
}

const (
	minTTL, maxTTL = time.Second, time.Hour
	minRetention   = time.Minute
	maxConcurrency = 100_000
)

var namespacePattern = regexp.MustCompile(`^[A-Za-z0-9_-]{1,48}$`)

// apply skips nil options, so that a caller can leave one out by a condition.
func apply[C any, O ~func(*C)](config *C, opts []O) {
	for _, opt := range opts {
		if opt != nil {
			opt(config)
		}
	}
}

func configure(opts []Option) (setup.Config, error) {
	host, _ := os.Hostname() // The suffix alone makes a usable name.
	c := setup.Config{
		Namespace: "default", Node: failure.Clip(host, 64) + "-" + uuid.NewString()[:4],
		TTL: 30 * time.Second, Grace: 25 * time.Second, StopTimeout: 5 * time.Second,
		Retention: 7 * 24 * time.Hour, Concurrency: 100,
	}
	apply(&c, opts)
	if c.Logger == nil {
		c.Logger = slog.New(slog.DiscardHandler)
	}
	switch {
	case !namespacePattern.MatchString(c.Namespace):
		return c, store.Invalid(`namespace %.60q must be 1 to 48 letters, digits, "-" and "_"`, c.Namespace)
	case c.TTL < minTTL || c.TTL > maxTTL:
		return c, store.Invalid("TTL %v must be between %v and %v", c.TTL, minTTL, maxTTL)
	case c.Grace < 0 || c.StopTimeout < 0:
		return c, store.Invalid("the grace time and the stop timeout must not be negative")
	case c.Retention < minRetention:
		return c, store.Invalid("retention %v must be at least %v", c.Retention, minRetention)
	case c.Concurrency < 1 || c.Concurrency > maxConcurrency:
		return c, store.Invalid("concurrency %d must be between 1 and %d", c.Concurrency, maxConcurrency)
	}
	return c, failure.CheckName("node name", c.Node, maxName)
}

// A CancelOption is reserved for [Runner.Cancel]. It lets a later release add options without changing
// a signature.
type CancelOption func(*reserved)

type reserved struct{}
