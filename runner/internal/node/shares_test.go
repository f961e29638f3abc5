package node

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/bubble"
	"github.com/tenure/tenure/runner/internal/attempt"
	"github.com/tenure/tenure/runner/internal/store"
)

// slowClaims is a store whose claims take a while to arrive, and that counts what is read.
type slowClaims struct {
	store.Store
	meanwhile         func()
	candidates, rests atomic.Int64
}

func (s *slowClaims) Candidates(ctx context.Context, search store.Search) ([]store.Candidate, error) {
	found, err := s.Store.Candidates(ctx, search)
	s.candidates.Add(int64(len(found)))
	return found, err
}

func (s *slowClaims) Claim(ctx context.Context, c store.Claim) ([]*store.Run, error) {
	time.Sleep(25 * time.Millisecond)
	runs, err := s.Store.Claim(ctx, c)
	s.meanwhile()
	return runs, err
}

func (s *slowClaims) GetRest(ctx context.Context, id string, known store.Known) (*store.Run, error) {
	s.rests.Add(1)
	return s.Store.GetRest(ctx, id, known)
}

func TestNodesThatCollideOnABacklogReadLittleMoreOfIt(t *testing.T) {
	const nodes, runs = 12, 6000
	bubble.Test(t, func(t *testing.T) {
		c := newCluster(t)
		slow := &slowClaims{Store: c.store, meanwhile: func() {}}
		c.store = slow
		c.insert("job", runs)
		var done atomic.Int64
		for range nodes {
			c.start(100, &attempt.Job{Name: "job", Call: func(context.Context, string) (string, error) { done.Add(1); return "0", nil }})
		}
		time.Sleep(10 * time.Second)
		// Without a backoff, every node reads every run.
		if read := slow.candidates.Load(); done.Load() != runs || read > runs*nodes/2 {
			t.Errorf("%d of %d runs are done, and %d were read", done.Load(), runs, read)
		}
		t.Log(slow.candidates.Load())
	})
}

func TestAMessageDuringAClaimIsReadOnlyForItsOwnRun(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		c := newCluster(t)
		slow := &slowClaims{Store: c.store}
		c.store, slow.meanwhile = slow, sync.OnceFunc(func() {
			_, _ = slow.Post(t.Context(), "job 7", store.Message{Cancel: true, At: time.Now()})
			time.Sleep(time.Millisecond)
		})
		var stopped atomic.Int64
		c.start(50, &attempt.Job{Name: "job", Call: func(ctx context.Context, _ string) (string, error) {
			select {
			case <-ctx.Done():
				stopped.Add(1)
			case <-time.After(time.Second):
			}
			return "0", nil
		}})
		time.Sleep(2 * time.Second)
		c.insert("job", 50)
		if time.Sleep(2 * time.Second); stopped.Load() != 1 || slow.rests.Load() > 2 {
			t.Errorf("%d runs stopped, and %d were read again", stopped.Load(), slow.rests.Load())
		}
	})
}
