package mongolock

import (
	"context"
	"sync"
	"time"
)

const (
	// pollInterval is how often the next in line looks, where there is no stream.
	pollInterval = 100 * time.Millisecond

	// streamLinger is how long the stream stays open when nobody waits.
	streamLinger = time.Minute
)

// A change is news of one name. All of it is committed.
type change struct {
	removed        []string // claim ids
	perhapsRenamed bool     // some of those may live on under another id
	unknown        bool     // anything may have happened
}

// A streamFunc delivers a store's changes to a sink until ctx ends. New claims
// count as changes only if arrivals is set.
type streamFunc func(ctx context.Context, arrivals bool, sink *hub)

// A hub passes the news from a client's one change stream to those who wait
// for it. While there is no stream, they poll.
type hub struct {
	client *Client
	stream streamFunc // nil if the store publishes by itself

	mu         sync.Mutex
	crowds     map[string]*crowd // by name
	lullEnd    time.Time         // when the stream will next ask for news
	hurry      chan struct{}     // ends a lull
	listeners  int               // subscriptions that have waited
	lastNeeded time.Time
	linger     *time.Timer // ends a stream that nobody has needed for streamLinger
	logged     time.Time   // that there is no stream; only the stream's goroutine uses it
	running    bool
	live       bool
	arrivals   bool               // the stream has them, or the next one will
	restart    context.CancelFunc // ends the current stream
}

func newHub(c *Client, stream streamFunc) *hub {
	return &hub{
		client: c, stream: stream, live: stream == nil,
		crowds: map[string]*crowd{}, hurry: make(chan struct{}, 1),
	}
}

// A subscription collects the news of one name for one goroutine.
type subscription struct {
	hub      *hub
	crowd    *crowd
	name     string
	arrivals bool
	wake     chan struct{}

	// These are guarded by the hub's mutex.
	listening bool
	news      change
	spare     int // removals that it can do without hearing of at once
}

// subscribe costs no command: the stream opens when a subscriber first waits.
func (h *hub) subscribe(name string, arrivals bool) *subscription {
	s := &subscription{hub: h, name: name, arrivals: arrivals, wake: make(chan struct{}, 1)}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.crowds[name] == nil {
		h.crowds[name] = newCrowd()
	}
	s.crowd = h.crowds[name]
	s.crowd.subs[s] = struct{}{}
	return s
}

func (s *subscription) close() {
	h := s.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	if delete(s.crowd.subs, s); len(s.crowd.subs) == 0 {
		delete(h.crowds, s.name)
	}
	if s.listening {
		h.lastNeeded = time.Now()
		if h.listeners--; h.listeners == 0 && h.linger != nil {
			h.linger.Reset(streamLinger)
		}
	}
}

// take returns the news since the last call.
func (s *subscription) take() change {
	s.hub.mu.Lock()
	defer s.hub.mu.Unlock()
	news := s.news
	s.news = change{}
	select {
	case <-s.wake:
	default:
	}
	return news
}

// wait blocks until there is news, d has passed or ctx ends. Without a stream
// it blocks no longer than poll, and reports that it is time to look.
func (s *subscription) wait(ctx context.Context, d, poll time.Duration) (look bool) {
	if look = !s.listen() && poll < d; look {
		d = poll
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return look
	case <-s.wake:
	case <-ctx.Done():
	}
	return false
}

// listen sees to it that a stream is wanted, and reports whether it is open.
func (s *subscription) listen() bool {
	h := s.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.stream == nil || s.listening {
		return h.live
	}
	s.listening = true
	h.listeners++
	h.hurryFor(s)
	if s.arrivals && !h.arrivals {
		h.arrivals = true
		if h.restart != nil {
			h.restart()
		}
	}
	if !h.running {
		h.running = true
		h.client.spawn(h.run)
	}
	return h.live
}

func (s *subscription) deliver(news change) {
	if s.spare = max(s.spare-len(news.removed), 0); news.unknown {
		s.spare = 0
	}
	s.news.removed = append(s.news.removed, news.removed...)
	s.news.perhapsRenamed = s.news.perhapsRenamed || news.perhapsRenamed
	s.news.unknown = s.news.unknown || news.unknown
	if len(s.news.removed) > 2*maxClaims {
		s.news = change{unknown: true}
	}
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// publish passes on news of name. Empty news is an arrival.
func (h *hub) publish(name string, news change) {
	h.mu.Lock()
	defer h.mu.Unlock()
	crowd := h.crowds[name]
	if crowd == nil {
		return
	}
	if len(news.removed) > 0 {
		crowd.pace = crowd.pace.after(time.Now())
	}
	for s := range crowd.subs {
		if s.arrivals || news.unknown || len(news.removed) > 0 {
			s.deliver(news)
		}
	}
}

// setLive records that the stream opened or closed. Either way there is a gap
// in the news, so everybody looks again.
func (h *hub) setLive(live bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.live == live {
		return
	}
	h.live = live
	for _, crowd := range h.crowds {
		for s := range crowd.subs {
			s.deliver(change{unknown: true})
		}
	}
}

func (h *hub) opened() { h.setLive(true) }

func (h *hub) closed(reason error) {
	h.setLive(false)
	if reason != nil && time.Since(h.logged) > 10*streamLinger {
		h.logged = time.Now()
		h.client.logger.Info("no change stream; lock waiters poll", "reason", reason)
	}
}

// needed reports whether the stream should stay open. The hub must be locked.
func (h *hub) needed() bool {
	return h.client.closing.Err() == nil && (h.listeners > 0 || time.Since(h.lastNeeded) < streamLinger)
}

// run keeps a stream open for as long as one is needed.
func (h *hub) run() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.linger = time.AfterFunc(streamLinger, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.restart != nil && !h.needed() {
			h.restart()
		}
	})
	for h.needed() {
		ctx, cancel := context.WithCancel(h.client.closing)
		arrivals := h.arrivals
		h.restart = cancel
		h.mu.Unlock()
		h.stream(ctx, arrivals, h)
		cancel()
		h.mu.Lock()
	}
	h.linger.Stop()
	h.running, h.arrivals, h.restart, h.linger = false, false, nil, nil
}
