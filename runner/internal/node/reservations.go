package node

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/runner/internal/rate"
	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/wake"
)

// callTime is what is allowed for a job's function to be entered once its attempt has said that it begins.
const callTime = 5 * time.Millisecond

// reservations follows the attempts that this node has reserved in rate limits' windows, and has the
// dispatcher settle them. One that is never settled only counts for longer.
type reservations struct {
	site  *site
	alarm *wake.Alarm

	mu sync.Mutex
	// decided has those whose attempts have all begun or been given up.
	decided []*reservation
}

// A reservation is one batch's attempts in one window.
type reservation struct {
	id, window  string
	limit       store.Limit
	beginBy     time.Time
	open, begun int
	decidedAt   time.Time
}

func newReservation(window string, limit store.Limit, beginBy time.Time) *reservation {
	return &reservation{id: uuid.NewString(), window: window, limit: limit, beginBy: beginBy}
}

// join adds a ticket's attempt to a reservation that is not stored yet.
func (r *reservations) join(res *reservation, t *ticket) {
	var once sync.Once
	res.open++
	t.beginBy = res.beginBy
	t.begins = append(t.begins, func() { once.Do(func() { r.decide(res, 1) }) })
	t.returns = append(t.returns, func() { once.Do(func() { r.decide(res, 0) }) })
}

func (r *reservations) decide(res *reservation, begun int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if res.open, res.begun = res.open-1, res.begun+begun; res.open == 0 {
		res.decidedAt, r.decided = r.site.clock.Now(), append(r.decided, res)
		r.alarm.Set(res.decidedAt.Add(callTime))
	}
}

// settle stores what has been decided. What it cannot store now, it tries again soon.
func (r *reservations) settle(ctx context.Context) {
	now, byWindow := r.site.clock.Now(), map[string][]*reservation{}
	var ids []string
	r.mu.Lock()
	r.decided = slices.DeleteFunc(r.decided, func(res *reservation) bool {
		if ripe := res.decidedAt.Add(callTime); ripe.After(now) {
			r.alarm.Set(ripe)
			return false
		}
		if byWindow[res.window] = append(byWindow[res.window], res); len(byWindow[res.window]) == 1 {
			ids = append(ids, res.window)
		}
		return true
	})
	r.mu.Unlock()
	if len(ids) == 0 {
		return
	}
	begunBy, err := r.site.clock.Latest(ctx)
	var windows []*store.Window
	if err == nil {
		windows, err = r.site.Store.Windows(ctx, ids)
	}
	var saved []bool
	if err == nil {
		// A reservation that lost its race was never stored.
		windows = slices.DeleteFunc(windows, func(w *store.Window) (unchanged bool) {
			unchanged = true
			for _, res := range byWindow[w.ID] {
				unchanged = !rate.Settle(w, res.limit, res.id, res.begun, now, begunBy) && unchanged
			}
			if unchanged {
				delete(byWindow, w.ID)
			}
			return unchanged
		})
		if len(windows) > 0 {
			saved, err = r.site.Store.SaveWindows(ctx, windows)
		}
	}
	for i, ok := range saved {
		if ok {
			delete(byWindow, windows[i].ID)
		}
	}
	retry := now
	if err != nil {
		retry = now.Add(r.site.poller.Backoff)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, left := range byWindow {
		for _, res := range left {
			if res.beginBy.After(now) {
				res.decidedAt, r.decided = retry, append(r.decided, res)
				r.alarm.Set(retry.Add(callTime))
			}
		}
	}
}

// settleLast is for a node whose attempts have all ended.
func (r *reservations) settleLast(ctx context.Context) {
	r.mu.Lock()
	left := len(r.decided)
	r.mu.Unlock()
	if left > 0 && driver.Sleep(ctx, 2*callTime) {
		r.settle(ctx)
	}
}
