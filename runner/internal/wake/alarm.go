// Package wake tells loops when there may be something to do: at a time, on an event of the change
// stream, or by polling where there is none.
package wake

import (
	"context"
	"sync"
	"time"

	"github.com/tenure/tenure/runner/internal/store"
)

// An Alarm wakes a loop at the earliest time that anyone has asked for, by the database's clock.
type Alarm struct {
	moved chan struct{}

	mu sync.Mutex
	at time.Time
}

// NewAlarm returns one that is due already.
func NewAlarm() *Alarm { return &Alarm{moved: make(chan struct{}, 1)} }

// Ring makes the alarm due now.
func (a *Alarm) Ring() { a.Set(time.Time{}) }

// Set makes the alarm due at the given time, unless it is due sooner.
func (a *Alarm) Set(at time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if at.Before(a.at) {
		a.at = at
		Nudge(a.moved)
	}
}

// Wait returns true when the alarm is due or limit has passed, and false when ctx ends. It clears
// the alarm, so that whatever is set while the caller works counts for the next wait.
func (a *Alarm) Wait(ctx context.Context, clock store.Clock, limit time.Duration) bool {
	deadline := time.Now().Add(limit)
	for ctx.Err() == nil {
		a.mu.Lock()
		left := min(a.at.Sub(clock.Now()), time.Until(deadline))
		if left <= 0 {
			a.at = store.Never()
			a.mu.Unlock()
			return true
		}
		a.mu.Unlock()
		select {
		case <-a.moved:
		case <-time.After(left):
		case <-ctx.Done():
		}
	}
	return false
}

// Nudge leaves a notice in a channel of capacity 1, unless one is there.
func Nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
