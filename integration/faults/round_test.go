//go:build unix

package faults

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/integration/faults/history"
	"github.com/tenure/tenure/internal/mongotest"
)

var (
	seed     = flag.Uint64("seed", 1, "the seed of the order of faults, their victims and the workloads' choices")
	duration = flag.Duration("duration", 20*time.Second, "how long TestRound goes on striking")
	atLeast  = flag.Int("faults", 3, "how many faults TestRound strikes at least, however long that takes")
	only     = flag.String("only", "", "the faults that TestRound chooses from, with commas between; by default all")
	released = flag.Bool("released", false, "have one of the clients be the first release's, from the git history")
	keep     = flag.Bool("keep", false, "keep the history and the logs of tests that pass too")
)

// The TTL is short, and about as long as a failover, so that leases end in every possible way.
const (
	roundTTL             = 3 * time.Second
	roundElectionTimeout = 2 * time.Second
)

// A round runs every workload on three clients, and strikes one fault after another.
type round struct {
	*record
	set     *set
	db      *mongo.Database
	random  *rand.Rand
	clients []*process
	lives   int
}

func TestRound(t *testing.T) {
	t.Parallel()
	faults := chosenFaults(t)
	r := newRound(t)
	recoveries, began := map[string][]time.Duration{}, time.Now()
	var deck []fault
	for n := 0; n < *atLeast || time.Since(began) < *duration; n++ {
		if len(deck) == 0 {
			deck = slices.Clone(faults)
			r.random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		f := deck[0]
		deck = deck[1:]
		recovery, last := r.suffer(f)
		recoveries[f.id] = append(recoveries[f.id], recovery)
		t.Logf("%4.0f s: %s: work resumed after %.1f s, last with %q", time.Since(began).Seconds(), f.id, recovery.Seconds(), last)
	}
	elapsed := time.Since(began)
	r.finish()
	checking := time.Now()
	r.verify()
	t.Logf("checked %d events in %.1f s", r.mark(), time.Since(checking).Seconds())
	if testing.Verbose() {
		fmt.Print(report(r.all(), recoveries, elapsed, t.Failed()))
	}
}

func chosenFaults(t *testing.T) []fault {
	t.Helper()
	all := allFaults()
	if *only == "" {
		return all
	}
	var chosen []fault
	for id := range strings.SplitSeq(*only, ",") {
		i := slices.IndexFunc(all, func(f fault) bool { return f.id == id })
		if i < 0 {
			t.Fatalf("there is no fault %q; docs/faults.md lists them", id)
		}
		chosen = append(chosen, all[i])
	}
	return chosen
}

func newRound(t *testing.T) *round {
	t.Helper()
	_, err := clientProgram()
	if err == nil && *released {
		_, err = releasedProgram()
	}
	must(t, err)
	r := &round{record: newRecord(t), set: newSet(t, roundElectionTimeout), random: rand.New(rand.NewPCG(*seed, 0))}
	t.Cleanup(r.keepServerLogs)
	r.db = mongotest.Connect(t, r.set.uri("round")+"&w=majority&readConcernLevel=majority")
	r.createCounters()
	for _, d := range []time.Duration{-skew, 0, skew} {
		r.clients = append(r.clients, r.startClient(d, *released && d == 0))
	}
	r.awaitWork("the start", 0, time.Now(), r.clients)
	return r
}

func (r *round) anyClient() *process { return r.clients[r.random.IntN(len(r.clients))] }

// suffer strikes and heals a fault, and returns how long work took to resume, and which came last.
func (r *round) suffer(f fault) (time.Duration, string) {
	r.noteSchedules()
	time.Sleep(time.Duration(r.random.Int64N(int64(time.Second)))) // to strike at any point between two ticks
	mark := r.mark()
	r.add(history.Event{Kind: history.Fault, Name: f.id})
	from, heal := f.strike(r)
	recovery, last := r.awaitWork(f.id, mark, from, nil)

	mark = r.mark()
	r.add(history.Event{Kind: history.Heal, Name: f.id})
	heal()
	healed := time.Now()
	r.set.awaitWhole()
	r.awaitWork("the end of "+f.id, mark, healed, r.clients)
	return recovery, last
}

// awaitWork waits for the work that is due after from, and returns how long that took and what came last.
func (r *round) awaitWork(after string, mark int, from time.Time, clients []*process) (time.Duration, string) {
	due := workDue(from, clients)
	last, ok := r.scan(mark, due.doneWith)
	if !ok {
		r.t.Fatalf("work has not resumed %v after %s; still missing: %q", patience, after, slices.Sorted(maps.Keys(due.missing)))
	}
	return last.At.Sub(due.since), string(last.Kind) + " " + last.Name
}

// report makes the tables of docs/faults.md.
func report(events []history.Event, recoveries map[string][]time.Duration, elapsed time.Duration, failed bool) string {
	var b strings.Builder
	faults, total := 0, 0
	b.WriteString("\n| fault | count | median recovery | worst |\n| --- | ---: | ---: | ---: |\n")
	for _, f := range allFaults() {
		if times := slices.Sorted(slices.Values(recoveries[f.id])); len(times) > 0 {
			n := len(times)
			faults += n
			fmt.Fprintf(&b, "| %s | %d | %.1f s | %.1f s |\n", f.title, n, (times[(n-1)/2]+times[n/2]).Seconds()/2, times[n-1].Seconds())
		}
	}
	b.WriteString("\n| workload | operations |\n| --- | ---: |\n")
	operations := history.Operations(events)
	for _, workload := range slices.Sorted(maps.Keys(operations)) {
		total += operations[workload]
		fmt.Fprintf(&b, "| %s | %d |\n", workload, operations[workload])
	}
	lost, fenced := 0, 0
	for _, e := range events {
		if e.Kind == history.Release && !e.Valid {
			lost++
		} else if e.Kind == history.Refused {
			fenced++
		}
	}
	verdict := "no violation"
	if failed {
		verdict = "FAILED"
	}
	fmt.Fprintf(&b, "\nSeed %d, %v, %d faults, %d operations, %d leases lost while held, %d writes fenced: %s.\n\n",
		*seed, elapsed.Round(time.Second), faults, total, lost, fenced, verdict)
	return b.String()
}
