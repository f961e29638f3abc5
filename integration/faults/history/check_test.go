package history

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// held is a lease that is asked for just before from, and released in good time at to.
func held(token int64, weight, limit int, from, to Stamp) []Event {
	id := fmt.Sprint(token, "@", from)
	return []Event{
		{Kind: Grant, Name: "lock", ID: id, Token: token, Weight: weight, Limit: limit, Call: from - 1, At: from, Until: to + 100},
		{Kind: Release, ID: id, At: to, Valid: true},
	}
}

func exclusive(token int64, from, to Stamp) []Event { return held(token, 1, 1, from, to) }

// abandoned is an exclusive lease with the id "old", followed by other events.
func abandoned(from, until Stamp, then ...Event) []Event {
	return append([]Event{{Kind: Grant, Name: "lock", ID: "old", Token: 1, Weight: 1, Limit: 1, Call: from - 1, At: from, Until: until}}, then...)
}

// added is an increment that reads at a time, and gets an answer unless that is "".
func added(id string, at Stamp, count int64, writer string, answer Kind) []Event {
	events := []Event{{Kind: Read, Name: "n", ID: id, Call: at - 1, At: at, Count: count, Value: writer}}
	if answer != "" {
		events = append(events, Event{Kind: answer, Name: "n", ID: id, At: at + 2})
	}
	return events
}

func ended(count, writes int64, writer string) []Event {
	return []Event{{Kind: Counter, Name: "n", At: 1 << 40, Count: count, Writes: writes, Value: writer}}
}

func counted(second int64, ticks Ticks) []Event {
	return []Event{{Kind: Schedule, Name: "s", At: Stamp(second), Time: time.Unix(second, 3e8), Ticks: ticks}}
}

func tickRun(id string, second int64) []Event {
	return []Event{{Kind: Stored, ID: id, Name: "s", Time: time.Unix(second, 0), State: "succeeded", Value: "v"}}
}

// began is an attempt under a rate of 2 in a window of 10.
func began(name string, at Stamp) []Event {
	return []Event{{Kind: Begin, Name: name, ID: fmt.Sprint(at), Weight: 1, Limit: 2, At: at, Until: at + 10}}
}

// locked is a run that is seen with a durable lock at each of the times.
func locked(id string, token int64, times ...Stamp) (events []Event) {
	for _, at := range times {
		events = append(events, Event{Kind: Locked, Name: "account", ID: id, Token: token, Call: at, At: at})
	}
	return events
}

func unfinished(key, id string, call, at Stamp) []Event {
	return []Event{{Kind: Unique, Name: key, ID: id, Call: call, At: at}}
}

// transfer is one that should have moved an amount, and has left entries.
func transfer(id string, moved int64, entries ...int64) []Event {
	events := []Event{{Kind: Settled, ID: id, Count: moved}}
	for _, n := range entries {
		events = append(events, Event{Kind: Entry, ID: id, Count: n})
	}
	return events
}

func saga(id, state, code string) []Event {
	return []Event{{Kind: Stored, Workload: Sagas, ID: id, State: state, Value: code}}
}

// signalled is a signal to the run "teller", and the waits that return it.
func signalled(id string, waits ...string) []Event {
	events := []Event{{Kind: Sent, Workload: Sagas, Name: "teller", ID: id}}
	for _, wait := range waits {
		events = append(events, Event{Kind: Took, ID: wait, Value: id})
	}
	return events
}

func broken(events []Event) []Rule {
	var rules []Rule
	for _, v := range Check(events) {
		rules = append(rules, v.Rule)
	}
	slices.Sort(rules)
	return slices.Compact(rules)
}

