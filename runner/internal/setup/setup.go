// Package setup holds what the runner's options set. It is apart from the runner so that the test
// kit can write an option that users cannot.
package setup

import (
	"context"
	"log/slog"
	"maps"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/tenure/tenure/runner/internal/attempt"
	"github.com/tenure/tenure/runner/internal/node"
	"github.com/tenure/tenure/runner/internal/payload"
	"github.com/tenure/tenure/runner/internal/store"
)

// Config is a runner's settings.
type Config struct {
	Namespace, Node                    string
	TTL, Grace, StopTimeout, Retention time.Duration
	NodeLabels                         map[string]string
	Concurrency                        int
	Logger                             *slog.Logger
	Meters                             metric.MeterProvider
	Tracers                            trace.TracerProvider
	Codec                              payload.Codec
	// AroundStart and AroundJob are the users' interceptors of starts and of attempts, outermost first.
	AroundStart, AroundJob []Around
	// Interceptors are in order from the innermost, and UserInterceptors around them from the outermost.
	Interceptors, UserInterceptors []attempt.Interceptor
	// Backend, if not nil, is called in place of opening the database.
	Backend func(env *attempt.Env, catalog func() *node.Catalog) Backend
}

// SetNodeLabels is for package runneropt.
func (c *Config) SetNodeLabels(labels map[string]string) { c.NodeLabels = maps.Clone(labels) }

// Around is called in place of next, for a job or a step with the name.
type Around = func(ctx context.Context, name string, next func(context.Context) error) error

// A Backend is where a runner keeps its runs.
type Backend struct {
	Store store.Store
	Clock store.Clock
	// Await returns a run of the job once it has ended.
	Await func(ctx context.Context, job, id string) (*store.Run, error)
	// Poll calls done, which reads the run with the id, until that reports true or fails.
	Poll func(ctx context.Context, id string, done func(context.Context) (bool, error)) error
}
