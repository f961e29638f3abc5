package runner

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tenure/tenure/runner/internal/store"
)

// A RunFilter selects runs. Its zero value selects the first page of all.
type RunFilter struct {
	Job, Schedule string
	// States selects runs in any of them.
	States []State
	// Since and Until bound the time of creation; Until is excluded.
	Since, Until time.Time
	// Limit is the size of a page: 100 by default, and at most 1,000.
	Limit int
	// Cursor is the Next of the page before.
	Cursor string
}

// A RunPage is runs, newest first. Next is "" on the last page.
type RunPage struct {
	Runs []RunInfo `json:"runs"`
	Next string    `json:"next,omitempty"`
}

// ListRuns returns a page of runs.
func (r *Runner) ListRuns(ctx context.Context, filter RunFilter) (RunPage, error) {
	var runs []*store.Run
	q, err := filter.query()
	if err == nil {
		err = r.backend.Clock.Refresh(ctx)
	}
	if err == nil {
		runs, err = r.backend.Store.ListRuns(ctx, q)
	}
	if err != nil {
		return RunPage{}, fmt.Errorf("list runs: %w", err)
	}
	page := RunPage{Runs: []RunInfo{}}
	if len(runs) == q.Limit {
		runs = runs[:len(runs)-1]
		last := runs[len(runs)-1]
		page.Next = base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, "%d %s", last.CreatedAt.UnixMilli(), last.ID))
	}
	for _, run := range runs {
		page.Runs = append(page.Runs, describeRun(run))
	}
	return page, nil
}

// query asks for one run more than a page, to know whether another follows.
func (f RunFilter) query() (store.RunQuery, error) {
	limit, err := pageSize(f.Limit)
	q := store.RunQuery{Job: f.Job, Schedule: f.Schedule, Since: f.Since, Until: f.Until, Limit: limit + 1}
	if err != nil {
		return q, err
	}
	states := []State{StatePending, StateRunning, StateWaiting, StateSucceeded, StateFailed, StateCancelled}
	for _, state := range f.States {
		if !slices.Contains(states, state) {
			return q, store.Invalid("state %.40q is not one of %q", state, states)
		}
		q.States = append(q.States, string(state))
	}
	if f.Cursor != "" {
		position, err := base64.RawURLEncoding.DecodeString(f.Cursor)
		millis, id, _ := strings.Cut(string(position), " ")
		created, badTime := strconv.ParseInt(millis, 10, 64)
		if err != nil || badTime != nil || id == "" {
			return q, store.Invalid("cursor %.40q is not the Next of a page", f.Cursor)
		}
		q.AfterTime, q.AfterID = time.UnixMilli(created), id
	}
	return q, nil
}

func pageSize(limit int) (int, error) {
	const usual, most = 100, 1000
	if limit < 0 || limit > most {
		return 0, store.Invalid("limit %d must be between 1 and %d", limit, most)
	}
	return cmp.Or(limit, usual), nil
}
