package node

import (
	"maps"
	"sync"
	"time"

	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/wake"
)

const (
	// maxStandby bounds the runs that are waited out one by one. More than that are a backlog.
	maxStandby     = 256
	maxStandbyTime = 3 * time.Second
)

// standby wakes the dispatcher for the runs that another node was to try for first, unless one has
// claimed them. So a run that is started costs the idle nodes no query.
type standby struct {
	site       *site
	alarm      *wake.Alarm
	dispatcher *wake.Alarm

	mu   sync.Mutex
	runs map[string]time.Time // when this node's turn comes
}

// Run works until the node drains.
func (s *standby) Run() {
	for s.alarm.Wait(s.site.taking, s.site.clock, time.Hour) {
		now := s.site.clock.Now()
		s.mu.Lock()
		maps.DeleteFunc(s.runs, func(_ string, turn time.Time) bool {
			if turn.After(now) {
				s.alarm.Set(turn)
				return false
			}
			s.dispatcher.Ring()
			return true
		})
		s.mu.Unlock()
	}
}

// expect wakes the dispatcher that long after a run is due.
func (s *standby) expect(e store.Event, delay time.Duration) {
	late := s.site.clock.Now().Sub(e.Due)
	s.mu.Lock()
	defer s.mu.Unlock()
	if delay == 0 || len(s.runs) >= maxStandby || -late > s.site.poller.Interval {
		s.dispatcher.Set(e.Due.Add(delay))
		return
	}
	// If this event was slow to come, so will the other node's search, its claim, and the event of that be.
	s.runs[e.ID] = e.Due.Add(min(delay+4*max(late, 0), maxStandbyTime))
	s.alarm.Set(s.runs[e.ID])
}

func (s *standby) claimed(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.runs, id)
}
