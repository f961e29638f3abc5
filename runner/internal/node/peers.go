package node

import (
	"context"
	"hash/fnv"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/wake"
)

// peers keeps track of the namespace's other nodes. What it knows may be stale, which costs time and
// nothing else.
type peers struct {
	site  *site
	alarm *wake.Alarm
	self  uint64
	view  atomic.Pointer[view]
	// met is closed once this node has seen its own notice among theirs.
	met chan struct{}
}

type view struct {
	// alike has the hashes of the nodes that take work, and have the same jobs as this one.
	alike []uint64
	// declares says that a node that takes work has jobs or schedules, or that this is not known yet.
	declares bool
	// older says that a node reads only an older format.
	older bool
}

func newPeers(s *site) *peers {
	p := &peers{site: s, alarm: wake.NewAlarm(), self: hash(s.id), met: make(chan struct{})}
	p.view.Store(&view{declares: true})
	return p
}

// Run calls changed after each look, until the node has stopped.
func (p *peers) Run(changed func()) {
	s := p.site
	defer s.Store.AllowTransactions(false)
	meet := sync.OnceFunc(func() { close(p.met) })
	s.poller.Loop(s.writes, "look for other nodes", p.alarm, s.poller.Seldom, func(ctx context.Context) error {
		nodes, err := s.Store.Peers(ctx)
		unreadable, err := store.PassedOver(err)
		if err != nil {
			return err
		}
		p.view.Store(p.survey(nodes))
		self := slices.IndexFunc(nodes, func(n *store.Node) bool { return n.ID == s.id })
		if s.Store.AllowTransactions(self >= 0 && len(unreadable) == 0 && oneGroup(nodes)); self >= 0 {
			meet()
		}
		changed()
		return nil
	})
}

func (p *peers) survey(nodes []*store.Node) *view {
	v, digest := &view{}, p.site.Catalog().digest()
	for _, n := range nodes {
		if v.older = v.older || n.Reads < store.Format; n.ID == p.site.id || n.Draining {
			continue
		}
		if v.declares = v.declares || len(n.Jobs) > 0 || n.Schedules > 0; n.Digest == digest {
			v.alike = append(v.alike, hash(n.ID))
		}
	}
	return v
}

// oneGroup reports whether each of the nodes could end the others' transactions.
func oneGroup(nodes []*store.Node) bool {
	return !slices.ContainsFunc(nodes, func(n *store.Node) bool { return n.BatchGroup == "" || n.BatchGroup != nodes[0].BatchGroup })
}

// await returns once the other nodes are known, but does not wait long. Until then a backlog would be
// claimed neither in shares nor in transactions.
func (p *peers) await() {
	select {
	case <-p.met:
	case <-time.After(time.Second):
	case <-p.site.taking.Done():
	}
}

func (p *peers) noneDeclares() bool { return !p.view.Load().declares }
func (p *peers) anyOlder() bool     { return p.view.Load().older }
func (p *peers) alike() int         { return len(p.view.Load().alike) }

// delay is how long this node leaves a due run to others. The nodes rank themselves by a hash of the
// run's id, so that one tries at once and the others only if it stays unclaimed.
func (p *peers) delay(id string) time.Duration {
	alike := p.view.Load().alike
	run, rank := hash(id), 0
	const lastRank = 4
	for _, peer := range alike {
		if mix(run^peer) > mix(run^p.self) {
			if rank++; rank == lastRank {
				break
			}
		}
	}
	return time.Duration(rank) * 250 * time.Millisecond
}

func hash(text string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(text))
	return mix(h.Sum64())
}

// mix spreads every bit of x over all of the result.
func mix(x uint64) uint64 {
	const odd = 0x9e3779b97f4a7c15
	x = (x ^ x>>32) * odd
	x = (x ^ x>>29) * odd
	return x ^ x>>32
}
