package node

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/tenure/tenure/runner/internal/attempt"
	"github.com/tenure/tenure/runner/internal/lease"
	"github.com/tenure/tenure/runner/internal/order"
	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/wake"
)

const unlimited = math.MaxInt32

// A gate is one kind of limit on which runs this node may begin. When it has room again after having
// had none, it rings the dispatcher's alarm.
type gate interface {
	// room is the most runs of the job that are worth searching for. With 0, its backlog is not read.
	room(job *attempt.Job) int
	// pass adds to the ticket what the run needs, or reports false.
	pass(job *attempt.Job, run store.Candidate, t *ticket) bool
}

// A reader is a gate that must ask the database. It does so for many runs at once, before they pass.
type reader interface {
	read(ctx context.Context, c *Catalog, runs []store.Candidate) error
}

// A ticket lets one attempt execute.
type ticket struct {
	// guards stop the attempt if they end.
	guards []lease.Guard
	// term is the leader's token, if the run needs the leader.
	term    int64
	returns []func()
	// beginBy, if set, is when the ticket is no longer good for calling the job, and begins are told of that call.
	beginBy time.Time
	begins  []func()
	// keyFull says that no further run of the job and key can pass now.
	keyFull bool
}

func (t *ticket) begin() {
	for _, begin := range t.begins {
		begin()
	}
}

// giveBack returns what the gates gave.
func (t *ticket) giveBack() {
	for _, giveBack := range slices.Backward(t.returns) {
		giveBack()
	}
}

// admission is all the gates. No job is called without a ticket from it.
type admission struct {
	slots      *slots
	pauses     *pauses
	keys       *keyLimits
	rates      *rateLimits
	limits     *clusterLimits
	leadership *leadership
	gates      []gate
}

func newAdmission(s *site, l *leadership, room *wake.Alarm) *admission {
	a := &admission{slots: &slots{free: s.Concurrency, alarm: room}, limits: &clusterLimits{site: s, alarm: room}, leadership: l}
	a.pauses = newPauses(s, room)
	a.keys = &keyLimits{site: s, alarm: room, held: map[jobKey]int{}, passed: map[jobKey]int{}}
	a.rates = &rateLimits{site: s, alarm: room, reservations: &reservations{site: s, alarm: room}, closed: map[string]time.Time{}}
	// Those come last that hold something which must be given back if another refuses.
	a.gates = []gate{a.pauses, l, a.keys, a.rates, a.slots, a.limits}
	return a
}

// search says which runs could be admitted now, and how many. It leaves out the jobs that stand aside.
func (a *admission) search(c *Catalog, aside map[string]bool) store.Search {
	s := store.Search{Queues: a.leadership.queues()}
	free := a.slots.room(nil)
	if free == 0 {
		return s
	}
	for _, name := range c.Names() {
		room := unlimited
		for _, g := range a.gates {
			room = min(room, g.room(c.Jobs[name]))
		}
		if room > 0 && !aside[name] {
			s.Jobs, s.Limit = append(s.Jobs, name), min(s.Limit+room, free)
		}
	}
	return s
}

// read lets the gates learn what they need in order to admit the runs.
func (a *admission) read(ctx context.Context, c *Catalog, runs []store.Candidate) error {
	for _, g := range a.gates {
		if r, asks := g.(reader); asks && len(runs) > 0 {
			if err := r.read(ctx, c, runs); err != nil {
				return err
			}
		}
	}
	return nil
}

// admit returns a ticket for the run, or nil.
func (a *admission) admit(job *attempt.Job, run store.Candidate) (*ticket, order.Verdict) {
	t := &ticket{}
	for _, g := range a.gates {
		last := t.keyFull
		if t.keyFull = false; !g.pass(job, run, t) {
			if t.giveBack(); t.keyFull {
				return nil, order.KeyFull
			}
			return nil, order.JobFull
		}
		t.keyFull = t.keyFull || last
	}
	if t.keyFull {
		return t, order.TakenLast
	}
	return t, order.Taken
}

// admitNew is admit for a run that is not stored yet. It must not overtake those that are.
func (a *admission) admitNew(ctx context.Context, job *attempt.Job, run *store.Run) *ticket {
	limited := job.ClusterLimit > 0 || len(job.Limits) > 0
	if limited || run.Turn != nil || a.slots.contended() || a.pauses.refresh(ctx) != nil || a.pauses.paused(job.Name) {
		return nil
	}
	t, _ := a.admit(job, store.Candidate{ID: run.ID, Job: run.Job, Queue: run.Queue, Due: run.Due})
	return t
}

// searched is called after each search. With backlog, more runs are due than it could take.
func (a *admission) searched(backlog bool) {
	a.limits.adjust(backlog, a.slots.setBacklog(backlog))
}

// wait returns when the gates' goroutines have, which is soon after the node has stopped.
func (a *admission) wait() { a.limits.busy.Wait() }

// slots is the gate of the node's concurrency.
type slots struct {
	alarm *wake.Alarm

	mu      sync.Mutex
	free    int
	backlog bool // runs may be waiting for a slot
	refused bool // one has found none since the last search
}

func (s *slots) room(*attempt.Job) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.backlog = s.backlog || s.free == 0
	return s.free
}

func (s *slots) pass(_ *attempt.Job, _ store.Candidate, t *ticket) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.free == 0 {
		s.refused = true
		return false
	}
	s.free--
	t.returns = append(t.returns, s.giveBack)
	return true
}

func (s *slots) giveBack() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.free++; s.backlog {
		s.alarm.Ring()
	}
}

func (s *slots) contended() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.backlog
}

// setBacklog returns how many slots are free.
func (s *slots) setBacklog(backlog bool) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.backlog, s.refused = backlog || s.refused, false; s.backlog && s.free > 0 {
		s.alarm.Ring()
	}
	return s.free
}
