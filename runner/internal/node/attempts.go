package node

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/runner/internal/attempt"
	"github.com/tenure/tenure/runner/internal/lease"
	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/wake"
)

// attempts is the runs that this node holds, and whose leases it renews.
type attempts struct {
	site *site
	// busy counts the attempts, and whatever may yet make one.
	busy sync.WaitGroup
	// posts counts the messages heard of, by a hash of their runs' ids. A claim sees from it whether it may
	// have missed one.
	posts [1024]atomic.Int32

	mu sync.Mutex
	// byRun has two for a run whose earlier attempt has lost it, and not yet returned.
	byRun map[string][]*attempt.Attempt
}

func newAttempts(s *site) *attempts {
	return &attempts{site: s, byRun: map[string][]*attempt.Attempt{}}
}

// spawn runs fn as part of what a drain waits for, unless the drain has begun.
func (h *attempts) spawn(fn func()) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.site.taking.Err() != nil {
		return false
	}
	h.busy.Go(fn)
	return true
}

// add takes a run that was claimed by a request sent at the given time.
func (h *attempts) add(job *attempt.Job, run *store.Run, sent time.Time) *attempt.Attempt {
	s := h.site
	a := attempt.New(s.Env, job, lease.New(s.jobs, s.writes, run.Hold(), s.ttl, sent), run)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.byRun[run.ID] = append(h.byRun[run.ID], a)
	return a
}

func (h *attempts) remove(a *attempt.Attempt) {
	a.Lease.Close()
	id := a.Lease.Hold.ID
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.byRun[id] = slices.DeleteFunc(h.byRun[id], func(other *attempt.Attempt) bool { return other == a }); len(h.byRun[id]) == 0 {
		delete(h.byRun, id)
	}
}

func (h *attempts) all() []*attempt.Attempt {
	h.mu.Lock()
	defer h.mu.Unlock()
	all := make([]*attempt.Attempt, 0, len(h.byRun))
	for _, attempts := range h.byRun {
		all = append(all, attempts...)
	}
	return all
}

func (h *attempts) count() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.byRun)
}

func (h *attempts) holds(id string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.byRun[id]) > 0
}

func (h *attempts) postsTo(id string) *atomic.Int32 { return &h.posts[hash(id)%uint64(len(h.posts))] }

// postedToAny tells the claims that are on their way that any run may have had a message.
func (h *attempts) postedToAny() {
	for i := range h.posts {
		h.posts[i].Add(1)
	}
}

// posted tells a run's attempt of a message.
func (h *attempts) posted(id string) {
	h.postsTo(id).Add(1)
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, a := range h.byRun[id] {
		wake.Nudge(a.Journal.Posted())
	}
}
