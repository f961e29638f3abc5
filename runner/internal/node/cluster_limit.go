package node

import (
	"slices"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/runner/internal/attempt"
	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/lease"
	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/wake"
	"github.com/tenure/tenure/semaphore"
)

const (
	// maxSought is how many permits of a job a node waits for at once. The semaphore's queue has room
	// for those of 60 nodes beside the largest limit.
	maxSought = 8
	// A permit serves one attempt after another for permitTurn, and then goes to whoever is next.
	permitTurn = 10 * time.Second
	// permitIdle is how long a node whose slots are taken keeps a permit that it cannot use.
	permitIdle = time.Second
	maxGather  = 50 * time.Millisecond
)

var errPermitLost = failure.New(failure.Interruption, failure.CodeInterrupted, "cut short: the permit of the job's cluster limit was lost")

// clusterLimits is the gate of jobs with a cluster limit or a shared one. Each attempt has a permit of the job's
// semaphore, which nodes of every release share.
type clusterLimits struct {
	site  *site
	alarm *wake.Alarm
	busy  sync.WaitGroup

	mu    sync.Mutex
	pools map[limit]*permits
}

// A limit is a job's as one definition has it.
type limit struct {
	semaphore string
	size      int
}

// limitOf gives the job's cluster limit, or the one that it shares. Its size is 0 if it has neither.
func limitOf(job *attempt.Job) limit {
	for _, l := range job.Limits {
		if l.Shared != "" && l.Per == 0 {
			return limit{"shared:" + l.Shared, l.Max}
		}
	}
	if job.ClusterLimit == 0 {
		return limit{}
	}
	return limit{"job:" + job.Name, job.ClusterLimit}
}

// permits is this node's share of one limit.
type permits struct {
	idle []permit
	// held counts the idle ones too. wanted counts the runs that the last search had to leave.
	held, sought, wanted int
}

type permit struct {
	*mongolock.Lease
	granted time.Time
	// since is when it was last taken or given back.
	since time.Time
}

// pool returns a job's permits. The caller holds mu.
func (c *clusterLimits) pool(job *attempt.Job) *permits {
	key := limitOf(job)
	if c.pools[key] == nil {
		if c.pools == nil {
			c.pools = map[limit]*permits{}
		}
		c.pools[key] = &permits{}
	}
	return c.pools[key]
}

func (c *clusterLimits) room(job *attempt.Job) int {
	if limitOf(job).size == 0 {
		return unlimited
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.pool(job)
	if p.sought > 0 {
		return len(p.idle)
	}
	return len(p.idle) + min(maxSought, limitOf(job).size-p.held)
}

func (c *clusterLimits) pass(job *attempt.Job, _ store.Candidate, t *ticket) bool {
	if limitOf(job).size == 0 {
		return true
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.pool(job)
	for len(p.idle) > 0 {
		last := len(p.idle) - 1 // so that a permit too many stays idle, and is released
		next := p.idle[last]
		if p.idle = p.idle[:last]; next.Err() != nil {
			c.release(p, next)
			continue
		}
		next.since = time.Now()
		t.guards = append(t.guards, lease.Guard{Lease: next.Lease, Loss: errPermitLost})
		t.returns = append(t.returns, func() { c.giveBack(p, next) })
		return true
	}
	p.wanted++
	return false
}

// giveBack wakes the dispatcher when the node's other permits are back too, so that one claim serves
// all. It waits for at most a fifth of the time that this one was used.
func (c *clusterLimits) giveBack(p *permits, used permit) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	gather := min(now.Sub(used.since)/5, maxGather)
	if used.since = now; now.Sub(used.granted) > permitTurn || c.site.taking.Err() != nil {
		c.release(p, used)
	} else {
		p.idle = append(p.idle, used)
	}
	if len(p.idle) == p.held {
		gather = 0
	}
	c.alarm.Set(c.site.clock.Now().Add(gather))
}

// release lets a permit go. The caller holds mu.
func (c *clusterLimits) release(p *permits, unused permit) {
	p.held--
	c.busy.Go(func() { _ = unused.Release(c.site.writes) }) // or else it lapses
}

// adjust seeks permits for the runs that the last search had to leave, as far as there are slots
// for them, and releases those that it had no use for.
func (c *clusterLimits) adjust(backlog bool, freeSlots int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, p := range c.pools {
		for range min(p.wanted, max(freeSlots, 1), maxSought, key.size-p.held) - p.sought {
			p.sought++
			c.busy.Go(func() { c.seek(key, p) })
		}
		p.wanted = 0
		p.idle = slices.DeleteFunc(p.idle, func(unused permit) bool {
			// One that came during the search has not had its chance, and has rung the alarm.
			keep := permitIdle
			if !backlog {
				keep = permitIdle / 20
			}
			if left := keep - time.Since(unused.since); left > 0 && c.site.taking.Err() == nil {
				c.alarm.Set(c.site.clock.Now().Add(left + time.Millisecond))
				return false
			}
			c.release(p, unused)
			return true
		})
	}
}

func (c *clusterLimits) seek(key limit, p *permits) {
	s := c.site
	var granted *mongolock.Lease
	sem, err := semaphore.New(s.Locks, key.semaphore, key.size, semaphore.WithTTL(s.ttl.Duration()), semaphore.WithOwner(s.Name))
	if err == nil {
		granted, err = sem.Acquire(s.taking, 1)
	}
	what := "take a permit of " + key.semaphore
	if s.taking.Err() != nil {
		s.poller.Forget(what)
	} else if s.poller.Report(what, err); err != nil {
		driver.Sleep(s.taking, s.poller.Backoff)
	}
	c.mu.Lock()
	if p.sought--; err == nil {
		p.held++
	}
	c.mu.Unlock()
	if err == nil {
		c.giveBack(p, permit{Lease: granted, granted: time.Now(), since: time.Now()})
	}
	c.alarm.Ring()
}
