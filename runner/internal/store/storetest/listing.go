package storetest

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/runner/internal/store"
)

// Listing tests an implementation of store.Listing and store.Merging. open returns an empty store.
func Listing(t *testing.T, open func(*testing.T) store.Store) {
	for name, test := range map[string]func(listingSuite){
		"filters":           listingSuite.filters,
		"pages":             listingSuite.pages,
		"counts":            listingSuite.counts,
		"runs of schedules": listingSuite.scheduled,
		"unique runs":       listingSuite.unique,
		"debounced runs":    listingSuite.debounced,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := open(t)
			test(listingSuite{scheduleSuite{t, db}, db})
		})
	}
}

type listingSuite struct {
	scheduleSuite
	runs store.Store
}

// fill stores runs, the first of them the oldest, and returns them.
func (s listingSuite) fill() []*store.Run {
	var runs []*store.Run
	add := func(id, job, state string, change func(*store.Run)) {
		run := store.NewRun(id, job, "input", minute(len(runs)/2)) // Two share each time.
		switch run.State = state; state {
		case store.Running:
			run.Queue = store.Held
		case store.Succeeded, store.Failed, store.Cancelled:
			run.Queue, run.Due, run.EndedAt = "", time.Time{}, minute(10+len(runs))
		}
		change(run)
		runs = append(runs, run)
	}
	add("a.1", "x", store.Failed, func(r *store.Run) { r.Failure, r.Labels = &store.Failure{Code: "$no"}, []string{"$a=1", "b=2"} })
	add("a.1/c", "y", store.Succeeded, func(r *store.Run) { r.Parent = &store.Parent{ID: "a.1"} })
	add("ax", "x", store.Cancelled, func(r *store.Run) { r.Failure, r.Labels = &store.Failure{Code: "cancelled"}, []string{"$a=1"} })
	add("b", "x", store.Pending, func(r *store.Run) { r.Key = "$k" })
	add("c", "x", store.Waiting, func(r *store.Run) { r.Due = minute(30) })
	add("s@1", "y", store.Succeeded, func(r *store.Run) { r.Origin = &store.Origin{Schedule: "s"} })
	add("s@2", "y", store.Running, func(r *store.Run) { r.Origin = &store.Origin{Schedule: "s"} })
	add("s@3", "y", store.Pending, func(r *store.Run) {
		r.Origin, r.Queue, r.Slot = &store.Origin{Schedule: "s", LeaderOnly: true}, store.Leader, true
	})
	_, err := s.runs.Insert(s.Context(), runs)
	s.check(err)
	return runs
}

func (s listingSuite) outlineIDs(runs []*store.Run, err error) []string {
	s.Helper()
	s.check(err)
	var ids []string
	for _, run := range runs {
		s.want("the input in an outline", run.Input, "")
		ids = append(ids, run.ID)
	}
	return ids
}

func (s listingSuite) filters() {
	all := s.fill()
	failures := []string{store.Failed, store.Cancelled}
	for _, c := range []struct {
		q    store.RunQuery
		want string
	}{
		{store.RunQuery{Job: "x"}, "c b ax a.1"},
		{store.RunQuery{Schedule: "s", States: []string{store.Running, store.Pending}}, "s@3 s@2"},
		{store.RunQuery{Key: "$k"}, "b"},
		{store.RunQuery{Parent: "a.1"}, "a.1/c"},
		{store.RunQuery{Parent: "a.1", IDPrefix: "b"}, ""},
		{store.RunQuery{IDPrefix: "a."}, "a.1/c a.1"},
		{store.RunQuery{FailureCode: "$no"}, "a.1"},
		{store.RunQuery{Labels: []string{"$a=1"}}, "ax a.1"},
		{store.RunQuery{Labels: []string{"$a=1", "b=2"}}, "a.1"},
		{store.RunQuery{States: []string{store.Pending}}, "s@3 b"},
		{store.RunQuery{States: []string{store.Waiting}}, "c"},
		{store.RunQuery{States: []string{store.Running}}, "s@2"},
		{store.RunQuery{States: []string{store.Pending, store.Failed}}, "s@3 b a.1"},
		{store.RunQuery{Since: minute(1), Until: minute(2)}, "b ax"},
		{store.RunQuery{Since: minute(1).Add(time.Microsecond), Until: minute(2).Add(time.Microsecond)}, "s@1 c"},
		{store.RunQuery{EndedSince: minute(11), EndedUntil: minute(15)}, "ax a.1/c"},
		{store.RunQuery{EndedUntil: minute(13), States: failures}, "ax a.1"},
	} {
		c.q.Limit = 10
		ids := s.outlineIDs(s.runs.ListRuns(s.Context(), c.q))
		s.want(fmt.Sprintf("%+v", c.q), strings.Join(ids, " "), c.want)
		for _, run := range all {
			s.want(fmt.Sprintf("whether %s matches %+v", run.ID, c.q), fmt.Sprint(c.q.Matches(run)), fmt.Sprint(slices.Contains(ids, run.ID)))
		}
	}
}

