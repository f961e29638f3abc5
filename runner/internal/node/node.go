// Package node is one process's part in executing runs: its goroutines, and what they share.
//
// Each goroutine is a small type with its own Run, which [Node.Run] starts and waits for. Every run
// that is to execute passes through admission, so a new kind of limit is a new gate there.
package node

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/runner/internal/attempt"
	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/lease"
	"github.com/tenure/tenure/runner/internal/order"
	"github.com/tenure/tenure/runner/internal/schedule"
	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/wake"
)

// lastWrites is how long a node that is stopping waits for a MongoDB that does not answer.
const lastWrites = 3 * time.Second

var errShutdown = failure.New(failure.Interruption, failure.CodeInterrupted, "cut short by a shutdown")

// Config is what a node needs.
type Config struct {
	Name        string
	Labels      map[string]string
	Store       store.Store
	Locks       *mongolock.Client
	Env         *attempt.Env
	Catalog     func() *Catalog
	Concurrency int
	Grace       time.Duration
	// CountTicks is told of the ticks that the node deals with as leader.
	CountTicks func(ctx context.Context, job, outcome string, n int64)
}

// site is what all parts of a node have at hand.
type site struct {
	Config
	id     string
	clock  store.Clock
	ttl    lease.TTL
	log    *slog.Logger
	poller *wake.Poller
	stages
}

// A node stops in three stages, each the end of a context: taking (no new work), jobs (attempts must
// stop), and writes (MongoDB is not waited for any longer).
type stages struct {
	taking, jobs, writes context.Context
	stopTaking, giveUp   context.CancelFunc
	stopJobs             context.CancelCauseFunc
}

// A Node is one call of runner.Run.
type Node struct {
	site       *site
	attempts   *attempts
	admission  *admission
	dispatcher *dispatcher
	rescuer    *rescuer
	mailbox    *mailbox
	presence   *presence
	peers      *peers
	leadership *leadership
}

// New returns a node whose attempts have ctx's values. Call Run, or else Discard.
func New(ctx context.Context, cfg Config) *Node {
	runs := cfg.Env.Runs
	s := &site{Config: cfg, id: uuid.NewString(), clock: runs.Clock, ttl: runs.TTL, log: cfg.Env.Log}
	s.poller = &wake.Poller{
		Clock: s.clock, Log: s.log, Interval: s.ttl.Poll(), Timeout: s.ttl.Timeout(), Backoff: min(s.ttl.Duration()/10, time.Second),
	}
	s.writes, s.giveUp = context.WithCancel(driver.WithoutSession(context.WithoutCancel(ctx)))
	s.jobs, s.stopJobs = context.WithCancelCause(s.writes)
	s.taking, s.stopTaking = context.WithCancel(s.jobs)

	n := &Node{site: s, attempts: newAttempts(s), peers: newPeers(s)}
	claims, room := &claimer{site: s, attempts: n.attempts, peers: n.peers}, wake.NewAlarm()
	n.leadership = newLeadership(s, n.peers, room)
	n.admission = newAdmission(s, n.leadership, room)
	n.dispatcher = &dispatcher{site: s, alarm: room, admission: n.admission, claims: claims, peers: n.peers, shares: shares{peers: n.peers}}
	n.dispatcher.turns = &turnQueues{site: s, alarm: room, claims: claims, occupied: map[store.Queue]bool{}}
	n.dispatcher.picker, claims.keys = order.NewPicker(s.Store), n.admission.keys
	n.dispatcher.standby = &standby{site: s, alarm: wake.NewAlarm(), dispatcher: room, runs: map[string]time.Time{}}
	n.rescuer = &rescuer{site: s, lapses: wake.NewAlarm(), strays: wake.NewAlarm(), claims: claims, peers: n.peers, pauses: n.admission.pauses}
	n.mailbox = &mailbox{site: s, alarm: wake.NewAlarm(), attempts: n.attempts}
	n.presence = &presence{site: s, alarm: wake.NewAlarm(), attempts: n.attempts, leadership: n.leadership}
	return n
}

// Schedules gives package schedule what it needs of this process.
func (c Config) Schedules() schedule.Config {
	return schedule.Config{
		Store: c.Store, Clock: c.Env.Runs.Clock, Log: c.Env.Log, Codec: c.Env.Codec, Announce: c.Env.Runs.Bus.Publish,
		Declared: func() schedule.Declarations { return c.Catalog().Schedules },
	}
}

