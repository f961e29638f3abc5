package wake

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/runner/internal/store"
)

// withoutEvents is how often a loop looks while no events come.
const withoutEvents = 250 * time.Millisecond

// A Poller runs a node's loops. They look seldom while events come, and often while none do.
type Poller struct {
	Clock store.Clock
	Log   *slog.Logger
	// Interval is the longest time between two looks. Timeout bounds one, and Backoff follows one that failed.
	Interval, Timeout, Backoff time.Duration

	live atomic.Bool
	load load

	mu      sync.Mutex
	failing map[string]bool // loops whose last look failed
}

// Follow passes on the events of the feed and of the bus until ctx ends. It calls missed whenever
// events may have been lost.
func (p *Poller) Follow(ctx context.Context, feed store.Feed, bus *Bus, hear func(store.Event), missed func()) {
	defer bus.Listen(hear)()
	missed()
	var once sync.Once
	listener := store.Listener{
		Event: hear,
		Live:  func(live bool) { p.live.Store(live); missed() },
		Refused: func(err error) {
			once.Do(func() {
				p.Log.Warn("this node polls, because it cannot have a change stream; that needs the privilege changeStream on "+
					"the runs and the schedules, and a maxPoolSize of 5 or more", "error", err)
			})
		},
	}
	p.load.whileLow(ctx, func(ctx context.Context) { feed.WatchWork(ctx, listener) })
}

// Backlog is told how many runs the nodes have just claimed from a backlog. While that goes fast, the
// loops poll.
func (p *Poller) Backlog(runs int) { p.load.add(runs) }

// Live reports whether events come.
func (p *Poller) Live() bool { return p.live.Load() }

// Idle is how long a loop that events wake goes without a look.
func (p *Poller) Idle() time.Duration {
	if p.Live() {
		return p.Interval
	}
	return withoutEvents
}

// Seldom is how long any other loop does.
func (p *Poller) Seldom() time.Duration { return p.Interval }

// Loop calls look whenever the alarm is due, and at the latest after idle, until ctx ends.
func (p *Poller) Loop(ctx context.Context, what string, alarm *Alarm, idle func() time.Duration, look func(context.Context) error) {
	defer p.Forget(what)
	for alarm.Wait(ctx, p.Clock, idle()) {
		try, cancel := context.WithTimeout(ctx, p.Timeout)
		err := look(try)
		if cancel(); ctx.Err() != nil {
			return
		}
		if p.Report(what, err); err != nil {
			driver.Sleep(ctx, p.Backoff)
			alarm.Ring()
		}
	}
}

// Report logs the start and the end of an outage, and nothing in between.
func (p *Poller) Report(what string, err error) {
	p.mu.Lock()
	before := len(p.failing)
	if delete(p.failing, what); err != nil {
		if p.failing == nil {
			p.failing = map[string]bool{}
		}
		p.failing[what] = true
	}
	after := len(p.failing)
	p.mu.Unlock()
	switch {
	case before == 0 && after > 0:
		p.Log.Error("cannot "+what+"; trying again until MongoDB answers", "error", err)
	case before > 0 && after == 0:
		p.Log.Info("MongoDB answers again")
	}
}

// Forget is for a loop that has ended, and so will not report a recovery.
func (p *Poller) Forget(what string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.failing, what)
}
