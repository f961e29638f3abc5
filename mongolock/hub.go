package mongolock

import (
	"context"
	"time"

	"github.com/tenure/tenure/internal/driver"
)

const (
	// streamLinger is how long the stream stays open when nobody waits.
	streamLinger = time.Minute

	// These bound the delay of news when a queue suddenly moves faster than it did:
	// in all, and for each claim that must leave before a waiter holds.
	maxStreamDelay = 160 * time.Millisecond
	maxRemovalGap  = 40 * time.Millisecond
)

// A streamFunc delivers a store's changes to a sink until ctx ends. New claims
// count as changes only if arrivals is set.
type streamFunc func(ctx context.Context, arrivals bool, sink *hub)

// A hub passes the news from a client's one change stream to the local queues.
// While there is no stream, they poll. It is guarded by the dispatcher's mutex.
type hub struct {
	dispatcher *dispatcher
	stream     streamFunc // nil if the store publishes by itself
	logged     time.Time  // that there is no stream; only the stream's goroutine uses it

	listeners  map[*localQueue]struct{}
	lastNeeded time.Time
	live       bool
	arrivals   bool               // the stream has them, or the next one will
	restart    context.CancelFunc // ends the current stream
	linger     *time.Timer        // ends a stream that is not needed; nil while none runs

	delayEnd time.Time     // when the stream will next ask for news
	hurry    chan struct{} // ends a delay
}

// A listener is the part of a localQueue that the hub serves.
type listener struct {
	watchers []chan struct{} // each is told of any change

	lastRemoval time.Time
	removalGap  time.Duration // a moving average, which starts low
	tolerance   time.Duration // how long it can do without news
}

func newHub(d *dispatcher, stream streamFunc) *hub {
	return &hub{dispatcher: d, stream: stream, live: stream == nil, listeners: map[*localQueue]struct{}{}, hurry: make(chan struct{}, 1)}
}

// listen sees to it that a stream is wanted while q has waiters or watchers.
func (h *hub) listen(q *localQueue) {
	if h.stream == nil {
		return
	}
	if len(q.waiting)+len(q.watchers) == 0 {
		if _, was := h.listeners[q]; was {
			delete(h.listeners, q)
			if h.lastNeeded = time.Now(); len(h.listeners) == 0 && h.linger != nil {
				h.linger.Reset(streamLinger)
			}
		}
		return
	}
	h.listeners[q] = struct{}{}
	if q.tolerance = q.newsTolerance(); time.Until(h.delayEnd) > q.tolerance {
		signal(h.hurry)
	}
	if len(q.watchers) > 0 && !h.arrivals {
		if h.arrivals = true; h.restart != nil {
			h.restart()
		}
	}
	if h.linger == nil && h.needed() {
		h.linger = time.AfterFunc(streamLinger, h.endIfIdle)
		h.dispatcher.client.spawn(h.run)
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (h *hub) needed() bool {
	return h.dispatcher.client.closing.Err() == nil && (len(h.listeners) > 0 || time.Since(h.lastNeeded) < streamLinger)
}

func (h *hub) endIfIdle() {
	h.dispatcher.mu.Lock()
	defer h.dispatcher.mu.Unlock()
	if h.restart != nil && !h.needed() {
		h.restart()
	}
}

// run keeps a stream open for as long as one is needed.
func (h *hub) run() {
	d := h.dispatcher
	d.mu.Lock()
	defer d.mu.Unlock()
	for h.needed() {
		ctx, cancel := context.WithCancel(d.client.closing)
		arrivals := h.arrivals
		h.restart = cancel
		d.mu.Unlock()
		h.stream(ctx, arrivals, h)
		cancel()
		d.mu.Lock()
	}
	h.linger.Stop()
	h.arrivals, h.restart, h.linger = false, nil, nil
}

// publish passes on news of name.
func (h *hub) publish(name string, news change) {
	d := h.dispatcher
	d.mu.Lock()
	defer d.mu.Unlock()
	if q := d.queues[name]; q != nil {
		q.deliver(news)
		d.dispatch()
	}
}

func (q *localQueue) deliver(news change) {
	for range news.removed {
		now := time.Now()
		q.removalGap += (min(now.Sub(q.lastRemoval), maxRemovalGap) - q.removalGap) / 16
		q.lastRemoval = now
	}
	for _, watcher := range q.watchers {
		signal(watcher)
	}
	q.hear(news)
	q.advance()
}

// setLive records that the stream opened or closed. Either way there is a gap
// in the news, so everybody looks again.
func (h *hub) setLive(live bool) {
	d := h.dispatcher
	d.mu.Lock()
	defer d.mu.Unlock()
	if h.live == live {
		return
	}
	h.live = live
	for _, q := range d.queues {
		q.deliver(change{unknown: true})
	}
	d.dispatch()
}

func (h *hub) opened() { h.setLive(true) }

func (h *hub) closed(reason error) {
	h.setLive(false)
	if reason != nil && time.Since(h.logged) > 10*streamLinger {
		h.logged = time.Now()
		h.dispatcher.client.logger.Info("no change stream; lock waiters poll", "reason", reason)
	}
}

// newsTolerance is most of the time that it will take, at the queue's recent
// pace, until the first of q's waiters is next in line.
func (q *localQueue) newsTolerance() time.Duration {
	if len(q.watchers) > 0 || q.view.stale {
		return 0
	}
	ahead := q.view.upTo(q.waiting[0].token)
	if ahead == nil {
		return 0
	}
	return min(time.Duration(max(ahead.mustLeave()-1, 0))*q.removalGap*3/4, maxStreamDelay)
}

// delay waits for as long as every listener can do without news.
//
// On a busy name, every release would cost a round trip for each client that
// waits, though it can promote only one of them. So a client whose waiters are all
// far back lets news gather on the server. To hear late is always safe.
func (h *hub) delay(ctx context.Context) {
	h.dispatcher.mu.Lock()
	d := maxStreamDelay
	for q := range h.listeners {
		if d = min(d, q.tolerance); d == 0 {
			break
		}
	}
	h.delayEnd = time.Now().Add(d)
	h.dispatcher.mu.Unlock()
	if d == 0 {
		return
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-h.hurry:
	case <-ctx.Done():
	}
}

// A subscription tells one goroutine when a name may have changed.
type subscription struct {
	hub  *hub
	name string
	wake chan struct{}
}

func (h *hub) subscribe(name string) subscription {
	s := subscription{h, name, make(chan struct{}, 1)}
	h.dispatcher.update(name, func(q *localQueue) { q.watchers = append(q.watchers, s.wake) })
	return s
}

func (s subscription) close() {
	s.hub.dispatcher.update(s.name, func(q *localQueue) { q.watchers = without(q.watchers, s.wake) })
}

// wait blocks until there is news, d has passed or ctx ends. Without a stream it
// blocks only until it is time to poll.
func (s subscription) wait(ctx context.Context, d time.Duration) {
	s.hub.dispatcher.mu.Lock()
	if !s.hub.live {
		d = min(d, driver.Backoff(10, 2*pollInterval))
	}
	s.hub.dispatcher.mu.Unlock()
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-s.wake:
	case <-ctx.Done():
	}
}
