// Package service is a payment service that never charges twice, however
// often a request is repeated and wherever a replica dies or freezes.
//
// A request stores a payment and starts its run (http.go, payment.go). The run
// reserves the money, charges at the provider and records the answer (pay.go,
// provider.go, ledger.go). The leader publishes what has finished (outbox.go),
// and a schedule checks the books against the provider's (reconcile.go).
//
// It authenticates nobody: put your own check in front of [Service.Handler].
package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/semaphore"
)

// Namespace is the runner's namespace. A payment's run has the payment's id.
const Namespace = "payments"

// Config configures a replica. Only the two URLs are required.
type Config struct {
	ProviderURL string // the base of the provider's API
	EventsURL   string // where events are posted

	// ProviderCalls caps the calls in progress, on all replicas together. The default is 8.
	ProviderCalls int
	// TTL is how long a dead replica keeps its work and its locks. The default is 30s.
	TTL time.Duration
	// Wait is how long a request waits for its payment before it gets 202. The default is 10s.
	Wait time.Duration
	// Retry is the policy of a payment's steps and attempts.
	Retry runner.RetryPolicy
	// Deadline is how long after its acceptance a payment may be charged. It must be well
	// below the time for which the provider remembers a key. The default is 15 minutes.
	Deadline time.Duration
	// AdminPassword guards the dashboard at /admin/, which is not served without one.
	AdminPassword string
	// Logger is slog.Default() if nil.
	Logger *slog.Logger
}

// A Service is one replica. Any number may share a database.
type Service struct {
	cfg   Config
	store store

	locks         *mongolock.Client
	providerCalls *semaphore.Semaphore
	publishers    *leader.Election
	runner        *runner.Runner
	payJob        *runner.Job[ref, Status]
	resolveJob    *runner.Job[ref, Status]
}

// New prepares db, which must be on a replica set. Call [Service.Close] afterwards.
func New(ctx context.Context, db *mongo.Database, cfg Config) (_ *Service, err error) {
	if cfg.ProviderURL == "" || cfg.EventsURL == "" || cfg.Wait < 0 || cfg.Deadline < 0 {
		return nil, errors.New("the payment service needs a ProviderURL and an EventsURL, and no negative Wait or Deadline")
	}
	cfg.ProviderCalls = cmp.Or(cfg.ProviderCalls, 8)
	cfg.TTL = cmp.Or(cfg.TTL, mongolock.DefaultTTL)
	cfg.Wait = cmp.Or(cfg.Wait, 10*time.Second)
	cfg.Deadline = cmp.Or(cfg.Deadline, 15*time.Minute)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())

	s := &Service{cfg: cfg}
	if s.store, err = openStore(ctx, db); err != nil {
		return nil, fmt.Errorf("open the payments' collections: %w", err)
	}
	if s.locks, err = mongolock.New(ctx, db.Collection("locks"), mongolock.WithLogger(cfg.Logger)); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.Close(ctx))
		}
	}()
	if s.providerCalls, err = semaphore.New(s.locks, "provider", cfg.ProviderCalls, semaphore.WithTTL(cfg.TTL)); err != nil {
		return nil, err
	}
	if s.publishers, err = leader.New(s.locks, "outbox", leader.WithTTL(cfg.TTL)); err != nil {
		return nil, err
	}
	// 32 attempts at once leave most of the driver's 100 connections to requests and renewals.
	s.runner, err = runner.New(ctx, db, runner.WithNamespace(Namespace),
		runner.WithTTL(cfg.TTL), runner.WithConcurrency(32), runner.WithLogger(cfg.Logger))
	if err != nil {
		return nil, err
	}
	if err := errors.Join(s.definePayment(), s.defineReconciliation()); err != nil {
		return nil, err
	}
	return s, nil
}

// Serve answers requests on listener, executes payments and publishes events,
// until ctx ends and the work in hand is finished or handed back.
func (s *Service) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{Handler: s.Handler(), ReadTimeout: 10 * time.Second, WriteTimeout: s.cfg.Wait + 30*time.Second, IdleTimeout: time.Minute}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.runner.Run(ctx) })
	group.Go(func() error { return s.publishers.Run(ctx, s.publish) })
	group.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	group.Go(func() error {
		<-ctx.Done()
		return server.Shutdown(context.WithoutCancel(ctx)) // every request has a time limit
	})
	return group.Wait()
}

// Close releases the replica's locks. Call it once Serve has returned.
func (s *Service) Close(ctx context.Context) error { return s.locks.Close(ctx) }
