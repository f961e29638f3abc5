package wake

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tenure/tenure/runner/internal/store"
)

// Ends wakes those who wait for runs to end. They share one feed, which lives while any wants it.
type Ends struct {
	feed store.Feed
	live atomic.Bool

	mu      sync.Mutex
	waiters map[string][]chan struct{}

	feedMu sync.Mutex
	users  int
	stop   func()
}

// NewEnds returns one that also hears the bus.
func NewEnds(feed store.Feed, bus *Bus) *Ends {
	s := &Ends{feed: feed, waiters: map[string][]chan struct{}{}}
	bus.Listen(s.hear)
	return s
}

// Subscribe returns a channel that is nudged when the run may have ended.
func (s *Ends) Subscribe(id string) (_ <-chan struct{}, unsubscribe func()) {
	ended := make(chan struct{}, 1)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiters[id] = append(s.waiters[id], ended)
	return ended, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.waiters[id] = slices.DeleteFunc(s.waiters[id], func(c chan struct{}) bool { return c == ended })
		if len(s.waiters[id]) == 0 {
			delete(s.waiters, id)
		}
	}
}

// Live reports whether ends in other processes are heard of.
func (s *Ends) Live() bool { return s.live.Load() }

func (s *Ends) hear(e store.Event) {
	if !e.Ended {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, ended := range s.waiters[e.ID] {
		Nudge(ended)
	}
}

// setLive wakes everyone: they may have missed an event, or must now poll.
func (s *Ends) setLive(live bool) {
	s.live.Store(live)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, waiters := range s.waiters {
		for _, ended := range waiters {
			Nudge(ended)
		}
	}
}

// Follow keeps the feed open until leave is called.
func (s *Ends) Follow() (leave func()) {
	s.feedMu.Lock()
	defer s.feedMu.Unlock()
	if s.users++; s.users == 1 {
		ctx, cancel := context.WithCancel(context.Background())
		var watching sync.WaitGroup
		watching.Go(func() { s.feed.WatchEnds(ctx, store.Listener{Live: s.setLive, Event: s.hear}) })
		s.stop = func() { cancel(); watching.Wait() }
	}
	return func() {
		s.feedMu.Lock()
		defer s.feedMu.Unlock()
		if s.users--; s.users == 0 {
			s.stop()
		}
	}
}
