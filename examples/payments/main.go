// Command payments runs the example payment service with a throw-away MongoDB
// and a stand-in provider, or with -demo shows three replicas under faults.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/examples/payments/demo"
	"github.com/tenure/tenure/examples/payments/service"
	"github.com/tenure/tenure/examples/payments/standin"
	"github.com/tenure/tenure/internal/mongod"
)

func main() {
	demo.Init()
	listen := flag.String("listen", "127.0.0.1:8080", "the service's `address`")
	standinListen := flag.String("standin", "127.0.0.1:8081", "the `address` of the stand-in provider and consumer")
	runDemo := flag.Bool("demo", false, "run three replicas under faults, print what happened, and exit")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "payments takes flags only, not %q\n", flag.Arg(0))
		flag.Usage()
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C ends the program at once
	var err error
	if *runDemo {
		err = demonstrate(ctx)
	} else {
		err = serve(ctx, *listen, *standinListen)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "payments:", err)
		os.Exit(1)
	}
}

func demonstrate(ctx context.Context) error {
	server, err := mongod.Start(ctx, mongod.WithLogger(slog.Default()), mongod.WithArgs(demo.MongodArg))
	if err != nil {
		return err
	}
	plan := demo.Plan{Payments: 40, Copies: 5, Faults: []demo.Fault{demo.KillAfterCharge, demo.FreezeBeforeCharge}}
	_, err = demo.Run(ctx, server.URI(), plan, os.Stdout)
	return errors.Join(err, server.Stop())
}

func serve(ctx context.Context, listen, standinListen string) (err error) {
	listener, err := net.Listen("tcp", listen)
	if err != nil {
		return fmt.Errorf("%w; choose another address with -listen", err)
	}
	defer listener.Close()
	standinListener, err := net.Listen("tcp", standinListen)
	if err != nil {
		return fmt.Errorf("%w; choose another address with -standin", err)
	}
	mux := http.NewServeMux()
	mux.Handle("/", new(standin.Provider))
	mux.Handle("/events", new(standin.Consumer))
	standins := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second}
	go func() { _ = standins.Serve(standinListener) }() // until Close
	defer standins.Close()
	standinURL := "http://" + standinListener.Addr().String()

	server, err := mongod.Start(ctx, mongod.WithLogger(slog.Default()))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Stop()) }()

	// From here on, this is what a main of your own has to do.
	client, err := mongo.Connect(options.Client().ApplyURI(server.URI()))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, client.Disconnect(context.Background())) }()
	password := rand.Text()
	payments, err := service.New(ctx, client.Database("payments"), service.Config{ProviderURL: standinURL, EventsURL: standinURL + "/events", AdminPassword: password})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, payments.Close(ctx)) }()
	if err := errors.Join(payments.OpenAccount(ctx, "shop", "EUR", 100_00), payments.OpenAccount(ctx, "cafe", "USD", 50_00)); err != nil {
		return err
	}
	fmt.Printf("service            http://%s (accounts: shop with 100.00 EUR, cafe with 50.00 USD)\n", listener.Addr())
	fmt.Printf("dashboard          http://%s/admin/ (any user name, password %s)\n", listener.Addr(), password)
	fmt.Printf("stand-in provider  %s/charges\n", standinURL)
	fmt.Printf("stand-in consumer  %s/events\n", standinURL)
	fmt.Printf("MongoDB            %s (deleted on exit)\n", server.DatabaseURI("payments"))
	return payments.Serve(ctx, listener)
}
