// Command worker is a user's program, which the tests build against a release and against this
// checkout. It therefore uses only the public API of the first release, and the driver.
//
// It reads one command a line, as a JSON array of words, and answers each with a line of JSON.
// At the end of its input it drains and exits.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"log/slog"
	"os"
	"regexp"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/runner"
)

type worker struct {
	*runner.Runner
	db *mongo.Database
	// faulty makes the operations fail or hang that a script marks as doing so.
	faulty bool
}

func main() {
	var (
		uri      = flag.String("uri", "", "MongoDB's URI")
		database = flag.String("database", "", "the database")
		node     = flag.String("node", "client", "the node's name")
		jobs     = flag.String("jobs", "", "the jobs to execute, with commas between them; with none, it is no node")
		declare  = flag.String("declare", "", "declare the schedule \"declared\", with this `script`")
		ttl      = flag.Duration("ttl", 30*time.Second, "the length of leases")
		faulty   = flag.Bool("faulty", false, "fail and hang where scripts say so")
		crashAt  = flag.String("crash-at", "", "exit just before sending MongoDB a command that matches this `regexp`")
	)
	flag.Parse()
	ctx, drain := context.WithCancel(context.Background())
	client, err := mongo.Connect(options.Client().ApplyURI(*uri).SetMonitor(crashMonitor(*crashAt)))
	check(err)
	w := &worker{db: client.Database(*database), faulty: *faulty}
	w.Runner, err = runner.New(ctx, w.db, runner.WithNode(*node), runner.WithTTL(*ttl), runner.WithLogger(slog.Default()))
	check(err)
	check(w.define(strings.FieldsFunc(*jobs, func(r rune) bool { return r == ',' })))
	if *declare != "" {
		check(w.declare("declared", *declare))
	}

	go func() {
		w.serve(ctx)
		drain()
	}()
	if *jobs != "" {
		check(w.Run(ctx))
	}
	<-ctx.Done()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func crashMonitor(pattern string) *event.CommandMonitor {
	if pattern == "" {
		return nil
	}
	fatal := regexp.MustCompile(pattern)
	return &event.CommandMonitor{Started: func(_ context.Context, e *event.CommandStartedEvent) {
		if fatal.MatchString(e.Command.String()) {
			log.Fatal("crashing as asked")
		}
	}}
}

func (w *worker) serve(ctx context.Context) {
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for in.More() {
		var words []string
		check(in.Decode(&words))
		var answer struct {
			Facts []string
			Error string
		}
		var err error
		if answer.Facts, err = w.obey(ctx, words[0], words[1:]); err != nil {
			answer.Error = err.Error()
		}
		check(out.Encode(answer))
	}
}
