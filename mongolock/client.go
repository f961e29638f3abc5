package mongolock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"os"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.opentelemetry.io/otel/metric"
	metricnoop "go.opentelemetry.io/otel/metric/noop"
	tracenoop "go.opentelemetry.io/otel/trace/noop"
)

// A Client takes and inspects the locks in one collection. It is safe for
// concurrent use, and a process needs only one.
type Client struct {
	clientConfig
	store       store
	owner       string
	telemetry   *telemetry
	dispatcher  *dispatcher
	inspections chan struct{} // has an element for each that is in flight

	// closing ends when Close is called, and stopped when it stops waiting.
	closing, stopped context.Context
	beginClose       context.CancelCauseFunc
	stop             context.CancelCauseFunc
	calls            counter // calls and WithLock callbacks under way
	tasks            counter // goroutines of the client's own

	mu    sync.Mutex
	holds map[*hold]struct{}
}

// New returns a client for the locks in coll, which should hold nothing else.
// It creates the TTL index, unless the database user may not, and refuses a
// collection that is capped, or whose indexes or collation would break locking.
//
// The client writes and reads on the primary with majority concerns, whatever
// coll says, and never joins a caller's transaction. Give it a [mongo.Client]
// of its own if the application can fill the connection pool with slow queries.
func New(ctx context.Context, coll *mongo.Collection, opts ...ClientOption) (*Client, error) {
	if coll == nil {
		return nil, invalid(`the collection is nil; pass one such as db.Collection("locks")`)
	}
	cfg := configureClient(opts)
	if r := cfg.retention; r < time.Second || r%time.Second != 0 || r/time.Second > math.MaxInt32 {
		return nil, invalid("the retention is %v; give whole seconds, such as %v", r, defaultRetention)
	}
	if cfg.longHold < 0 {
		return nil, invalid("the long-hold threshold is %v; give zero for none, or more", cfg.longHold)
	}
	s := newMongoStore(coll)
	if err := s.prepare(ctx, cfg.retention, cfg.logger); err != nil {
		return nil, failed("open lock collection", s.identity(), err)
	}
	c := newClient(s, s.stream, cfg)
	if cfg.groupCommit {
		committer, err := newGroupCommitter(ctx, s)
		if err != nil {
			return nil, failed("use group commit in", s.identity(), err)
		}
		c.dispatcher.group = &grouper{dispatcher: c.dispatcher, committer: committer, least: minGroup}
	}
	return c, nil
}

func configureClient(opts []ClientOption) clientConfig {
	cfg := clientConfig{retention: defaultRetention}
	applyOptions(&cfg, opts)
	if cfg.logger == nil {
		cfg.logger = slog.New(slog.DiscardHandler)
	}
	if cfg.meters == nil {
		cfg.meters = metricnoop.NewMeterProvider()
	}
	if cfg.tracers == nil {
		cfg.tracers = tracenoop.NewTracerProvider()
	}
	return cfg
}

func newClient(s store, stream streamFunc, cfg clientConfig) *Client {
	host, _ := os.Hostname() // The process id alone still makes a label.
	c := &Client{
		clientConfig: cfg,
		store:        s,
		owner:        fmt.Sprintf("%s:%d", host, os.Getpid()),
		telemetry:    newTelemetry(cfg),
		inspections:  make(chan struct{}, maxInspections),
		holds:        map[*hold]struct{}{},
	}
	c.closing, c.beginClose = context.WithCancelCause(context.Background())
	c.stopped, c.stop = context.WithCancelCause(context.Background())
	c.dispatcher = &dispatcher{client: c, queues: map[string]*localQueue{}}
	c.dispatcher.hub = newHub(c.dispatcher, stream)
	return c
}

// Logger returns the client's logger, for packages that build on the client.
// It is never nil.
func (c *Client) Logger() *slog.Logger { return c.logger }

// MeterProvider returns the client's meter provider, for packages that build
// on the client. It is never nil.
func (c *Client) MeterProvider() metric.MeterProvider { return c.meters }

// Close wakes every waiter with [ErrClosed], ends every lease as lost, releases
// the claims and stops the client's goroutines. The claim of a [Client.WithLock]
// call is released only when its callback has returned. Close does not
// disconnect the [mongo.Client].
//
// Like [Lease.Release], it works with a context that has ended, and waits for a
// few seconds at most. What it could not release by then lapses with its TTL.
func (c *Client) Close(ctx context.Context) error {
	c.mu.Lock()
	again := c.closing.Err() != nil
	c.beginClose(ErrClosed)
	holds := slices.Collect(maps.Keys(c.holds))
	c.mu.Unlock()
	if again {
		<-c.stopped.Done() // The caller may be about to exit, or to disconnect.
		return nil
	}

	limit := cleanupTime(ctx, briefRetryTime+time.Duration(len(holds))*5*time.Millisecond)
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	err := c.releaseAll(ctx, holds)
	if !c.calls.wait(ctx) || !c.tasks.wait(ctx) {
		err = errors.Join(err, fmt.Errorf("callbacks or releases were still under way after %v", limit))
	}
	c.stop(ErrClosed)
	c.dispatcher.stop()
	c.tasks.wait(context.Background())
	if group := c.dispatcher.group; group != nil {
		group.committer.close(ctx)
	}
	if err != nil {
		return fmt.Errorf("close lock client: some claims are left to lapse: %w", err)
	}
	return nil
}

// releaseAll ends the holds and removes those that no callback is running under.
func (c *Client) releaseAll(ctx context.Context, holds []*hold) error {
	var removals []*removal
	for _, h := range holds {
		if h.abandon() {
			removals = append(removals, c.remove(ctx, h.claimRef, retryTime))
		}
	}
	end, _ := ctx.Deadline()
	var first error
	for _, r := range removals {
		_, err := r.wait(time.Until(end))
		first = cmp.Or(first, err)
	}
	return first
}

// enter registers a call that Close must wait for. The context that it returns
// also ends when the client closes.
func (c *Client) enter(ctx context.Context) (_ context.Context, leave func(), _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing.Err() != nil {
		return nil, nil, ErrClosed
	}
	if err := ended(ctx); err != nil {
		return nil, nil, err
	}
	c.calls.add()
	ctx, cancel := until(ctx, c.closing)
	return ctx, func() {
		cancel()
		c.calls.done()
	}, nil
}

// until returns a child of ctx that also ends with other, for the same cause.
func until(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// spawn runs task in a goroutine that Close waits for.
func (c *Client) spawn(task func()) {
	c.tasks.add()
	go func() {
		defer c.tasks.done()
		task()
	}()
}

// A counter is a [sync.WaitGroup] that may be added to while it is waited for.
type counter struct {
	mu   sync.Mutex
	n    int
	zero chan struct{} // made by wait, and closed when n reaches zero
}

func (c *counter) add() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.n++
}

func (c *counter) done() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.n--; c.n == 0 && c.zero != nil {
		close(c.zero)
		c.zero = nil
	}
}

// wait reports whether the count reached zero before ctx ended.
func (c *counter) wait(ctx context.Context) bool {
	c.mu.Lock()
	if c.n == 0 {
		c.mu.Unlock()
		return true
	}
	if c.zero == nil {
		c.zero = make(chan struct{})
	}
	zero := c.zero
	c.mu.Unlock()
	select {
	case <-zero:
		return true
	case <-ctx.Done():
		return false
	}
}
