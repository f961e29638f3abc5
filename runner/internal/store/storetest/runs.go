package storetest

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/runner/internal/store"
)

// Runs tests an implementation of store.Runs, store.Queues and store.Nodes. open returns an empty one.
func Runs(t *testing.T, open func(*testing.T) store.Store) {
	for name, test := range map[string]func(runSuite){
		"an id and a slot have one run":             runSuite.inserts,
		"a write needs the claim":                   runSuite.holds,
		"a finished memo stays":                     runSuite.memos,
		"a move replaces the status":                runSuite.moves,
		"signals wake, and leave with their memos":  runSuite.signals,
		"signals and results have their own room":   runSuite.room,
		"a report needs the run that it is for":     runSuite.reports,
		"a read can leave out what is known":        runSuite.rests,
		"searches":                                  runSuite.searches,
		"claims and renewals":                       runSuite.claims,
		"turns are found key by key":                runSuite.turns,
		"a run wakes into its turn":                 runSuite.wakes,
		"pauses":                                    runSuite.pauses,
		"a window is written only as it was read":   runSuite.windows,
		"nodes and tokens":                          runSuite.nodes,
		"a query keeps its latest value":            runSuite.queries,
		"an earlier round does not land late":       runSuite.rounds,
		"a generation keeps the messages":           runSuite.generations,
		"a key has a queue, and a ticket one grant": runSuite.locks,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(runSuite{t, open(t)})
		})
	}
}

type runSuite struct {
	*testing.T
	db store.Store
}

// is compares what the values print as.
func (s runSuite) is(want string, got ...any) {
	s.Helper()
	if text := strings.TrimSpace(fmt.Sprintln(got...)); text != want {
		s.Errorf("got %s, want %s", text, want)
	}
}

func (s runSuite) ok(done bool, err error) bool {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
	return done
}

func (s runSuite) insert(id string, changes ...func(*store.Run)) store.Inserted {
	s.Helper()
	run := store.NewRun(id, "job", "0", minute(0))
	for _, change := range changes {
		change(run)
	}
	results, err := s.db.Insert(s.Context(), []*store.Run{run})
	s.ok(true, err)
	return results[0]
}

func (s runSuite) get(id string) *store.Run {
	s.Helper()
	run, err := s.db.Get(s.Context(), id)
	s.ok(true, err)
	return run
}

func (s runSuite) claim(name string, queue store.Queue, at int, ids ...string) []*store.Run {
	s.Helper()
	runs, err := s.db.Claim(s.Context(), store.Claim{
		IDs: ids, Queues: []store.Queue{queue}, Until: minute(at + 1), Lease: store.Lease{Claim: name, Node: name, ClaimedAt: minute(at)},
	})
	s.ok(true, err)
	return runs
}

// running stores a run and claims it.
func (s runSuite) running(id string) store.Hold {
	s.Helper()
	s.insert(id)
	return s.claim("first", store.AnyNode, 0, id)[0].Hold()
}

func (s runSuite) save(h store.Hold, w store.StepWrite) bool {
	s.Helper()
	return s.ok(s.db.SaveStep(s.Context(), h, w))
}

func (s runSuite) move(m store.Move) bool { s.Helper(); return s.ok(s.db.Move(s.Context(), m)) }

func (s runSuite) post(id string, m store.Message) bool {
	s.Helper()
	m.At = minute(1)
	return s.ok(s.db.Post(s.Context(), id, m))
}

func signal(id, key, value string) store.Message {
	return store.Message{Signal: &store.Signal{ID: id, Name: "$name", Value: value}, SignalKey: key}
}

func finished(key string, claims int) store.StepWrite {
	return store.StepWrite{Key: key, Step: store.Step{Name: key, EndedAt: minute(1), Claims: claims}}
}

func parked(h store.Hold) store.Move {
	return store.Move{From: h, To: store.Status{State: store.Waiting, Queue: store.AnyNode, Due: store.Never()}}
}

func inbox(run *store.Run) (ids []string) {
	for _, s := range run.Inbox {
		ids = append(ids, s.ID)
	}
	return ids
}

func keys(run *store.Run) []string { return slices.Sorted(maps.Keys(run.Steps)) }

