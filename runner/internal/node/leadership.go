package node

import (
	"context"
	"errors"
	"sync"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/runner/internal/attempt"
	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/lease"
	"github.com/tenure/tenure/runner/internal/lifecycle"
	"github.com/tenure/tenure/runner/internal/schedule"
	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/wake"
)

// Election is the name of a namespace's election.
const Election = "leader"

var errTermEnded = failure.New(failure.Interruption, failure.CodeInterrupted, "cut short: the node is no longer the leader")

// leadership campaigns, fires ticks during a term, and is the gate of the runs that only the leader
// may execute.
type leadership struct {
	site    *site
	peers   *peers
	firer   *schedule.Firer
	alarm   *wake.Alarm   // the dispatcher's
	changed chan struct{} // whether to campaign may have
	tickets sync.WaitGroup

	mu   sync.Mutex
	role role
	term leader.Term
}

type role int

const (
	following role = iota
	leading
	// resigning fires the ticks that need no leader, and begins no more of the leader's runs. It ends when the last one has.
	resigning
)

func newLeadership(s *site, p *peers, alarm *wake.Alarm) *leadership {
	l := &leadership{site: s, peers: p, alarm: alarm, changed: make(chan struct{}, 1)}
	l.firer = schedule.NewFirer(schedule.FirerConfig{
		Config: s.Schedules(), Count: s.CountTicks, Scope: l.scope, Poller: s.poller,
		Cancel: func(ctx context.Context, id string) error {
			if err := s.Env.Runs.Cancel(ctx, id); !errors.Is(err, lifecycle.ErrEnded) && !errors.Is(err, store.ErrNotFound) {
				return err
			}
			return nil
		},
	})
	return l
}

// scope leaves out what this node could fire but nobody might run. One that declares nothing only
// stands in for one that does. One that is resigning begins no more of the leader's runs, and its
// successor may know their jobs under other names.
func (l *leadership) scope() store.Scope {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.site.Catalog().empty():
		return store.StoredSchedules
	case l.role == resigning:
		return store.AnyNodeSchedules
	}
	return store.AllSchedules
}

// Run campaigns until the node drains, but for the time that it leaves the lead to another.
func (l *leadership) Run() error {
	s := l.site
	election, err := leader.New(s.Locks, Election, leader.WithTTL(s.ttl.Duration()), leader.WithOwner(s.Name), leader.WithValue(s.id))
	for err == nil && l.await(s.taking, true) {
		campaign, stop := context.WithCancel(s.taking)
		var watching sync.WaitGroup
		watching.Go(func() { l.await(campaign, false); stop() })
		err = election.Run(campaign, l.lead)
		stop()
		watching.Wait()
	}
	return err
}

// await waits until it is, or is not, for this node to campaign. One that declares nothing would
// stop the schedules of one that does. It reports false if ctx ended first.
func (l *leadership) await(ctx context.Context, campaign bool) bool {
	for ctx.Err() == nil {
		if campaign == (!l.site.Catalog().empty() || l.peers.noneDeclares()) {
			return true
		}
		select {
		case <-l.changed:
		case <-ctx.Done():
		}
	}
	return false
}

func (l *leadership) reconsider() { wake.Nudge(l.changed) }

// lead returns, and so lets the node resign, when the last of the leader's runs has ended.
func (l *leadership) lead(ctx context.Context, term leader.Term) error {
	l.become(leading, term)
	defer l.become(following, leader.Term{})
	l.alarm.Ring()
	inTerm, stop := context.WithCancel(l.site.writes)
	defer context.AfterFunc(term.Context(), stop)()
	var fires sync.WaitGroup
	fires.Go(func() { l.firer.Run(inTerm, term) })

	<-ctx.Done()
	l.become(resigning, term)
	l.tickets.Wait()
	stop()
	fires.Wait()
	return nil
}

func (l *leadership) become(r role, term leader.Term) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.role, l.term = r, term
}

func (l *leadership) leads() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.role != following && l.term.Err() == nil
}

// queues gives those whose runs this node may claim.
func (l *leadership) queues() []store.Queue {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.role == leading && l.term.Err() == nil {
		return []store.Queue{store.AnyNode, store.Leader}
	}
	return []store.Queue{store.AnyNode}
}

func (l *leadership) room(*attempt.Job) int { return unlimited }

func (l *leadership) pass(_ *attempt.Job, run store.Candidate, t *ticket) bool {
	if !run.Queue.NeedsLeader() {
		return true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.role != leading || l.term.Err() != nil {
		return false
	}
	l.tickets.Add(1)
	t.term, t.guards = l.term.Token(), append(t.guards, lease.Guard{Lease: l.term, Loss: errTermEnded})
	t.returns = append(t.returns, l.tickets.Done)
	return true
}
