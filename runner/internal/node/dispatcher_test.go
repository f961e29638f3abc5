package node

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/bubble"
	"github.com/tenure/tenure/runner/internal/attempt"
	"github.com/tenure/tenure/runner/internal/store"
)

// An overtakenStore has a live feed without events. Once it is armed, another node claims the runs of
// the next search just before it.
type overtakenStore struct {
	store.Store
	listener chan store.Listener
	armed    atomic.Bool
}

func (s *overtakenStore) WatchWork(ctx context.Context, l store.Listener) {
	l.Live(true)
	s.listener <- l
	<-ctx.Done()
}

func (s *overtakenStore) Candidates(ctx context.Context, search store.Search) ([]store.Candidate, error) {
	found, err := s.Store.Candidates(ctx, search)
	if err != nil || !s.armed.Swap(false) {
		return found, err
	}
	now := bubbleClock{}.Now()
	claim := store.Claim{Queues: search.Queues, Lease: store.Lease{Claim: "another's", ClaimedAt: now}, Until: now.Add(time.Hour)}
	for _, run := range found {
		claim.IDs = append(claim.IDs, run.ID)
	}
	_, err = s.Claim(ctx, claim)
	return nil, err
}

func TestANodeGoesOnToFurtherJobsIfAnotherHasTakenTheRunsOfTheFirst(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		const further = 10
		c := newCluster(t)
		overtaken := &overtakenStore{Store: c.store, listener: make(chan store.Listener, 1)}
		c.store = overtaken
		var m meter
		jobs := make([]*attempt.Job, store.MaxSearchJobs+further)
		for i := range jobs {
			jobs[i] = &attempt.Job{Name: fmt.Sprint("job ", i), Call: m.call}
		}
		c.start(100, jobs...)
		time.Sleep(2 * time.Second)
		for _, job := range jobs {
			c.insert(job.Name, 1)
		}
		overtaken.armed.Store(true)
		(<-overtaken.listener).Event(store.Event{ID: "job 0 0", Queue: store.AnyNode, Due: bubbleClock{}.Now()})
		time.Sleep(2 * time.Second)
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.done != further {
			t.Errorf("%d of the other %d runs are done", m.done, further)
		}
	})
}
