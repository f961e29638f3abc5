package notify

import (
	"context"
	"maps"
	"reflect"
	"time"

	"github.com/tenure/tenure/runner"
)

// A watch is one replica's reading of the namespace, for as long as nothing fails.
// While nothing happens, a poll costs three queries, however many jobs there are.
type watch struct {
	*Notifier
	states map[string]state
	// newest is the creation of the newest run at the last poll, and zero before the first.
	newest time.Time
	// recent has the state of each run that was then new or unfinished.
	recent map[string]runner.RunInfo
	// readAll is when the runs of every job were last read.
	readAll time.Time
}

func (n *Notifier) newWatch(ctx context.Context) (*watch, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	states, err := n.store.load(ctx)
	return &watch{Notifier: n, states: states}, err
}

func (w *watch) save(ctx context.Context, s state) error {
	err := w.store.save(ctx, &s)
	w.states[s.Job] = s
	return err
}

// oldest returns the state whose outbox has waited longest.
func (w *watch) oldest() (oldest state, found bool) {
	for _, s := range w.states {
		if len(s.Outbox) > 0 && (!found || s.Outbox[0].At.Before(oldest.Outbox[0].At)) {
			oldest, found = s, true
		}
	}
	return oldest, found
}

func (w *watch) poll(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	schedules, err := w.schedules(limited)
	if err != nil {
		return err
	}
	changed, err := w.changes(limited)
	if err != nil {
		return err
	}
	wanted := *w.wanted.Load()
	for name, s := range w.states {
		if _, known := wanted[name]; !known && len(s.Outbox) == 0 && (schedules[name].Name == "" || schedules[name].Dormant) {
			delete(w.states, name)
			if err := w.store.delete(limited, s); err != nil {
				return err
			}
		}
	}
	for name, events := range wanted {
		if err := w.update(ctx, name, schedules[name], events, changed == nil || changed[name]); err != nil {
			return err
		}
	}
	return nil
}

func (w *watch) update(ctx context.Context, job string, schedule runner.ScheduleInfo, wanted events, changed bool) error {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	before, known := w.states[job]
	if !known { // What happened before notifications were asked for is no news.
		before = state{Job: job, Cursor: w.started, Dropped: tally{Count: schedule.Dropped}, Skipped: tally{Count: schedule.Skipped}}
	}
	var page runner.RunPage
	if changed || !known {
		var err error
		if page, err = w.Runner.ListRuns(ctx, runner.RunFilter{Job: job, Limit: 100}); err != nil {
			return err
		}
	}
	s, now := before, time.Now()
	s.observe(page.Runs, wanted, now)
	s.count(schedule, wanted, now)
	// Runs that were merely seen would do no more for a successor, and so need no write.
	if before.Cursor, before.Seen = s.Cursor, s.Seen; known && reflect.DeepEqual(before, s) {
		w.states[job] = s
		return nil
	}
	return w.save(ctx, s)
}

func (w *watch) schedules(ctx context.Context) (map[string]runner.ScheduleInfo, error) {
	all := map[string]runner.ScheduleInfo{}
	for filter := (runner.ScheduleFilter{Limit: 1000}); ; {
		page, err := w.Runner.ListSchedules(ctx, filter)
		for _, s := range page.Schedules {
			all[s.Name] = s
		}
		if filter.Cursor = page.Next; err != nil || page.Next == "" {
			return all, err
		}
	}
}

// changes returns the jobs of which a run may have ended since the last poll, or nil for all.
func (w *watch) changes(ctx context.Context) (map[string]bool, error) {
	// A run is stored some time after it was created, and so not in order.
	const late = 30 * time.Second
	before, recent, complete := w.recent, map[string]runner.RunInfo{}, true
	for _, filter := range []runner.RunFilter{
		{States: []runner.State{runner.StatePending, runner.StateRunning, runner.StateWaiting}, Limit: 1000},
		{Since: w.newest.Add(-late), Limit: 1000},
	} {
		page, err := w.Runner.ListRuns(ctx, filter)
		if err != nil {
			return nil, err
		}
		complete = complete && page.Next == ""
		for _, run := range page.Runs {
			if recent[run.ID] = run; run.CreatedAt.After(w.newest) {
				w.newest = run.CreatedAt
			}
		}
	}
	// The retry of an old run can begin and end between two polls, so all are read now and then.
	if w.recent = recent; before == nil || !complete || time.Since(w.readAll) > time.Minute {
		w.readAll = time.Now()
		return nil, nil
	}
	changed, both := map[string]bool{}, maps.Clone(before)
	maps.Copy(both, recent)
	for id, run := range both {
		if before[id].State != recent[id].State || !before[id].EndedAt.Equal(recent[id].EndedAt) {
			changed[run.Job] = true
		}
	}
	return changed, nil
}
