package node

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/times"
	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/wake"
)

// turnQueues knows which of the queues of runs with a priority or a key are worth a search, so that
// they cost a namespace without such runs next to nothing. It also wakes those that have become due.
type turnQueues struct {
	site   *site
	alarm  *wake.Alarm // the dispatcher's
	claims *claimer

	mu       sync.Mutex
	occupied map[store.Queue]bool
	asked    time.Time
	// wakeAt is the earliest that a run in Later can be due.
	wakeAt time.Time
}

func (q *turnQueues) hear(e store.Event) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if e.Queue == store.AnyTurn || e.Queue == store.LeaderTurn || e.Queue == store.Later {
		q.occupied[e.Queue] = true
	}
	// A message lowers the due time, and does not say in which queue.
	if !e.Due.IsZero() && (e.Queue == store.Later || e.Queue == "") {
		q.wakeAt = times.Earliest(q.wakeAt, e.Due)
	}
}

// forget is for when events may have been missed, or the jobs are others.
func (q *turnQueues) forget() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.asked = time.Time{}
}

// ready wakes the runs that are due, and returns the queues of turns to search beside the given ones.
func (q *turnQueues) ready(ctx context.Context, c *Catalog, plain []store.Queue) ([]store.Queue, error) {
	err := q.survey(ctx)
	if err == nil {
		err = q.wake(ctx, c)
	}
	if err != nil {
		q.forget()
		return nil, err
	}
	queues := []store.Queue{store.AnyTurn}
	if slices.Contains(plain, store.Leader) {
		queues = append(queues, store.LeaderTurn)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.DeleteFunc(queues, func(queue store.Queue) bool { return !q.occupied[queue] }), nil
}

// survey asks which queues have runs: seldom while events tell of them, and otherwise so often that
// few runs can overtake one of a higher priority.
func (q *turnQueues) survey(ctx context.Context) error {
	every := 20 * time.Millisecond
	if q.site.poller.Live() {
		every = q.site.poller.Interval
	}
	q.mu.Lock()
	due := time.Since(q.asked) >= every
	if due { // before the query, so that an event meanwhile counts
		q.occupied, q.asked, q.wakeAt = map[store.Queue]bool{}, time.Now(), time.Time{}
	}
	q.mu.Unlock()
	if !due {
		return nil
	}
	found, err := q.site.Store.Occupied(ctx, []store.Queue{store.AnyTurn, store.LeaderTurn, store.Later})
	for _, queue := range found {
		q.hear(store.Event{Queue: queue})
	}
	return err
}

func (q *turnQueues) wake(ctx context.Context, c *Catalog) error {
	s, now := q.site, q.site.clock.Now()
	q.mu.Lock()
	at, occupied := q.wakeAt, q.occupied[store.Later]
	if !at.After(now) {
		q.wakeAt = store.Never()
	}
	q.mu.Unlock()
	if !occupied {
		return nil
	} else if at.After(now) {
		q.alarm.Set(at)
		return nil
	}
	search := store.Search{Queues: []store.Queue{store.Later}, Except: q.claims.skipped()}
	for search.Jobs = range slices.Chunk(c.Names(), store.MaxSearchJobs) {
		search.By, search.Limit = store.Never().Add(-time.Millisecond), 1
		first, err := s.Store.Candidates(ctx, search)
		if err == nil && len(first) > 0 {
			if search.By, search.Limit = now, maxClaim; !first[0].Due.After(now) {
				err = q.wakeDue(ctx, search)
			}
			q.hear(store.Event{Queue: store.Later, Due: first[0].Due})
			q.alarm.Set(first[0].Due)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (q *turnQueues) wakeDue(ctx context.Context, search store.Search) error {
	due, err := q.site.Store.Candidates(ctx, search)
	if err != nil || len(due) == 0 {
		return err
	}
	ids := make([]string, len(due))
	for i, run := range due {
		ids[i] = run.ID
	}
	q.hear(store.Event{Queue: store.AnyTurn})
	q.hear(store.Event{Queue: store.LeaderTurn})
	return q.claims.passOver(q.site.Store.Wake(ctx, ids, search.By))
}
