package memstore

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/times"
	"github.com/tenure/tenure/runner/internal/store"
)

// Store implements store.Store. It has no feed, so a node polls it.
type Store struct {
	schedules
	pauses
	windows
	clock store.Clock

	mu   sync.Mutex
	runs map[string]*store.Run
	// queued has the runs that are in a queue, each with its place in the order of creation.
	queued  map[string]int
	created map[string]int
	nodes   map[string]store.Node
	token   int64
	locks   map[string][]store.LockTicket
}

var _ store.Store = (*Store)(nil)

// New returns an empty store.
func New(clock store.Clock) *Store {
	return &Store{
		clock: clock, runs: map[string]*store.Run{}, queued: map[string]int{}, created: map[string]int{}, nodes: map[string]store.Node{},
	}
}

func clone(run *store.Run) *store.Run {
	c := *run
	c.Steps, c.Inbox, c.History, c.SignalKeys = maps.Clone(c.Steps), slices.Clone(c.Inbox), slices.Clone(c.History), slices.Clone(c.SignalKeys)
	return &c
}

// BuildIndexes implements store.Store.
func (*Store) BuildIndexes(context.Context) error { return nil }

// WatchWork implements store.Feed.
func (*Store) WatchWork(ctx context.Context, _ store.Listener) { <-ctx.Done() }

// WatchEnds implements store.Feed.
func (*Store) WatchEnds(ctx context.Context, _ store.Listener) { <-ctx.Done() }

// A Clock implements store.Clock. It moves only when told to.
type Clock struct {
	mu  sync.Mutex
	now time.Time
}

// Now implements store.Clock.
func (c *Clock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.now
}

// Latest implements store.Clock.
func (c *Clock) Latest(context.Context) (time.Time, error) { return c.Now(), nil }

// Refresh implements store.Clock.
func (*Clock) Refresh(context.Context) error { return nil }

// Sync implements store.Clock.
func (*Clock) Sync(context.Context) error { return nil }

// AdvanceTo moves the clock on to t, unless it is past.
func (c *Clock) AdvanceTo(t time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now = times.Latest(c.now, t)
}
