package wake

import (
	"context"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/driver"
)

const (
	// highRate is the runs a second from which polling costs the server less than a change stream.
	highRate = 500
	// settling is how long after its last sign a high rate is taken to last.
	settling = 4 * time.Second
)

// A load tells when the nodes work off a backlog at a high rate. The server checks every write against
// every open change stream, so at such times a node does better without its own. The zero value is ready.
type load struct {
	mu        sync.Mutex
	since     time.Time
	runs      int
	highUntil time.Time
	interrupt func()
}

func (l *load) add(runs int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if now.Sub(l.since) > time.Second {
		l.since, l.runs = now, 0
	}
	if l.runs += runs; l.runs < highRate {
		return
	}
	if l.highUntil = now.Add(settling); l.interrupt != nil {
		l.interrupt()
	}
}

// whileLow calls watch with a context that ends when the load rises, and again when it has fallen,
// until ctx ends.
func (l *load) whileLow(ctx context.Context, watch func(context.Context)) {
	for ctx.Err() == nil {
		low, cancel := context.WithCancel(ctx)
		l.mu.Lock()
		high := time.Until(l.highUntil)
		l.interrupt = cancel
		l.mu.Unlock()
		if high > 0 {
			driver.Sleep(ctx, high)
		} else {
			watch(low)
			<-low.Done()
		}
		cancel()
	}
}