func (s listingSuite) pages() {
	s.fill()
	unfinished := []string{store.Pending, store.Running, store.Waiting}
	for want, q := range map[string]store.RunQuery{
		"s@3 s@2 s@1 c b ax a.1/c a.1": {},
		"a.1 a.1/c ax b c s@1 s@2 s@3": {OldestFirst: true},
		"s@3 s@2 c b":                  {States: unfinished},
		"a.1 ax c":                     {States: []string{store.Waiting, store.Failed, store.Cancelled, store.Failed}, OldestFirst: true},
		"b c":                          {States: unfinished, Job: "x", OldestFirst: true},
	} {
		var ids []string
		for q.Limit = 1; len(ids) < 10; {
			runs, err := s.runs.ListRuns(s.Context(), q)
			if ids = append(ids, s.outlineIDs(runs, err)...); len(runs) == 0 {
				break
			}
			q.AfterTime, q.AfterID = runs[0].CreatedAt, runs[0].ID
		}
		s.want("page by page", strings.Join(ids, " "), want)
	}
}

func (s listingSuite) counts() {
	s.fill()
	counts, err := s.runs.CountRuns(s.Context(), store.RunQuery{States: []string{store.Succeeded, store.Pending}})
	s.check(err)
	s.want("counts", fmt.Sprint(counts), "[{x pending 1} {y pending 1} {y succeeded 2}]")
	counts, err = s.runs.CountRuns(s.Context(), store.RunQuery{States: []string{store.Pending, store.Failed, store.Failed}})
	s.check(err)
	s.want("counts without the succeeded", fmt.Sprint(counts), "[{x failed 1} {x pending 1} {y pending 1}]")
	for by, want := range map[int][]store.Backlog{
		0:  nil,
		3:  {{Job: "x", Runs: 1, Since: minute(1)}, {Job: "y", Runs: 1, Since: minute(3)}},
		30: {{Job: "x", Runs: 2, Since: minute(1)}, {Job: "y", Runs: 1, Since: minute(3)}},
	} {
		backlogs, err := s.runs.Backlogs(s.Context(), minute(by))
		s.check(err)
		s.want("backlogs", fmt.Sprint(backlogs), fmt.Sprint(want))
	}
}

func (s listingSuite) scheduled() {
	s.fill()
	s.save(0, true, &store.Schedule{Name: "s"}, &store.Schedule{Name: "new"})
	ctx, names := s.Context(), []string{"s", "new", "absent"}
	sorted := func(ids []string) string { return fmt.Sprint(slices.Sorted(slices.Values(ids))) }
	s.want("outlines", sorted(s.outlineIDs(s.runs.Outlines(ctx, []string{"s@1", "s@9"}))), "[s@1]")
	s.want("slot holders", sorted(s.outlineIDs(s.runs.SlotHolders(ctx, names))), "[s@3]")
	s.want("unfinished", sorted(s.outlineIDs(s.runs.UnfinishedRuns(ctx, names))), "[s@2 s@3]")
	s.want("last", fmt.Sprint(s.outlineIDs(s.runs.LastRuns(ctx, names, 2))), "[s@3 s@2]")
}

// advance gives a stored run another state.
func (s listingSuite) advance(id string, to store.Status) {
	s.Helper()
	run, err := s.runs.Get(s.Context(), id)
	s.check(err)
	moved, err := s.runs.Move(s.Context(), store.Move{From: run.Hold(), To: to})
	s.check(err)
	s.want("moved", fmt.Sprint(moved), "true")
}

func (s listingSuite) unique() {
	start := func(idsAndKeys ...string) (ids []string) {
		var runs []*store.Run
		for pair := range slices.Chunk(idsAndKeys, 2) {
			runs = append(runs, store.NewRun(pair[0], "job", "", minute(0)))
			runs[len(runs)-1].MakeUnique(pair[1])
		}
		ids, err := s.runs.InsertUnique(s.Context(), runs)
		s.check(err)
		return ids
	}
	first := start("1", "a", "2", "b", "3", "a")
	s.advance(first[0], store.Status{State: store.Succeeded, EndedAt: minute(1)})
	var suffixes string
	for _, id := range slices.Concat(first, start(), start("4", "a", "5", "b")) {
		suffixes += id[len(id)-1:]
	}
	s.want("the runs that stand for five", suffixes, "12142")
}

func (s listingSuite) debounced() {
	start := func(input string, due int) (*store.Run, string) {
		run := store.NewRun(input, "job", "$"+input, minute(0))
		run.Due = minute(due)
		run.MakeDebounced(store.Debounce{Key: "$key", Until: minute(due + 5)})
		id, err := s.runs.InsertDebounced(s.Context(), run)
		s.check(err)
		run, err = s.runs.Get(s.Context(), id)
		s.check(err)
		return run, fmt.Sprintln(id[len(id)-1:], run.Input, run.Due.Minute())
	}
	_, got := start("a", 1)
	s.want("the first", got, "a $a 1\n")
	_, got = start("b", 3)
	s.want("a later one", got, "a $b 3\n")
	run, got := start("c", 9)
	s.want("one past the bound", got, "a $c 6\n")
	s.advance(run.ID, store.Status{State: store.Cancelled, EndedAt: minute(2)})
	_, got = start("d", 9)
	s.want("one after the end", got, "d $d 9\n")
}
