package node

import (
	"context"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/tenure/tenure/internal/times"
	"github.com/tenure/tenure/runner/internal/attempt"
	"github.com/tenure/tenure/runner/internal/rate"
	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/wake"
)

// rateLimits is the gate of jobs with rate limits. A run passes by the windows as they were read, and
// a batch then reserves its attempts in one command. If MongoDB refuses that, other jobs go on.
//
// Only the dispatcher's goroutine uses it.
type rateLimits struct {
	site         *site
	alarm        *wake.Alarm
	reservations *reservations

	// closed has until when each window that is full for a whole job stays so.
	closed map[string]time.Time
	// retryAt is set from a command that failed until one that works.
	retryAt time.Time
	// postponeAt is when to try postponing again, after that found only keys with many runs.
	postponeAt time.Time

	// The rest is the batch's. It began at now, so that no run that is woken later can be overtaken.
	now     time.Time
	windows map[string]*store.Window
	passed  map[string]int
	// waiting has, by level, the keys whose windows stay full for long, and until when.
	waiting map[store.Level]map[string]time.Time
}

// ratesOf yields the rate limits of a job's runs with a key, by the ids of their windows.
func ratesOf(job *attempt.Job, key string) iter.Seq2[string, store.Limit] {
	return func(yield func(string, store.Limit) bool) {
		for _, limit := range job.Limits {
			if limit.Per > 0 && (key != "" || !limit.PerKey) && !yield(limit.Window(job.Name, key), limit) {
				return
			}
		}
	}
}

func (r *rateLimits) reset() {
	r.now, r.windows, r.passed, r.waiting = r.site.clock.Now(), map[string]*store.Window{}, map[string]int{}, map[store.Level]map[string]time.Time{}
}

func hasRate(job *attempt.Job) bool {
	return slices.ContainsFunc(job.Limits, func(l store.Limit) bool { return l.Per > 0 })
}

func (r *rateLimits) room(job *attempt.Job) int {
	if !hasRate(job) {
		return unlimited
	}
	room, opens := unlimited, r.retryAt
	for id, limit := range ratesOf(job, "") {
		room, opens = min(room, limit.Max), times.Latest(opens, r.closed[id])
	}
	if opens.After(r.site.clock.Now()) {
		r.alarm.Set(opens)
		return 0
	}
	return room
}

// read gives no error, so that the other jobs go on. A run whose window it lacks does not pass.
//
//nolint:unparam // It implements reader.
func (r *rateLimits) read(ctx context.Context, c *Catalog, runs []store.Candidate) error {
	ids := map[string]bool{}
	for _, run := range runs {
		for id := range ratesOf(c.Jobs[run.Job], run.Turn.Key) {
			if r.windows[id] == nil {
				ids[id] = true
			}
		}
	}
	if len(ids) == 0 {
		return nil
	}
	windows, err := r.site.Store.Windows(ctx, slices.Collect(maps.Keys(ids)))
	for _, w := range windows {
		r.windows[w.ID] = w
	}
	if err != nil {
		r.failed(err)
	}
	return nil
}

func (r *rateLimits) failed(err error) {
	if r.retryAt.IsZero() && r.site.taking.Err() == nil {
		r.site.log.Error("cannot keep rate limits; the jobs that have one wait", "error", err)
	}
	r.retryAt = r.site.clock.Now().Add(r.site.poller.Backoff)
	r.alarm.Set(r.retryAt)
}

func (r *rateLimits) pass(job *attempt.Job, run store.Candidate, t *ticket) bool {
	for id, limit := range ratesOf(job, run.Turn.Key) {
		w := r.windows[id]
		if w == nil {
			return false
		}
		free := rate.Free(w, limit, r.now)
		if free == 0 {
			r.close(w, limit, run)
		}
		if free <= r.passed[id] {
			t.keyFull = limit.PerKey
			return false
		}
	}
	for id := range ratesOf(job, run.Turn.Key) {
		r.passed[id]++
	}
	return true
}

// close notes when a window that is full is worth another look.
func (r *rateLimits) close(w *store.Window, limit store.Limit, run store.Candidate) {
	const minPostponement = 2 * time.Second
	opens, sure := rate.Opens(w, limit, r.now)
	if !sure {
		opens = times.Earliest(opens, r.now.Add(min(max(limit.Per, 10*time.Millisecond), limitPoll)))
	}
	switch r.alarm.Set(opens); {
	case !limit.PerKey:
		r.closed[w.ID] = opens
	case opens.Sub(r.now) >= minPostponement:
		if r.waiting[run.Level()] == nil {
			r.waiting[run.Level()] = map[string]time.Time{}
		}
		r.waiting[run.Level()][run.Turn.Key] = opens
	}
}

// reserve counts the batch's attempts, and returns the runs that may be claimed. It gives the others'
// tickets back.
func (r *rateLimits) reserve(ctx context.Context, b *batch) []admittedRun {
	if len(r.passed) == 0 {
		return b.runs
	}
	beginBy := r.site.clock.Now().Add(r.site.ttl.Duration())
	byWindow := map[string]*reservation{}
	for _, run := range b.runs {
		for id, limit := range ratesOf(b.catalog.Jobs[run.Job], run.Turn.Key) {
			if byWindow[id] == nil {
				byWindow[id] = newReservation(id, limit, beginBy)
			}
			r.reservations.join(byWindow[id], run.ticket)
		}
	}
	var windows []*store.Window
	for id, res := range byWindow {
		rate.Reserve(r.windows[id], res.limit, res.id, res.open, r.now, beginBy)
		windows = append(windows, r.windows[id])
	}
	if len(windows) == 0 {
		return b.runs
	}
	saved, err := r.site.Store.SaveWindows(ctx, windows)
	if err != nil {
		r.failed(err)
	} else {
		r.retryAt = time.Time{}
	}
	reserved := map[string]bool{}
	for i, ok := range saved {
		reserved[windows[i].ID] = ok
	}
	return slices.DeleteFunc(b.runs, func(run admittedRun) bool {
		for id := range ratesOf(b.catalog.Jobs[run.Job], run.Turn.Key) {
			if !reserved[id] {
				run.ticket.giveBack()
				return true
			}
		}
		return false
	})
}

// postpone takes the runs of keys that must wait for long out of the search, which would otherwise
// pass every such key each time round. A key with many runs stays, since it costs no more than one.
func (r *rateLimits) postpone(ctx context.Context) error {
	const minKeys, maxRuns = 16, 16
	defer clear(r.waiting)
	for level, keys := range r.waiting {
		// Passing a few keys costs less than moving their runs.
		if len(keys) < minKeys || r.now.Before(r.postponeAt) {
			continue
		}
		search := store.KeySearch{Level: level, Keys: slices.Collect(maps.Keys(keys)), By: store.Never(), Limit: maxRuns + 1}
		runs, err := r.site.Store.Fronts(ctx, search)
		if err != nil {
			return err
		}
		counts, until := map[string]int{}, map[string]time.Time{}
		for _, run := range runs {
			counts[run.Turn.Key]++
		}
		for _, run := range runs {
			if counts[run.Turn.Key] <= maxRuns {
				until[run.ID] = keys[run.Turn.Key]
			}
		}
		if len(until) == 0 {
			r.postponeAt = r.now.Add(r.site.poller.Interval)
		}
		err = r.site.Store.Postpone(ctx, until)
		for id, due := range until { // also after an error, which may have come after the write
			r.site.Env.Runs.Bus.Publish(store.Event{ID: id, Queue: store.Later, Due: due})
		}
		if err != nil {
			return err
		}
	}
	return nil
}