// Run works until ctx ends, and then drains.
func (n *Node) Run(ctx context.Context) (err error) {
	s := n.site
	defer context.AfterFunc(ctx, s.stopTaking)()
	if ctx.Err() != nil {
		s.stopTaking()
	}
	var support sync.WaitGroup
	support.Go(renewer{site: s, attempts: n.attempts}.Run)
	support.Go(n.dispatcher.standby.Run)
	support.Go(n.mailbox.Run)
	support.Go(n.presence.Run)
	support.Go(func() { n.peers.Run(n.leadership.reconsider) })
	support.Go(func() { s.poller.Follow(s.writes, s.Store, s.Env.Runs.Bus, n.hear, n.missedEvents) })
	support.Go(n.buildIndexes)
	support.Go(func() {
		err = n.leadership.Run()
		s.stopTaking()
	})
	n.attempts.spawn(n.dispatcher.Run)
	n.attempts.spawn(n.rescuer.RunLapses)
	n.attempts.spawn(n.rescuer.RunStrays)

	<-s.taking.Done()
	n.drain()
	s.giveUp()
	support.Wait()

	leaving, cancel := context.WithTimeout(context.WithoutCancel(s.writes), lastWrites)
	defer cancel()
	n.admission.rates.reservations.settleLast(leaving)
	_ = s.Store.DeleteNode(leaving, s.id) // The notice expires by itself, and so do claims.
	_ = s.Locks.Close(leaving)
	n.admission.wait()
	return err
}

// Discard frees a node that has not run.
func (n *Node) Discard() { n.site.giveUp() }

// drain waits for the attempts, stops them after the grace time, and in the end stops waiting for
// MongoDB to take their last writes.
func (n *Node) drain() {
	s := n.site
	// count takes the lock, after which nobody who saw that work was still taken is yet to be counted in.
	if running := n.attempts.count(); running > 0 {
		s.log.Info("draining", "running", running, "grace", s.Grace)
	}
	n.presence.alarm.Ring()
	grace := time.AfterFunc(s.Grace, n.Interrupt)
	defer grace.Stop()
	var deadline sync.WaitGroup
	waiting, drained := context.WithCancel(s.writes)
	deadline.Go(func() {
		select {
		case <-s.jobs.Done():
			if driver.Sleep(waiting, s.Env.StopTimeout+lastWrites) {
				s.giveUp()
			}
		case <-waiting.Done():
		}
	})
	n.attempts.busy.Wait()
	drained()
	deadline.Wait()
}

func (n *Node) buildIndexes() {
	s := n.site
	for pauses := 0; ; pauses++ {
		err := s.Store.BuildIndexes(s.writes)
		if err == nil || s.writes.Err() != nil {
			return
		}
		if !driver.Transient(err) {
			s.log.Warn("going on without an index", "error", err)
			return
		}
		driver.Sleep(s.writes, driver.Backoff(pauses, time.Minute))
	}
}

// Interrupt stops the node as if the grace time had passed.
func (n *Node) Interrupt() { n.site.stopJobs(errShutdown) }

// IsLeader reports whether the node is in a term.
func (n *Node) IsLeader() bool { return n.leadership.leads() }

// CatalogChanged tells the node that its jobs or schedules are others now.
func (n *Node) CatalogChanged() {
	n.dispatcher.turns.forget()
	n.leadership.reconsider()
	n.leadership.firer.Wake()
	for _, alarm := range []*wake.Alarm{n.dispatcher.alarm, n.rescuer.lapses, n.presence.alarm} {
		alarm.Ring()
	}
}

// hear passes an event, from the change stream or from this process, to whomever it concerns.
func (n *Node) hear(e store.Event) {
	switch n.leadership.firer.Hear(e); {
	case e.Node:
		n.peers.alarm.Ring()
	case !e.Schedule:
		n.dispatcher.hear(e)
		if e.Posted {
			n.attempts.posted(e.ID)
		}
	}
}

func (n *Node) missedEvents() {
	n.mailbox.missed()
	n.dispatcher.turns.forget()
	n.dispatcher.alarm.Ring()
	n.peers.alarm.Ring()
	n.rescuer.lapses.Ring() // Its last search looked only as far ahead as it then meant to wait.
	n.leadership.firer.Wake()
}
