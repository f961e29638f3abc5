package replica

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/internal/connect"
	"github.com/tenure/tenure/internal/web"
	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/runner"
)

// Dashboard serves config.Web until it is signalled to stop. Its runner is never
// run, so the process is no node: it neither leads nor executes anything.
func Dashboard(config Config) error {
	signalled, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(signalled, stop) // A second signal ends the program at once.
	config.Web.Logger = config.Log
	server, err := web.Listen(config.Web)
	if err != nil {
		return err
	}
	config.Log.Info("listening", "url", server.URL())
	served := make(chan struct{})
	group, ctx := errgroup.WithContext(signalled)
	group.Go(func() error {
		defer close(served)
		return server.Serve(ctx)
	})
	group.Go(func() error { return attachUntil(ctx, config, server, served) })
	if err := group.Wait(); signalled.Err() == nil || !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// attachUntil gives the server its backend, and closes that once the server has stopped.
func attachUntil(ctx context.Context, config Config, server *web.Server, served <-chan struct{}) error {
	db, err := connect.Open(ctx, config.URI, config.ConnectTimeout)
	if err != nil {
		return err
	}
	defer connect.Close(db)
	r, err := runner.New(ctx, db, runner.WithNamespace(config.Namespace), runner.WithLogger(config.Log), runner.WithMeterProvider(server.MeterProvider()))
	if err != nil {
		return err
	}
	locks, err := connect.Locks(ctx, db.Collection(config.LockCollection), mongolock.WithLogger(config.Log), mongolock.WithMeterProvider(server.MeterProvider()))
	if err != nil {
		return err
	}
	server.Attach(web.Backend{Runner: r, Locks: locks, DB: db, Namespace: config.Namespace})
	<-served
	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
	defer cancel()
	_ = locks.Close(closing) // Claims that it cannot release lapse.
	return nil
}
