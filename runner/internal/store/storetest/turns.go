package storetest

import (
	"slices"
	"time"

	"github.com/tenure/tenure/runner/internal/store"
)

// inTurn stores a run that is due at a minute.
func (s runSuite) inTurn(id, job string, priority int, key string, due int, seq int64) {
	s.Helper()
	s.insert(id, func(run *store.Run) {
		run.Job, run.Due = job, minute(due)
		run.SetOrder(priority, key, seq)
	})
}

func (s runSuite) heads(search store.KeySearch) ([]string, string) {
	s.Helper()
	page, err := s.db.Heads(s.Context(), search)
	return s.found(page.Runs, err), "next:" + page.Next
}

func (s runSuite) turns() {
	ctx := s.Context()
	for i, run := range []struct {
		id, job, key string
		priority     int
	}{
		{"a2", "x", "a", 0}, {"a1", "x", "a", 0}, {"a3", "x", "a", 0}, {"A", "x", "A", 0}, {"$a", "x", "$a", 0}, {"a.b", "x", "a.b", 0},
		{"high", "x", "a", 5}, {"u2", "y", "", 5}, {"u1", "x", "", 5}, {"low", "y", "a", -1}, {"other", "z", "a", 9},
	} {
		s.inTurn(run.id, run.job, run.priority, run.key, 0, int64(i))
	}
	s.insert("plain")
	jobs := []string{"x", "y"}
	levels := func(below int) []store.Level {
		found, err := s.db.Levels(ctx, store.AnyTurn, jobs, below)
		s.ok(true, err)
		return found
	}
	s.is("[{any-turn x 5} {any-turn y 5}] [{any-turn x 0} {any-turn y -1}] []", levels(99), levels(5), levels(-1))
	s.is("[u2 u1]", s.found(s.db.Unkeyed(ctx, store.Search{Queues: []store.Queue{store.AnyTurn}, Jobs: jobs, By: minute(0), Limit: 9}, 5)))

	search := store.KeySearch{Level: store.Level{Queue: store.AnyTurn, Job: "x"}, By: minute(0), Limit: 3}
	runs, next := s.heads(search)
	s.is("[$a A a2] next:a", runs, next)
	search.After = "a"
	runs, next = s.heads(search)
	s.is("[a.b] next:", runs, next)
	search.After, search.Keys, search.Except = "", []string{"a", "$a"}, []string{"a2"}
	runs, next = s.heads(search)
	s.is("[$a a1] next:", runs, next)
	search.Except, search.Limit = nil, 2
	s.is("[$a a2 a1]", s.found(s.db.Fronts(ctx, search)))

	s.claim("first", store.AnyTurn, 0, "a2", "high", "A", "other")
	s.is("[a2 high]", slices.Sorted(slices.Values(s.found(s.db.Holders(ctx, jobs, []string{"a", "$a"})))))
}

func (s runSuite) wakes() {
	ctx := s.Context()
	occupied := func() []store.Queue {
		queues, err := s.db.Occupied(ctx, []store.Queue{store.AnyTurn, store.LeaderTurn, store.Later})
		s.ok(true, err)
		return slices.Sorted(slices.Values(queues))
	}
	place := func(id string) []any {
		run := s.get(id)
		return []any{run.Queue, run.Turn.At.Minute(), run.Turn.Postponed}
	}
	s.is("[]", occupied())
	s.inTurn("now", "x", 0, "k", 0, 1)
	s.inTurn("late", "x", 0, "k", 9, 2)
	s.insert("tick", func(run *store.Run) {
		run.Origin, run.Due = &store.Origin{LeaderOnly: true}, minute(9)
		run.SetOrder(1, "", 3)
	})
	s.ok(s.db.Post(ctx, "tick", store.Message{Cancel: true, At: minute(2)}))
	s.is("[tick]", s.found(s.db.Abandoned(ctx, store.Search{Queues: store.UnclaimedQueues(), Jobs: []string{"job"}, By: minute(2), Limit: 9})))
	s.ok(true, s.db.Postpone(ctx, map[string]time.Time{"now": minute(3), "late": minute(1)}))
	s.is("[later] [later 0 true]", occupied(), place("now"))

	s.ok(true, s.db.Wake(ctx, []string{"now", "late", "tick"}, minute(3)))
	s.is("[any-turn 0 false] [later 9 false] [leader-turn 2 false]", place("now"), place("late"), place("tick"))
	s.is("[any-turn later leader-turn]", occupied())
}

func (s runSuite) pauses() {
	ctx := s.Context()
	for i, job := range []string{"$a", "b", "$a"} {
		s.ok(true, s.db.PauseJob(ctx, store.Pause{Job: job, Note: string(rune('p' + i)), Since: minute(i + 1)}))
	}
	s.ok(true, s.db.ResumeJob(ctx, "b"))
	s.ok(true, s.db.ResumeJob(ctx, "never paused"))
	pauses, err := s.db.PausedJobs(ctx)
	s.is("1 r 1 <nil>", len(pauses), pauses["$a"].Note, pauses["$a"].Since.Minute(), err)
}

func (s runSuite) windows() {
	read := func(ids ...string) []*store.Window {
		windows, err := s.db.Windows(s.Context(), ids)
		s.ok(true, err)
		return windows
	}
	use := func(windows []*store.Window) []bool {
		for _, w := range windows {
			w.Uses, w.ExpiresAt = append(w.Uses, store.Use{N: 1, Until: store.Never()}), store.Never()
		}
		saved, err := s.db.SaveWindows(s.Context(), windows)
		s.ok(true, err)
		return saved
	}
	for range 2 { // when they are new, and when they are stored
		stale := read("$a", "b")
		s.is("[true] [false true]", use(read("$a")), use(stale))
	}
	s.is("2 2 0", len(read("$a")[0].Uses), len(read("b")[0].Uses), len(read("B")[0].Uses))
}
