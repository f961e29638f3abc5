package node

import (
	"math/rand/v2"
	"time"

	"github.com/tenure/tenure/runner/internal/store"
)

// shares keeps nodes from trying for the same runs. Each reads a few more than it wants, and prefers those
// for which it ranks first. That keeps small claims apart. To keep large ones apart in that way, every node
// would have to read the whole backlog, so those take turns: a node that collides backs off.
//
// It is for one goroutine.
type shares struct {
	peers *peers
	// left has the runs that the last search left to other nodes, and since when.
	left map[string]time.Time
}

// reach is how many runs a search reads.
func (s *shares) reach(wanted int) int {
	const spare, most = 8, 64
	return wanted + min(spare*s.peers.alike(), most)
}

func (s *shares) delay(run store.Candidate) time.Duration {
	if run.Queue == store.Leader {
		return 0
	}
	return s.peers.delay(run.ID)
}

// ownFirst puts those runs last that another node is to try for first, unless that one has had its time.
func (s *shares) ownFirst(due []store.Candidate) []store.Candidate {
	var own, others []store.Candidate
	now, left := time.Now(), map[string]time.Time{}
	for _, run := range due {
		since, known := s.left[run.ID]
		if !known {
			since = now
		}
		if now.Sub(since) >= s.delay(run) {
			own = append(own, run)
		} else {
			others, left[run.ID] = append(others, run), since
		}
	}
	s.left = left
	return append(own, others...)
}

// backoff is the pause after a claim that took so long, and lost so many of its runs. It grows with the
// nodes, so that their collisions together take a small and constant part of the server's time. The
// backlog does not wait meanwhile, since the node that won goes on.
func (s *shares) backoff(took time.Duration, lost, of int) time.Duration {
	const large, forEachNode, longest = 16, 200 * time.Millisecond, 3 * time.Second
	if lost < large || lost <= of/2 {
		return 0
	}
	return rand.N(1 + min(min(8*took, forEachNode)*time.Duration(s.peers.alike()+1), longest))
}
