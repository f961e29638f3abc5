package node

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/bubble"
	"github.com/tenure/tenure/runner/internal/attempt"
	"github.com/tenure/tenure/runner/internal/store"
)

// A distantStore takes longer to read a window, or to claim, than a short window or attempt lasts.
type distantStore struct{ store.Store }

func (s distantStore) Windows(ctx context.Context, ids []string) ([]*store.Window, error) {
	time.Sleep(15 * time.Millisecond)
	return s.Store.Windows(ctx, ids)
}

func (s distantStore) Claim(ctx context.Context, c store.Claim) ([]*store.Run, error) {
	time.Sleep(15 * time.Millisecond)
	return s.Store.Claim(ctx, c)
}

func (c *cluster) startDistant(concurrency int, jobs ...*attempt.Job) {
	distant := *c
	distant.store = distantStore{c.store}
	distant.start(concurrency, jobs...)
}

func rated(name string, per time.Duration) *attempt.Job {
	return &attempt.Job{Name: name, Limits: []store.Limit{{Max: 1, Per: per}}, Call: func(context.Context, string) (string, error) { return "0", nil }}
}

func TestBacklogsBehindShortWindowsHoldUpNoOtherJob(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		nodes, other := newCluster(t), &meter{}
		for _, job := range []string{"a", "b"} {
			nodes.insert(job, 200)
			time.Sleep(time.Second)
		}
		nodes.insert("other", 3)
		nodes.startDistant(10, rated("a", 10*time.Millisecond), rated("b", 10*time.Millisecond), &attempt.Job{Name: "other", Call: other.call})
		if time.Sleep(2 * time.Second); other.String() != "3 done, 3 at once" {
			t.Errorf("beside free slots, the job without a rate has %v", other)
		}
		time.Sleep(30 * time.Second)
		if left, err := nodes.store.FirstDue(t.Context(), store.AnyNode, []string{"a", "b"}); len(left) > 0 || err != nil {
			t.Errorf("runs are left: %v, %v", left, err)
		}
	})
}

func TestABacklogBehindABusyClusterLimitHoldsUpNoOtherJob(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		nodes, other := newCluster(t), &meter{}
		var calls atomic.Int64
		busy := func(context.Context, string) (string, error) {
			time.Sleep(time.Duration(20+calls.Add(1)*7%40) * time.Millisecond)
			return "0", nil
		}
		nodes.insert("busy", 1000)
		nodes.startDistant(50, &attempt.Job{Name: "busy", Call: busy, ClusterLimit: 16}, &attempt.Job{Name: "other", Call: other.call})
		time.Sleep(500 * time.Millisecond)
		nodes.insert("other", 3)
		if time.Sleep(1200 * time.Millisecond); other.String() != "3 done, 3 at once" {
			t.Errorf("beside free slots, the job without a limit has %v", other)
		}
		if time.Sleep(5 * time.Second); calls.Load() != 1000 {
			t.Errorf("%d of 1000 limited runs have begun", calls.Load())
		}
	})
}
