//go:build unix

package faults

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/integration/faults/history"
)

// What the clients of a round do, and what shows that they still do it.

var (
	waiters  = flag.Int("waiters", 0, "how many more goroutines of each client wait for the exclusive lock; a fifth as many take other names")
	grouping = flag.Bool("group-commit", false, "have the clients use group commit")
	pace     = flag.Duration("pace", time.Second, "the time by which the workloads go: half of it about doubles their load")
)

// startClient starts one with the least safe settings, which the library must override.
func (r *round) startClient(skew time.Duration, released bool) *process {
	r.lives++
	s := spec{
		uri: r.set.uri("round") + "&w=1&readPreference=secondaryPreferred", ttl: roundTTL, skew: skew, seed: r.random.Uint64(),
		workloads: "exclusive,shared,semaphore,election,counter,runner", released: released,
	}
	if released {
		s.workloads += strings.Repeat(",exclusive", *waiters/20) // It has no flags for more.
	} else {
		s.workloads += ",crowd,batches,flow,sagas"
		share := *pace * time.Duration(clientsFor(*atOnce)) / fewestClients // More clients make no more load.
		s.flags = []string{fmt.Sprint("-waiters=", *waiters), fmt.Sprint("-group-commit=", *grouping), fmt.Sprint("-pace=", share)}
	}
	return r.start(fmt.Sprintf("c%d", r.lives), s)
}

// A dueWork is the operations that have yet to be begun after a moment, and completed.
type dueWork struct {
	from    time.Time
	since   history.Stamp
	missing map[string]bool
}

// workDue asks for an operation of every workload that all releases have: from any client, and from each of those given.
func workDue(from time.Time, clients []*process) dueWork {
	missing := map[string]bool{"tick leader-only": true, "tick every-tick": true}
	for _, what := range []string{
		"grant exclusive", "grant shared", "grant semaphore", "grant election", "wrote update", "wrote transaction", "result runs",
	} {
		missing[what] = true
		for _, c := range clients {
			missing[what+" on "+c.name] = true
		}
	}
	for _, c := range clients {
		missing["grant own:"+c.name] = true
	}
	if len(clients) > 0 { // Its ticks wait for each other, which is no part of a recovery's time.
		missing["tick slow"] = true
	}
	return dueWork{from, history.StampOf(from), missing}
}

// burstsDue asks for the work that comes in bursts, which no recovery waits for, and which released clients lack.
func burstsDue(from time.Time, clients []*process, transactions bool) dueWork {
	missing := map[string]bool{"result flow": true, "settled transfers": true}
	for _, c := range clients {
		if c.released {
			transactions = false // Nodes use none beside it.
			continue
		}
		missing["grant crowd on "+c.name], missing["result batches on "+c.name] = true, true
	}
	if transactions {
		missing["batch "+runsCollection] = true
	}
	return dueWork{from, history.StampOf(from), missing}
}

// doneWith takes in an event, and reports whether nothing is missing any more.
func (d dueWork) doneWith(e history.Event) bool {
	if e.Call > d.since || e.Kind == history.Tick && e.Time.After(d.from) {
		what := string(e.Kind) + " " + e.Name
		delete(d.missing, what)
		delete(d.missing, what+" on "+e.Client)
	}
	return len(d.missing) == 0
}

func TestWorkHasNotResumedWhileAClientOrAScheduleIsStalled(t *testing.T) {
	t.Parallel()
	from, clients := time.Now(), []*process{{name: "c1"}, {name: "c2"}}
	later := from.Add(time.Hour)
	var work []history.Event
	for _, name := range []string{"leader-only", "slow", "every-tick"} {
		work = append(work, history.Event{Kind: history.Tick, Name: name, Time: later})
	}
	for _, c := range clients {
		for kind, names := range map[history.Kind][]string{
			history.Grant:  {"exclusive", "shared", "semaphore", "election", "own:" + c.name},
			history.Wrote:  {"update", "transaction"},
			history.Result: {"runs"},
		} {
			for _, name := range names {
				work = append(work, history.Event{Kind: kind, Name: name, Client: c.name, Call: history.StampOf(later)})
			}
		}
	}
	if !slices.ContainsFunc(work, workDue(from, clients).doneWith) {
		t.Error("all the work is not enough")
	}
	for i, e := range work {
		stalled := slices.Clone(work)
		stalled[i].Call, stalled[i].Time = 0, from
		if slices.ContainsFunc(stalled, workDue(from, clients).doneWith) {
			t.Errorf("work counts as resumed without a new %s %s %s", e.Kind, e.Name, e.Client)
		}
	}
}

func TestBurstsAreDueFromNewClientsAndTransactionsOnlyWhereNodesUseThem(t *testing.T) {
	t.Parallel()
	current, old := &process{name: "c1"}, &process{name: "c2", spec: spec{released: true}}
	plain := []string{"grant crowd on c1", "result batches on c1", "result flow", "settled transfers"}
	for name, c := range map[string]struct {
		clients      []*process
		transactions bool
		want         []string
	}{
		"new clients":       {[]*process{current}, true, append([]string{"batch " + runsCollection}, plain...)},
		"a released client": {[]*process{current, old}, true, plain},
		"a sharded cluster": {[]*process{current}, false, plain},
	} {
		if got := slices.Sorted(maps.Keys(burstsDue(time.Now(), c.clients, c.transactions).missing)); !slices.Equal(got, c.want) {
			t.Errorf("with %s, %q is due, want %q", name, got, c.want)
		}
	}
}