func (s runSuite) inserts() {
	slot := func(run *store.Run) { run.Slot = true }
	s.is("{<nil> false}", s.insert("s@1", slot))
	s.is("s@1", s.insert("s@1", slot).Existing.ID)
	s.is("{<nil> true} {<nil> false} {<nil> false}", s.insert("s@2", slot), s.insert("s@3"), s.insert("t@1", slot))
	_, err := s.db.Move(s.Context(), store.Move{From: s.get("s@3").Hold(), To: s.get("s@1").Status})
	_, absent := s.db.Get(s.Context(), "s@2")
	s.is("true true", errors.Is(err, store.ErrOverlap), errors.Is(absent, store.ErrNotFound))
}

func (s runSuite) holds() {
	stale := s.running("taken over")
	current := s.claim("second", store.Held, 1, stale.ID)[0].Hold()
	progress := func(h store.Hold, seq int64) bool {
		return s.ok(s.db.SaveProgress(s.Context(), h, store.Progress{Seq: seq}))
	}
	s.is("false false false", s.save(stale, finished("k", 1)), progress(stale, 1), s.move(parked(stale)))
	s.is("true true false", s.save(current, finished("k", 1)), progress(current, 2), progress(current, 1))
	s.is("true false", s.move(parked(current)), s.save(current, finished("late", 1)))
}

func (s runSuite) memos() {
	h := s.running("a")
	s.is("true false", s.save(h, finished("k", 1)), s.save(h, store.StepWrite{Key: "k"}))
	s.is("true false", s.save(h, store.StepWrite{Key: "k", Reopen: true, Format: store.Format2}), s.get("a").Steps["k"].Ended())
	timeout := finished("k", 1)
	timeout.Version = new(int64(0))
	s.is("true true", s.save(h, timeout), s.post("a", signal("1", "", "")))
	s.is("true 2", s.save(h, timeout), s.get("a").Format) // A repeat counts although a message has come since.
	timeout.Key = "other"
	s.is("false", s.save(h, timeout))
}

func (s runSuite) moves() {
	h := s.running("a")
	s.save(h, finished("kept", 1))
	s.save(h, finished("forgotten", 1))
	s.post("a", store.Message{Cancel: true})
	failed := store.Move{From: h, Version: new(int64(0)), Attempt: &store.Attempt{Number: 1}, To: store.Status{
		State: store.Failed, Failures: 1, Streak: &store.Streak{}, Handled: &store.Handled{}, Failure: &store.Failure{},
		StartedAt: minute(0), EndedAt: minute(1), ExpiresAt: store.Never(),
	}}
	s.is("false", s.move(failed))
	failed.Version = nil
	s.is("true false", s.move(failed), s.post("a", store.Message{Cancel: true}))
	s.is(fmt.Sprint(failed.To.ExpiresAt, " true"), s.get("a").ExpiresAt.UTC(), s.get("a").Queue == "")

	again := store.Status{State: store.Pending, Queue: store.AnyNode, Due: minute(2), Retries: 1}
	s.move(store.Move{From: s.get("a").Hold(), To: again, Reopen: true, Forget: []string{"forgotten"}})
	run := s.get("a")
	s.is("true [kept] false 2 1", run.Status == again, keys(run), run.Cancel, run.Claims, len(run.History))
	for i := range store.MaxHistory {
		s.move(store.Move{From: run.Hold(), To: again, Attempt: &store.Attempt{Number: i + 2}})
	}
	s.is("2", s.get("a").History[0].Number)
}

func (s runSuite) signals() {
	h := s.running("a")
	s.is("true false true true", s.post("a", signal("1", "$k", "")), s.post("a", signal("x", "$k", "")), s.post("a", signal("2", "", "")), s.post("a", signal("3", "", "")))
	for _, w := range []store.StepWrite{{Key: "k", Consume: "2"}, {Key: "k", Consume: "2"}} {
		s.is("true [1 3]", s.save(h, w), inbox(s.get("a")))
	}
	s.is("true [3]", s.save(h, store.StepWrite{Key: "k", Consume: "1", Compact: true}), inbox(s.get("a")))
	s.move(parked(h))
	s.post("a", signal("4", "", ""))
	s.insert("pending", func(run *store.Run) { run.Due = minute(9) })
	s.post("pending", signal("1", "", ""))
	s.is("1 9 4", s.get("a").Due.Minute(), s.get("pending").Due.Minute(), s.get("a").Version)
	s.post("pending", store.Message{Cancel: true})
	s.is("1 false", s.get("pending").Due.Minute(), s.post("absent", signal("1", "", "")))
}

