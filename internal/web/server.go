// Package web is the scheduler's HTTP server: who may reach it, its health checks, and the routes
// to the metrics, the dashboard and the lock and job APIs.
package web

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.opentelemetry.io/otel/metric"
	"golang.org/x/net/netutil"

	"github.com/tenure/tenure/internal/httpapi"
	"github.com/tenure/tenure/internal/metrics"
	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/runner/dashboard"
)

const (
	// maxConnections leaves room for health checks when the lock API has all the clients it takes.
	maxConnections = 2 * httpapi.MaxClients
	maxHeaderBytes = 32 << 10
	openAPIPath    = httpapi.Prefix + "openapi.yaml"
	stopTimeout    = 3 * time.Second
)

// Config says where a server listens and what it offers.
type Config struct {
	// Addr is HOST:PORT. A bare port, with or without a colon, is on loopback.
	Addr string
	// Token guards all but the health checks. Without one, only loopback is allowed.
	Token string
	// ReadToken is a second one, with which nothing can be changed.
	ReadToken string
	// LockAPI and JobAPI turn on their routes under /v1/, and Control the dashboard's actions. Each
	// needs a Token.
	LockAPI, JobAPI, Control bool
	// Logger may be nil.
	Logger *slog.Logger

	connections int // in place of maxConnections, for tests
}

// A Backend is what a server shows and acts on.
type Backend struct {
	Runner *runner.Runner
	// Locks has the users' locks, not the runner's own.
	Locks     *mongolock.Client
	DB        *mongo.Database
	Namespace string
}

// A Server answers health checks as soon as it serves, and all else once it has a [Backend].
type Server struct {
	config   Config
	listener net.Listener
	metrics  *metrics.Metrics
	health   health
	attached atomic.Pointer[http.ServeMux]

	// Handlers hold this for reading. http.Server does not wait for those that have a WebSocket.
	handling sync.RWMutex
}

// Listen checks the configuration and binds the address, so that a mistake in either shows before
// anything else has started.
func Listen(config Config) (*Server, error) {
	addr, err := config.check()
	if err != nil {
		return nil, err
	}
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	meters, err := metrics.New(config.Logger)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("--listen %q: %w", config.Addr, err)
	}
	listener = netutil.LimitListener(listener, cmp.Or(config.connections, maxConnections))
	return &Server{config: config, listener: listener, metrics: meters}, nil
}

// URL returns the address that was bound.
func (s *Server) URL() string { return "http://" + s.listener.Addr().String() }

// MeterProvider returns a provider whose metrics appear at /metrics.
func (s *Server) MeterProvider() metric.MeterProvider { return s.metrics.MeterProvider() }

// Attach gives the server its backend, before or during [Server.Serve].
func (s *Server) Attach(b Backend) {
	mux := http.NewServeMux()
	if s.config.LockAPI {
		mux.Handle(httpapi.Prefix, httpapi.NewLocks(b.Locks))
	}
	if s.config.JobAPI {
		jobs := httpapi.NewJobs(b.Runner)
		for _, path := range []string{httpapi.JobPrefix, httpapi.JobPrefix + "/", openAPIPath} {
			mux.Handle(path, jobs)
		}
	}
	opts := []dashboard.Option{dashboard.WithLocks(b.Locks), dashboard.WithTitle(b.Namespace), dashboard.WithLogger(s.config.Logger)}
	if s.config.Control {
		opts = append(opts, dashboard.WithControl(s.visitor))
	}
	mux.Handle("/", dashboard.New(b.Runner, opts...))
	s.metrics.Watch(b.Runner, b.Namespace)
	s.attached.Store(mux)
	s.health.db.Store(b.DB)
}

// Reloaded notes whether the last reload of the crontabs succeeded.
func (s *Server) Reloaded(ok bool) { s.metrics.Reloaded(ok) }

// Drain makes /readyz fail from now on, so that load balancers turn elsewhere.
func (s *Server) Drain() { s.health.draining.Store(true) }

// Serve answers requests until ctx ends, and returns when no handler is left. Clients of the lock
// API that wait then give up their places, and those that hold keep their leases.
func (s *Server) Serve(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	server := &http.Server{
		Handler:           s.routes(),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ErrorLog:          slog.NewLogLogger(s.config.Logger.Handler(), slog.LevelWarn),
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: 5 * time.Second,
		ReadTimeout:       15 * time.Second,
		WriteTimeout:      30 * time.Second,
		IdleTimeout:       time.Minute,

		DisableGeneralOptionsHandler: true, // It would answer before the guards.
	}
	var stopping sync.WaitGroup
	stopping.Go(func() {
		<-ctx.Done()
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
		defer cancel()
		if server.Shutdown(grace) != nil {
			_ = server.Close()
		}
		s.handling.Lock()
	})
	err := server.Serve(s.listener)
	stop()
	stopping.Wait()
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return fmt.Errorf("serve %s: %w", s.URL(), err)
}

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", s.health.live)
	mux.HandleFunc("GET /readyz", s.health.ready)
	mux.Handle("GET /metrics", s.authorized(s.metrics.Handler()))
	mux.Handle("/", s.authorized(http.HandlerFunc(s.backend)))
	guarded := s.sameSite(mux)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !s.handling.TryRLock() {
			panic(http.ErrAbortHandler) // The connection has been closed.
		}
		defer s.handling.RUnlock()
		// Only a request that is authorized gets to keep one of the connections.
		w.Header().Set("Connection", "close")
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		guarded.ServeHTTP(w, r)
	})
}

func (s *Server) backend(w http.ResponseWriter, r *http.Request) {
	switch mux := s.attached.Load(); {
	case forJobAPI(r) && !s.config.JobAPI:
		refuse(w, r, http.StatusNotFound, "not_found", "the job API is off; start the scheduler with --job-api")
	case forAPI(r) && !forJobAPI(r) && !s.config.LockAPI && (r.URL.Path != openAPIPath || !s.config.JobAPI):
		refuse(w, r, http.StatusNotFound, "not_found", "the lock API is off; start the scheduler with --lock-api")
	case mux == nil:
		refuse(w, r, http.StatusServiceUnavailable, "unavailable", notAttached)
	default:
		mux.ServeHTTP(w, r)
	}
}
