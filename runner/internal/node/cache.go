package node

import (
	"container/list"
	"sync"

	"github.com/tenure/tenure/runner/internal/store"
)

const (
	maxCacheBytes = 32 << 20
	// minCachedBytes keeps out the runs that are quicker to read whole.
	minCachedBytes = 4 << 10
)

// A cache has the memos and messages of runs that this node has parked, so that its next claim reads
// only what is new. It drops the oldest. The zero value is empty.
type cache struct {
	mu    sync.Mutex
	byID  map[string]*list.Element
	order list.List // of cached
	bytes int
}

type cached struct {
	run   *store.Run
	bytes int
}

func (c *cache) put(run *store.Run) {
	const fields = 300
	entry := cached{run: &store.Run{
		ID: run.ID, CreatedAt: run.CreatedAt, Lease: run.Lease, Version: run.Version, Steps: run.Steps, Inbox: run.Inbox,
	}}
	for _, memo := range run.Steps {
		entry.bytes += fields + len(memo.Output) + len(memo.Input)
	}
	for _, s := range run.Inbox {
		entry.bytes += fields + len(s.Value)
	}
	if entry.bytes < minCachedBytes {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byID == nil {
		c.byID = map[string]*list.Element{}
	}
	c.remove(run.ID)
	c.byID[run.ID], c.bytes = c.order.PushBack(entry), c.bytes+entry.bytes
	for c.bytes > maxCacheBytes {
		c.remove(c.order.Front().Value.(cached).run.ID)
	}
}

// take removes those of the runs that it has, and returns them.
func (c *cache) take(ids []string) map[string]*store.Run {
	c.mu.Lock()
	defer c.mu.Unlock()
	runs := map[string]*store.Run{}
	for _, id := range ids {
		if run := c.remove(id); run != nil {
			runs[id] = run
		}
	}
	return runs
}

func (c *cache) remove(id string) *store.Run {
	element := c.byID[id]
	if element == nil {
		return nil
	}
	entry := c.order.Remove(element).(cached)
	delete(c.byID, id)
	c.bytes -= entry.bytes
	return entry.run
}