// starts stores the memo of a child, and returns that child's report.
func (s runSuite) starts(h store.Hold, name string, retries int, output string) store.Report {
	id := store.ChildID(h.ID, name)
	s.save(h, store.StepWrite{Key: name, Step: store.Step{Child: id, ChildRetries: retries}})
	child := &store.Run{ID: id, CreatedAt: minute(0), Parent: &store.Parent{ID: h.ID, Key: store.ResultKey(name), CreatedAt: minute(0)}}
	child.Retries = retries
	return store.Report{Child: child, Result: store.Step{EndedAt: minute(1), Output: output}}
}

func (s runSuite) room() {
	h, value := s.running("a"), strings.Repeat("x", 1<<20)
	var signals, results int
	for s.post("a", signal(fmt.Sprint(signals), "", value)) {
		signals++
	}
	for s.post("a", store.Message{Report: new(s.starts(h, fmt.Sprint(results), 0, value))}) {
		results++
	}
	s.is("6 4 true", signals, results, s.post("a", store.Message{Report: new(s.starts(h, "without value", 0, ""))}))
}

func (s runSuite) reports() {
	h := s.running("a")
	for name, spoil := range map[string]func(*store.Run){
		"before a retry":    func(child *store.Run) { child.Retries-- },
		"another child":     func(child *store.Run) { child.ID += "~" },
		"an earlier parent": func(child *store.Run) { child.Parent.CreatedAt = minute(-1) },
		"the same, untimed": func(child *store.Run) { child.Parent.CreatedAt, child.CreatedAt = time.Time{}, minute(-1) },
		"a forgotten child": func(child *store.Run) { child.Parent.Key = store.ResultKey("forgotten") },
	} {
		report := s.starts(h, name, 1, "1")
		spoil(report.Child)
		s.is(name+" false", name, s.post("a", store.Message{Report: &report}))
		report = s.starts(h, name, 1, "1")
		s.is("true false", s.post("a", store.Message{Report: &report}), s.post("a", store.Message{Report: &report}))
	}

	s.insert("child", func(run *store.Run) { run.Parent, run.Format = &store.Parent{}, store.Format2 }) // It may fall to 1.
	s.ok(true, s.db.MarkRelay(s.Context(), []string{"child", "absent"}))
	unrelayed := func() []string {
		ids, err := s.db.Unrelayed(s.Context(), 9, false)
		s.ok(true, err)
		return ids
	}
	ended := store.Move{From: s.get("child").Hold(), To: store.Status{State: store.Succeeded, EndedAt: minute(1)}}
	s.is("[] true [child]", unrelayed(), s.move(ended), unrelayed())
	ended.From, ended.Reported = s.get("child").Hold(), true
	s.is("true []", s.move(ended), unrelayed())
}

func (s runSuite) rests() {
	h := s.running("a")
	for claims, key := range []string{"format 1", "old", "new"} {
		s.save(h, finished(key, claims))
	}
	s.post("a", signal("1", "", ""))
	s.post("a", store.Message{Report: new(s.starts(h, "c", 0, "1"))})
	s.post("a", signal("2", "", ""))
	for known, want := range map[store.Known]string{
		{Claims: 2, Version: 1}: "[c c-result format 1 new] [2] {5 2}",
		{Claims: 3, Version: 3}: "[c format 1] [] {5 2}",
	} {
		rest, err := s.db.GetRest(s.Context(), "a", known)
		s.ok(true, err)
		s.is(want, keys(rest), inbox(rest), *rest.Whole)
	}

	for _, forgotten := range []string{"nothing", "old"} {
		want := forgotten == "nothing"
		earlier := s.get("a")
		release := store.Move{From: earlier.Hold(), To: store.Status{State: store.Pending, Queue: store.AnyNode, Due: minute(0)}, Forget: []string{forgotten}}
		s.move(release)
		s.post("a", signal(forgotten, "", ""))
		runs, err := s.db.Claim(s.Context(), store.Claim{
			IDs: []string{"a"}, Queues: []store.Queue{store.AnyNode}, Until: minute(2), Lease: store.Lease{Claim: forgotten, ClaimedAt: minute(1)},
			Known: map[string]store.Known{"a": {Claims: 3, Version: earlier.Version}},
		})
		if s.ok(true, err); runs[0].Complete(earlier) != want {
			s.Errorf("with %s forgotten, the earlier copy fits: %v", forgotten, !want)
		} else if whole := s.get("a"); want {
			s.is(fmt.Sprint(keys(whole), inbox(whole)), keys(runs[0]), inbox(runs[0]))
		}
	}
}
