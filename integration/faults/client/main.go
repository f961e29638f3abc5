//go:build unix

// Client is the process that the fault tests start, pause and kill. It runs
// workloads against MongoDB, takes commands on standard input, and writes its
// history to standard output. It ends when its input does.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"

	"github.com/tenure/tenure/integration/faults/history"
	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/internal/faultnet"
	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/runner"
)

type client struct {
	name        string
	seed        uint64
	ttl         time.Duration
	flaw        string
	waiters     int
	groupCommit bool
	pace        time.Duration
	network     *faultnet.Network
	db          *mongo.Database
	locks       *mongolock.Client
	jobs        *runner.Runner // nil unless a workload needs it
	log         *slog.Logger

	ids     atomic.Int64
	streams atomic.Uint64
	active  context.Context // ends when the workloads are to begin nothing more
	finish  context.CancelFunc
	busy    sync.WaitGroup
	release chan struct{}

	outMu sync.Mutex
	out   *json.Encoder
}

func main() {
	c := &client{
		network: faultnet.New(), out: json.NewEncoder(os.Stdout), release: make(chan struct{}),
		log: slog.New(slog.NewTextHandler(os.Stderr, nil)),
	}
	uri := flag.String("uri", "", "MongoDB's connection string, with a database")
	workloads := flag.String("workloads", "", "the workloads to run, with commas between")
	flag.StringVar(&c.name, "name", "", "this process's name, unique in the history")
	flag.Uint64Var(&c.seed, "seed", 1, "the seed of the workloads' choices")
	flag.DurationVar(&c.ttl, "ttl", mongolock.DefaultTTL, "the TTL of all leases")
	flag.StringVar(&c.flaw, "flaw", "", `the flaws of the workloads, with commas between, or that of an unsafe lock for the command "acquire"`)
	flag.DurationVar(&c.pace, "pace", time.Second, "the time by which the workloads go: the less, the more they do")
	flag.IntVar(&c.waiters, "waiters", 0, "how many more goroutines wait for the exclusive lock")
	flag.BoolVar(&c.groupCommit, "group-commit", false, "use group commit")
	flag.Parse()

	ctx := context.Background()
	c.active, c.finish = context.WithCancel(ctx)
	if err := c.connect(ctx, *uri); err != nil {
		log.Fatal(err)
	}
	c.record(history.Event{Kind: history.Clock, Time: time.Now()})
	for name := range strings.FieldsFuncSeq(*workloads, func(r rune) bool { return r == ',' }) {
		if err := c.start(ctx, name); err != nil {
			log.Fatal(err)
		}
	}
	if c.jobs != nil {
		go func() { log.Fatalf("the runner has stopped: %v", c.jobs.Run(ctx)) }()
	}
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		if err := c.obey(ctx, input.Text()); err != nil {
			log.Fatal(err)
		}
		c.record(history.Event{Kind: history.Ack, Name: input.Text()})
	}
}

func (c *client) connect(ctx context.Context, uri string) error {
	parsed, err := connstring.Parse(uri)
	if err != nil {
		return err
	}
	settings := c.network.Options().SetMonitor(c.watchBatches())
	if c.has(losesBatches) {
		settings.SetDialer(&forgetfulStore{ContextDialer: c.network})
	}
	conn, err := mongo.Connect(options.Client().ApplyURI(uri), settings)
	if err != nil {
		return err
	}
	c.db = conn.Database(parsed.Database)
	opts := []mongolock.ClientOption{mongolock.WithLogger(c.log)}
	if c.groupCommit {
		opts = append(opts, mongolock.WithGroupCommit())
	}
	c.locks = insist(c, func() (*mongolock.Client, error) {
		return mongolock.New(ctx, c.db.Collection("locks"), opts...)
	})
	return nil
}

// insist calls a function until it works: a client may start during an election.
func insist[T any](c *client, construct func() (T, error)) T {
	for {
		v, err := construct()
		if err == nil {
			return v
		}
		c.log.Warn("trying again", "error", err)
		time.Sleep(200 * time.Millisecond)
	}
}

func (c *client) start(ctx context.Context, workload string) error {
	switch workload {
	case "exclusive":
		c.startExclusive(ctx)
	case "shared":
		c.repeat(func(r *rand.Rand) error { return c.lock(ctx, r, workload, "shared", r.IntN(4) > 0, c.work(r)) })
	case "semaphore":
		return c.startSemaphore(ctx)
	case "election":
		return c.startElection(ctx)
	case "counter":
		c.repeat(func(r *rand.Rand) error { return c.increment(ctx, r, "update", c.addByUpdate) })
		c.repeat(func(r *rand.Rand) error { return c.increment(ctx, r, "transaction", c.addByTransaction) })
	case "crowd":
		c.startCrowds(ctx)
	case "runner":
		return c.startRunner(ctx)
	case "batches":
		return c.startBatches(ctx)
	case "flow":
		return c.startFlow(ctx)
	case "sagas":
		return c.startSagas(ctx)
	default:
		return fmt.Errorf("unknown workload %q", workload)
	}
	return nil
}

func (c *client) obey(ctx context.Context, command string) error {
	switch verb, arg, _ := strings.Cut(command, " "); verb {
	case "acquire":
		c.busy.Go(func() { c.holdUntilReleased(ctx) })
	case "release":
		c.release <- struct{}{}
		c.busy.Wait()
	case "drop":
		c.network.Drop()
	case "delay":
		d, err := time.ParseDuration(arg)
		c.network.DelayRequests(d)
		c.network.DelayReplies(d)
		return err
	case "lose": // the reply to the next such command, once the server has applied it
		<-c.network.LoseReply(arg).Caught()
	case "heal":
		c.network.Heal()
	case "skew": // seconds; the tests build this program with a package time that reads it
		err := os.Setenv("TENURE_CLOCK_SKEW", arg)
		c.record(history.Event{Kind: history.Clock, Time: time.Now()})
		return err
	case "finish":
		c.finish()
		c.busy.Wait()
	case "close": // once all clients have finished
		insist(c, func() (struct{}, error) { return struct{}{}, c.closeTellers(ctx) })
	default:
		return fmt.Errorf("unknown command %q", command)
	}
	return nil
}

// record writes an event in one call, so that it outlives a SIGKILL.
func (c *client) record(e history.Event) {
	if e.Client = c.name; e.At == 0 {
		e.At = history.Now()
	}
	c.outMu.Lock()
	err := c.out.Encode(e)
	c.outMu.Unlock()
	if err != nil {
		log.Fatal(err)
	}
}

func (c *client) newID() string { return fmt.Sprintf("%s-%d", c.name, c.ids.Add(1)) }

// repeat calls op on a goroutine until the command "finish". Errors are to be
// expected under faults: the history says whether they did any harm.
func (c *client) repeat(op func(random *rand.Rand) error) { c.every(0, op) }

// every is repeat for calls that begin about a period apart. It does not make up for time lost.
func (c *client) every(period time.Duration, op func(random *rand.Rand) error) {
	random := rand.New(rand.NewPCG(c.seed, c.streams.Add(1)))
	c.busy.Go(func() {
		for c.active.Err() == nil {
			next := time.Now().Add(period/2 + upTo(random, period+1))
			if err := op(random); err != nil {
				c.log.Info("operation failed", "error", err)
			}
			driver.Sleep(c.active, max(time.Until(next), upTo(random, 60*time.Millisecond)))
		}
	})
}

func upTo(random *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(limit)))
}
