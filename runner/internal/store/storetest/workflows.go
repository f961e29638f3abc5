package storetest

import (
	"fmt"
	"maps"
	"slices"

	"github.com/tenure/tenure/runner/internal/store"
)

func memoKeys(run *store.Run) []string { return slices.Sorted(maps.Keys(run.Steps)) }

func (s runSuite) queries() {
	h := s.running("a")
	save := func(h store.Hold, seq int64) bool {
		return s.ok(s.db.SaveQuery(s.Context(), h, store.Query{Name: "$a.b", Value: fmt.Sprint(seq), Seq: seq}))
	}
	other := h
	other.Claims++
	s.is("true true false false", save(h, 2), save(h, 2), save(h, 1), save(other, 3))
	run, err := s.db.GetOutcome(s.Context(), "a")
	s.ok(true, err)
	s.is("2", run.Queries[store.KeyOf("$a.b")].Value)
}

func (s runSuite) rounds() {
	h := s.running("a")
	round := func(n int, add string, forget ...string) bool {
		return s.save(h, store.StepWrite{Key: "map", Step: store.Step{Round: n}, With: map[string]store.Step{add: {Name: add}}, Forget: forget})
	}
	s.is("true true true false", round(1, "x"), round(2, "y", "x"), round(2, "y", "x"), round(1, "x"))
	s.is("[map y]", memoKeys(s.get("a")))
}

func (s runSuite) generations() {
	keys := make([]string, store.KeptSignalKeys)
	for i := range keys {
		keys[i] = fmt.Sprint(i)
	}
	s.insert("a", func(run *store.Run) { run.SignalKeys, run.Failures, run.Logged = keys, 2, 3 })
	h := s.claim("first", store.AnyNode, 0, "a")[0].Hold()
	s.save(h, finished("old", 1))
	s.ok(s.db.SaveProgress(s.Context(), h, store.Progress{Seq: 1}))
	s.is("true true true", s.post("a", signal("x", "x", "1")), s.post("a", signal("y", "y", "2")), s.post("a", store.Message{Cancel: true}))

	queued := store.Status{State: store.Pending, Queue: store.AnyNode, Due: minute(0)}
	next := store.Continuation{Generation: 1, Input: "$next", FirstInput: "0", Steps: map[string]store.Step{"kept": {Ticket: "$t"}}}
	s.is("true", s.move(store.Move{From: h, To: queued, Next: &next}))
	s.is("false", s.save(h, finished("late", 1)))
	run := s.get("a")
	s.is("1 $next 0 [kept] <nil> 0 0", run.Generation, run.Input, run.FirstInput, memoKeys(run), run.Progress, run.Failures, run.Logged)
	s.is("true 2 1000 2", run.Cancel, len(run.Inbox), len(run.SignalKeys), run.SignalKeys[0])

	for ticket, want := range map[string]string{"$t": "[kept] 0", "y": "[] 1", "other": "[] 0"} {
		part, err := s.db.GetTicket(s.Context(), "a", ticket)
		s.ok(true, err)
		s.is(want, memoKeys(part), len(part.Inbox))
	}
	s.move(store.Move{From: run.Hold(), To: queued, Withdraw: []string{"x"}})
	s.move(store.Move{From: run.Hold(), To: queued, Next: &store.Continuation{Generation: 2, Input: "2"}})
	run = s.get("a")
	s.is("[] 1 y false", memoKeys(run), len(run.Inbox), run.Inbox[0].ID, slices.Contains(run.SignalKeys, "x"))

	withStart := func(job string) bool {
		m := signal("z", "", "3")
		m.Start = job
		return s.post("a", m)
	}
	s.is("false true", withStart("other"), withStart("job"))
	replace := func(h store.Hold) bool {
		return s.ok(s.db.Replace(s.Context(), h, store.NewRun("a", "job", "new", minute(5))))
	}
	s.is("false true false", replace(h), replace(run.Hold()), replace(run.Hold()))
	s.is("new 0", s.get("a").Input, len(s.get("a").Inbox))
}

func (s runSuite) locks() {
	const key = "$a.b"
	join := func(id string) bool { return s.ok(s.db.JoinLock(s.Context(), key, store.LockTicket{ID: id, Run: id})) }
	leave := func(id string) { s.ok(true, s.db.LeaveLock(s.Context(), key, id)) }
	queue := func(limit int) (runs []string) {
		tickets, err := s.db.LockQueue(s.Context(), key, limit)
		s.ok(true, err)
		for _, t := range tickets {
			runs = append(runs, t.Run)
		}
		return runs
	}
	leave("$x")
	s.is("[] true true true true", queue(9), join("$x"), join("y"), join("$x"), join("z"))
	leave("y")
	s.is("[$x z] [$x]", queue(9), queue(1))
	leave("$x")
	leave("z")
	s.is("[]", queue(9))

	s.save(s.running("a"), store.StepWrite{Key: "lock", Step: store.Step{Ticket: "t"}})
	grant := func(ticket string) bool {
		return s.post("a", store.Message{Grant: &store.Grant{Key: "lock", Result: store.Step{Ticket: ticket, EndedAt: minute(1)}}})
	}
	s.is("false true false", grant("other"), grant("t"), grant("t"))
	s.is("1", s.get("a").Steps[store.ResultKey("t")].Version)
}
