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

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/search"
	"github.com/tenure/tenure/runner/internal/store"
)

// A RunFilter selects runs. Its zero value selects the first page of all.
type RunFilter struct {
	Job, Schedule string
	// Key selects the runs of one key of [WithKey].
	Key string
	// Labels selects runs that have all of them. See [WithLabels].
	Labels map[string]string
	// IDPrefix selects runs by the beginning of their id, and Parent the children of a run.
	IDPrefix, Parent string
	// FailureCode selects runs by the code of their final failure.
	FailureCode string
	// States selects runs in any of them.
	States []State
	// Since and Until bound the time of creation; Until is excluded.
	Since, Until time.Time
	// EndedSince and EndedUntil do the same for the time of ending. Either selects only ended runs.
	EndedSince, EndedUntil time.Time
	// Limit is the size of a page: 100 by default, and at most 1,000.
	Limit int
	// Cursor is the Next of the page before.
	Cursor string

	searchSettings //nolint:unused // search.Of reaches it through its method.
}

type searchSettings = search.Hidden //nolint:unused // It gives the field a name that is not exported.

// A RunPage is runs, newest first. Next is "" on the last page.
type RunPage struct {
	Runs []RunInfo `json:"runs"`
	Next string    `json:"next,omitempty"`
}

// ListRuns returns a page of runs.
func (r *Runner) ListRuns(ctx context.Context, filter RunFilter) (RunPage, error) {
	var runs []*store.Run
	var last *store.Run
	q, err := filter.pageQuery()
	if err == nil {
		err = r.backend.Clock.Refresh(ctx)
	}
	if err == nil {
		runs, last, err = r.findRuns(ctx, q, *search.Of(&filter))
	}
	if err != nil {
		return RunPage{}, fmt.Errorf("list runs: %w", err)
	}
	page := RunPage{Runs: []RunInfo{}}
	if len(runs) == q.Limit {
		runs = runs[:len(runs)-1]
		last = runs[len(runs)-1]
	}
	if last != nil {
		page.Next = base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, "%d %s", last.CreatedAt.UnixMilli(), last.ID))
	}
	for _, run := range runs {
		page.Runs = append(page.Runs, describeRun(run))
	}
	return page, nil
}

// findRuns returns the place after which to go on, if it has stopped before the page was full.
func (r *Runner) findRuns(ctx context.Context, q store.RunQuery, how search.Settings) (runs []*store.Run, stop *store.Run, err error) {
	switch {
	case how.LastFailures:
		if err = r.ready(ctx); err == nil {
			runs, err = r.db.RecentFailures(ctx, q.EndedSince, q.Limit-1)
		}
	case how.ScanLimit > 0 && r.db != nil:
		return r.db.ScanRuns(ctx, q, how.ScanLimit)
	default:
		runs, err = r.backend.Store.ListRuns(ctx, q)
	}
	return runs, nil, err
}

// query is the filter without its page.
func (f RunFilter) query() (q store.RunQuery, err error) {
	q = store.RunQuery{
		Job: f.Job, Schedule: f.Schedule, Key: f.Key, IDPrefix: f.IDPrefix, Parent: f.Parent, FailureCode: f.FailureCode,
		Since: f.Since.UTC(), Until: f.Until.UTC(), EndedSince: f.EndedSince.UTC(), EndedUntil: f.EndedUntil.UTC(),
	}
	states := []State{StatePending, StateRunning, StateWaiting, StateSucceeded, StateFailed, StateCancelled}
	for _, state := range f.States {
		if !slices.Contains(states, state) {
			return q, store.Invalid("state %.40q is not one of %q", state, states)
		}
		q.States = append(q.States, string(state))
	}
	const maxIDPart = 4 * maxID // A child's id is longer than one that a caller can give.
	for field, id := range map[string]string{"IDPrefix": f.IDPrefix, "Parent": f.Parent} {
		if id != "" && err == nil {
			err = failure.CheckName("filter's "+field, id, maxIDPart)
		}
	}
	if err == nil {
		q.Labels, err = encodeLabels("the filter", f.Labels)
	}
	return q, err
}

// wholeQuery is for the calls that take all of the filter's runs.
func (f RunFilter) wholeQuery() (store.RunQuery, error) {
	if f.Limit != 0 || f.Cursor != "" {
		return store.RunQuery{}, store.Invalid("the filter has a Limit or a Cursor, which only ListRuns takes")
	}
	return f.query()
}

// pageQuery asks for one run more than a page, to know whether another follows.
func (f RunFilter) pageQuery() (store.RunQuery, error) {
	q, err := f.query()
	if err == nil {
		q.Limit, err = pageSize(f.Limit)
	}
	if q.Limit++; err != nil {
		return q, err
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