func TestEachRuleIsBrokenByItsHistoriesAlone(t *testing.T) {
	type parts = [][]Event
	teller := saga("teller", "succeeded", "")
	for name, c := range map[string]struct {
		history parts
		want    []Rule
	}{
		"turns":                       {parts{exclusive(1, 10, 20), exclusive(2, 21, 30)}, nil},
		"two holders":                 {parts{exclusive(1, 10, 20), exclusive(2, 19, 30)}, []Rule{WithinLimit, LockLinear}},
		"a token repeats":             {parts{exclusive(1, 10, 20), exclusive(1, 30, 40)}, []Rule{TokensRise, LockLinear}},
		"a token falls":               {parts{exclusive(2, 10, 20), exclusive(1, 30, 40)}, []Rule{TokensRise, LockLinear}},
		"a shared token falls":        {parts{held(2, 1, 0, 10, 50), held(1, 1, 0, 30, 40)}, []Rule{TokensRise}},
		"readers together":            {parts{held(1, 1, 0, 10, 50), held(2, 1, 0, 30, 40)}, nil},
		"a reader joins a writer":     {parts{exclusive(1, 10, 50), held(2, 1, 0, 30, 40)}, []Rule{WithinLimit}},
		"a writer joins a reader":     {parts{held(1, 1, 0, 10, 50), exclusive(2, 30, 40)}, []Rule{WithinLimit}},
		"all permits":                 {parts{held(1, 2, 3, 10, 50), held(2, 1, 3, 20, 30), held(3, 1, 3, 35, 40)}, nil},
		"a permit too many":           {parts{held(1, 2, 3, 10, 50), held(2, 1, 3, 20, 38), held(3, 1, 3, 35, 40)}, []Rule{WithinLimit}},
		"takeover after the deadline": {parts{abandoned(10, 20, Event{Kind: Release, ID: "old", At: 99}), exclusive(2, 21, 30)}, nil},
		"theft from a dead holder":    {parts{abandoned(10, 25), exclusive(2, 21, 30)}, []Rule{WithinLimit, LockLinear}},
		"theft after a renewal":       {parts{abandoned(10, 20, Event{Kind: Renew, ID: "old", At: 15, Until: 25}), exclusive(2, 21, 30)}, []Rule{WithinLimit, LockLinear}},
		"belief past the deadline":    {parts{abandoned(10, 20, Event{Kind: Release, ID: "old", At: 99, Valid: true}), exclusive(2, 21, 30)}, []Rule{WithinLimit, LockLinear}},

		"increments":                 {parts{added("a", 10, 0, "", Wrote), added("b", 20, 1, "a", Wrote), ended(2, 2, "b")}, nil},
		"unanswered and applied":     {parts{added("a", 10, 0, "", ""), added("b", 20, 1, "a", Wrote), ended(2, 2, "b")}, nil},
		"unanswered and not applied": {parts{added("a", 10, 0, "", ""), added("b", 20, 0, "", Wrote), ended(1, 1, "b")}, nil},
		"a lost update":              {parts{added("a", 10, 0, "", Wrote), added("b", 11, 0, "", Wrote), ended(1, 2, "b")}, []Rule{NoLostWrite, CounterLinear}},
		"a write rolled back":        {parts{added("a", 10, 0, "", Wrote), ended(0, 0, "")}, []Rule{NoLostWrite, CounterLinear}},
		"a refused write applied":    {parts{added("a", 10, 0, "", Refused), ended(1, 1, "a")}, []Rule{NoFencedWrite, CounterLinear}},
		"a read from the future":     {parts{added("a", 30, 0, "", Wrote), added("b", 20, 1, "a", Wrote), ended(2, 2, "b")}, []Rule{CounterLinear}},

		"ticks":               {parts{counted(10, Ticks{}), counted(14, Ticks{1, 1, 1, 1}), tickRun("a", 11)}, nil},
		"a tick vanishes":     {parts{counted(10, Ticks{}), counted(15, Ticks{1, 1, 1, 1}), tickRun("a", 11)}, []Rule{TicksAddUp}},
		"fired without a run": {parts{counted(10, Ticks{}), counted(12, Ticks{Fired: 2}), tickRun("a", 11)}, []Rule{TicksAddUp}},
		"dropped with a run":  {parts{counted(10, Ticks{}), counted(11, Ticks{Dropped: 1}), tickRun("a", 11)}, []Rule{TicksAddUp}},
		"two runs of a tick":  {parts{tickRun("a", 11), tickRun("b", 11)}, []Rule{OneRunATick}},

		"a run ends":     {parts{{{Kind: Start, ID: "a"}, {Kind: Step, ID: "a", Value: "v"}}, tickRun("a", 1)}, nil},
		"a run vanishes": {parts{{{Kind: Start, ID: "a"}}}, []Rule{RunsEnd}},
		"a run is stuck": {parts{{{Kind: Stored, ID: "a", State: "running"}}}, []Rule{RunsEnd}},
		"a step changes": {parts{{{Kind: Step, ID: "a", Value: "other"}}, tickRun("a", 1)}, []Rule{StepsAreDurable}},

		"a full rate":         {parts{began("r", 10), began("r", 11), began("r", 20), began("r", 21), began("other", 12)}, nil},
		"an attempt too many": {parts{began("r", 10), began("r", 11), began("r", 19)}, []Rule{WithinRate}},
		"a window that jumps": {parts{began("r", 18), began("r", 19), began("r", 21)}, []Rule{WithinRate}},

		"unique runs in turn":       {parts{unfinished("k", "a", 1, 2), unfinished("k", "a", 5, 6), unfinished("k", "b", 7, 8), unfinished("other", "c", 3, 4)}, nil},
		"a start answered late":     {parts{unfinished("k", "a", 1, 2), unfinished("k", "b", 4, 5), unfinished("k", "a", 3, 9)}, nil},
		"a run inside another":      {parts{unfinished("k", "a", 1, 2), unfinished("k", "b", 3, 4), unfinished("k", "a", 5, 6)}, []Rule{OneRunAKey}},
		"an overlap behind a third": {parts{unfinished("k", "a", 2, 3), unfinished("k", "b", 1, 4), unfinished("k", "c", 5, 6), unfinished("k", "a", 7, 8)}, []Rule{OneRunAKey}},

		"a durable lock in turn":  {parts{locked("a", 1, 10, 20), locked("b", 2, 21, 30), locked("a", 3, 31)}, nil},
		"two durable holders":     {parts{locked("a", 1, 10, 22), locked("b", 2, 21, 30)}, []Rule{OneHolder}},
		"a durable token falls":   {parts{locked("a", 2, 10, 20), locked("b", 1, 21, 30)}, []Rule{TokensRise}},
		"a durable token repeats": {parts{locked("a", 1, 10, 20), locked("b", 1, 21, 30)}, []Rule{TokensRise}},

		"transfers":               {parts{transfer("a", 5, -5, 2, 3), transfer("b", 0)}, nil},
		"a debit is not refunded": {parts{transfer("a", 0, -5)}, []Rule{TotalIsKept, AllOrNothing}},
		"a credit is missing":     {parts{transfer("a", 5, -5, 2)}, []Rule{TotalIsKept}},
		"two errors cancel out":   {parts{transfer("a", 5, -5, 4), transfer("b", 5, -5, 6)}, []Rule{TotalIsKept}},
		"a transfer made twice":   {parts{transfer("a", 5, -5, 5, -5, 5)}, []Rule{AllOrNothing}},
		"a success is undone":     {parts{transfer("a", 5)}, []Rule{AllOrNothing}},
		"a transfer from nowhere": {parts{transfer("a", 5, -5, 5)[1:]}, []Rule{AllOrNothing}},

		"signals, one replayed":   {parts{teller, signalled("a", "w1", "w1"), signalled("b", "w2")}, nil},
		"a signal unacknowledged": {parts{teller, signalled("a", "w1")[1:]}, nil},
		"a signal is lost":        {parts{teller, signalled("a")}, []Rule{NoLostSignal}},
		"a signal is taken twice": {parts{teller, signalled("a", "w1", "w2")}, []Rule{SignalOnce}},
		"a wait has two signals":  {parts{teller, signalled("a", "w1"), signalled("b", "w1")}, []Rule{OneBranch}},
		"a choice is replayed":    {parts{{{Kind: Chose, ID: "s", Value: "x"}, {Kind: Chose, ID: "s", Value: "x"}, {Kind: Chose, ID: "t", Value: "y"}}}, nil},
		"a choice changes":        {parts{{{Kind: Chose, ID: "s", Value: "x"}, {Kind: Chose, ID: "s", Value: "y"}}}, []Rule{OneBranch}},
		"an outcome changes":      {parts{{{Kind: Settled, ID: "a", Value: Declined}, {Kind: Settled, ID: "a", Value: "cancelled"}}}, []Rule{OneBranch}},

		"sagas end":            {parts{teller, saga("a", "failed", Declined), saga("b", "cancelled", "cancelled")}, nil},
		"a saga is stuck":      {parts{saga("a", "waiting", "")}, []Rule{SagasEnd}},
		"a compensation fails": {parts{saga("a", "failed", "compensation_failed")}, []Rule{SagasEnd}},
		"and after a cancel":   {parts{saga("a", "cancelled", "compensation_failed")}, []Rule{SagasEnd}},
		"a teller vanishes":    {parts{signalled("a", "w1")}, []Rule{SagasEnd}},
	} {
		if diff := cmp.Diff(slices.Sorted(slices.Values(c.want)), broken(slices.Concat(c.history...))); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestALongHistoryIsCheckedAcrossItsWindows(t *testing.T) {
	const n = 2500
	history := func(flawAt int) (events []Event) {
		writer := ""
		for i := range n {
			at, id, seen, token := Stamp(10+10*i), fmt.Sprint("w", i), writer, int64(i+1)
			if i == flawAt {
				seen, token = "a stranger", token-1
			}
			events = append(append(events, exclusive(token, at, at+5)...), added(id, at, int64(i), seen, Wrote)...)
			writer = id
		}
		return append(events, ended(n, n, writer)...)
	}
	if got := broken(history(-1)); got != nil {
		t.Errorf("a sound history breaks %q", got)
	}
	for _, at := range []int{998, 999, 1000, 1001, 2000, n - 1} {
		if got := broken(history(at)); !slices.Contains(got, LockLinear) || !slices.Contains(got, CounterLinear) {
			t.Errorf("a flaw in operation %d breaks only %q", at, got)
		}
	}
}
