package node

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/bubble"
	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/runner/internal/attempt"
	"github.com/tenure/tenure/runner/internal/control"
	"github.com/tenure/tenure/runner/internal/lease"
	"github.com/tenure/tenure/runner/internal/replay"
	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/store/memstore"
	"github.com/tenure/tenure/runner/internal/wake"
)

// bubbleClock is the time of a synctest bubble.
type bubbleClock struct{ store.Clock }

func (bubbleClock) Now() time.Time             { return time.Now().Truncate(time.Millisecond).UTC() }
func (bubbleClock) Sync(context.Context) error { return nil }
func (c bubbleClock) Latest(context.Context) (time.Time, error) {
	return c.Now().Add(time.Millisecond), nil
}

// A cluster is nodes that share a store and locks in memory.
type cluster struct {
	t     *testing.T
	store store.Store
	locks *mongolock.Memory
}

func newCluster(t *testing.T) *cluster {
	client, locks := mongolock.NewInMemory()
	t.Cleanup(func() { _ = client.Close(context.Background()) })
	return &cluster{t, memstore.New(bubbleClock{}), locks}
}

func (c *cluster) start(concurrency int, jobs ...*attempt.Job) {
	catalog := NewCatalog()
	for _, job := range jobs {
		catalog.Jobs[job.Name] = job
	}
	runs := &control.Runs{Store: c.store, Clock: bubbleClock{}, Bus: &wake.Bus{}, TTL: lease.TTL(30 * time.Second), Retention: time.Hour}
	n := New(c.t.Context(), Config{
		Store: c.store, Locks: c.locks.NewClient(), Name: "node", Concurrency: concurrency, Catalog: func() *Catalog { return catalog },
		Env: &attempt.Env{StopTimeout: 2 * time.Second, Env: replay.Env{Runs: runs, Log: slog.New(slog.DiscardHandler)}},
	})
	var running sync.WaitGroup
	running.Go(func() {
		if err := n.Run(c.t.Context()); err != nil {
			c.t.Error(err)
		}
	})
	c.t.Cleanup(running.Wait)
}

func (c *cluster) insert(job string, n int) {
	for i := range n {
		_, _ = c.store.Insert(c.t.Context(), []*store.Run{store.NewRun(fmt.Sprint(job, " ", i), job, "", bubbleClock{}.Now())})
	}
}

// A meter is a job that takes a second, and counts.
type meter struct {
	mu                sync.Mutex
	inside, top, done int
}

func (m *meter) call(context.Context, string) (string, error) {
	m.mu.Lock()
	m.inside++
	m.top = max(m.top, m.inside)
	m.mu.Unlock()
	time.Sleep(time.Second)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.inside--
	m.done++
	return "0", nil
}

func (m *meter) String() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return fmt.Sprint(m.done, " done, ", m.top, " at once")
}

func TestEachGateIsReachedAndNeverPassed(t *testing.T) {
	for _, c := range []struct{ nodes, slots, limit, want int }{{1, 7, 0, 7}, {3, 4, 0, 12}, {3, 100, 20, 20}, {4, 3, 10, 10}} {
		bubble.Test(t, func(t *testing.T) {
			nodes, m := newCluster(t), &meter{}
			for range c.nodes {
				nodes.start(c.slots, &attempt.Job{Name: "job", Call: m.call, ClusterLimit: c.limit})
			}
			nodes.insert("job", 20*c.want)
			time.Sleep(30 * time.Second)
			if want := fmt.Sprint(20*c.want, " done, ", c.want, " at once"); m.String() != want {
				t.Errorf("%+v: %v, want %s", c, m, want)
			}
		})
	}
}

func TestALimitedJobGetsSlotsOnANodeThatAnotherKeepsFull(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		nodes, limited := newCluster(t), &meter{}
		nodes.insert("limited", 3)
		nodes.insert("other", 100)
		nodes.start(2, &attempt.Job{Name: "limited", Call: limited.call, ClusterLimit: 1}, &attempt.Job{Name: "other", Call: new(meter).call})
		if time.Sleep(10 * time.Second); limited.String() != "3 done, 1 at once" {
			t.Error(limited)
		}
	})
}

func TestMoreJobsHaveWorkThanOneSearchTakes(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		nodes := newCluster(t)
		var done atomic.Int32
		jobs := make([]*attempt.Job, 3*store.MaxSearchJobs)
		for i := range jobs {
			jobs[i] = &attempt.Job{Name: fmt.Sprint("job ", i), Call: func(context.Context, string) (string, error) { done.Add(1); return "0", nil }}
			nodes.insert(jobs[i].Name, 2)
		}
		nodes.start(50, jobs...)
		if synctest.Wait(); int(done.Load()) != 2*len(jobs) { // No time has passed, so no poll has helped.
			t.Errorf("%d of %d runs are done", done.Load(), 2*len(jobs))
		}
	})
}

func TestTheCacheDropsItsOldestRuns(t *testing.T) {
	var c cache
	ids := []string{"small", "a", "b", "c"}
	for i, id := range ids {
		c.put(&store.Run{ID: id, Inbox: []store.Signal{{Value: string(make([]byte, min(i, 1)*maxCacheBytes/3))}}})
	}
	if got := c.take(ids); len(got) != 2 || got["b"] == nil || got["c"] == nil || c.bytes != 0 {
		t.Errorf("it had %d runs, and now has %d bytes", len(got), c.bytes)
	}
}
