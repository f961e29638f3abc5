package node

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/bubble"
	"github.com/tenure/tenure/runner/internal/attempt"
	"github.com/tenure/tenure/runner/internal/store"
)

// A lateFeed opens during the first search for lapsing leases.
type lateFeed struct {
	store.Store
	searching chan struct{}
	once      sync.Once
}

func (s *lateFeed) WatchWork(ctx context.Context, l store.Listener) {
	<-s.searching
	l.Live(true)
	<-ctx.Done()
}

func (s *lateFeed) Lapsing(ctx context.Context, search store.Search) ([]store.Candidate, error) {
	s.once.Do(func() { close(s.searching) })
	time.Sleep(time.Millisecond)
	return s.Store.Lapsing(ctx, search)
}

func TestALapseIsSettledOnTimeIfTheFeedOpensDuringASearch(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		c := newCluster(t)
		c.store = &lateFeed{Store: c.store, searching: make(chan struct{})}
		run := store.NewRun("lost", "job", "", bubbleClock{}.Now())
		run.Status = store.Status{State: store.Running, Queue: store.Held, Due: run.CreatedAt.Add(time.Second)}
		run.Lease = store.Lease{Claim: "a dead node's", Claims: 1}
		_, _ = c.store.Insert(t.Context(), []*store.Run{run})
		c.start(1, &attempt.Job{Name: "job", Call: func(context.Context, string) (string, error) { return "0", nil }})
		time.Sleep(2 * time.Second)
		if got, err := c.store.Get(t.Context(), "lost"); err != nil || got.Claim == run.Claim {
			t.Errorf("a second after its lease lapsed, the run is %+v, %v", got, err)
		}
	})
}
