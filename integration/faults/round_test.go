//go:build unix

package faults

import (
	"flag"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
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
	atOnce   = flag.Int("at-once", 1, "how many faults strike together")
	sharded  = flag.Bool("sharded", false, "use a cluster of two shards in place of the replica set")
	released = flag.Bool("released", false, "have one of the clients be the first release's, from the git history")
	rolling  = flag.Bool("rolling", false, "begin with clients of the first release, and replace them one by one")
	keep     = flag.Bool("keep", false, "keep the history and the logs of tests that pass too")
)

// The TTL is short, and about as long as a failover, so that leases end in every possible way.
const (
	roundTTL             = 3 * time.Second
	roundElectionTimeout = 2 * time.Second
)

// longestStall is less than the 60 s for which the server keeps an abandoned transaction.
const longestStall = 55 * time.Second

// A round runs every workload on its clients, and strikes them and the servers again and again.
type round struct {
	*record
	set     *set
	db      *mongo.Database
	clients []*process

	starting sync.Mutex // guards what startClient uses
	random   *rand.Rand
	lives    int
}

func TestRound(t *testing.T) {
	t.Parallel()
	plan := newPlanner(*seed, chosenFaults(t), *atOnce)
	r := newRound(t)
	figures, began := newFigures(), time.Now()
	defer func() { r.report(figures) }()
	for figures.faults() < *atLeast || time.Since(began) < *duration {
		strikes := plan.next(r.clients)
		recovery, last := r.suffer(strikes)
		figures.add(strikes, recovery, time.Since(began))
		t.Logf("%4.0f s: %s: work resumed after %.1f s, last with %q", time.Since(began).Seconds(), names(strikes), recovery.Seconds(), last)
	}
	r.finish()
	checking := time.Now()
	r.verify()
	t.Logf("checked %d events in %.1f s", r.mark(), time.Since(checking).Seconds())
}

func chosenFaults(t *testing.T) []fault {
	t.Helper()
	all := slices.Concat(commonFaults(), replicaSetFaults())
	if *sharded {
		all = slices.Concat(commonFaults(), clusterFaults())
	}
	if *rolling {
		all = append(all, rollingFaults()...)
	}
	if *only == "" {
		return all
	}
	var chosen []fault
	for id := range strings.SplitSeq(*only, ",") {
		i := slices.IndexFunc(all, func(f fault) bool { return f.id == id })
		if i < 0 {
			t.Fatalf("this round has no fault %q; docs/faults.md lists them", id)
		}
		chosen = append(chosen, all[i])
	}
	return chosen
}

const fewestClients = 3

// clientsFor leaves one client unharmed if every fault strikes another.
func clientsFor(atOnce int) int { return max(fewestClients, atOnce+1) }

func newRound(t *testing.T) *round {
	t.Helper()
	if *atOnce < 1 {
		t.Fatalf("-at-once is %d; give 1 or more", *atOnce)
	}
	if *sharded && *grouping {
		t.Fatal("a sharded cluster has no group commit; leave out -sharded or -group-commit")
	}
	_, err := clientProgram()
	if err == nil && (*released || *rolling) {
		_, err = releasedProgram()
	}
	must(t, err)
	r := &round{record: newRecord(t), random: rand.New(rand.NewPCG(*seed, 0))}
	if *sharded {
		r.set = newCluster(t)
	} else {
		r.set = newSet(t, roundElectionTimeout)
	}
	t.Cleanup(r.keepServerLogs)
	r.db = mongotest.Connect(t, r.set.uri("round")+"&w=majority&readConcernLevel=majority")
	r.createCounters()
	for i := range clientsFor(*atOnce) {
		r.clients = append(r.clients, r.startClient(skew*time.Duration(i%3-1), *rolling || *released && i == 1))
	}
	if *released || *rolling {
		r.abortUnkillable()
	}
	if *rolling {
		r.beginUpgrade()
	}
	r.awaitWork("the start", 0, time.Now(), r.clients)
	return r
}

func names(strikes []strike) string {
	var ids []string
	for _, s := range strikes {
		ids = append(ids, s.id)
	}
	return strings.Join(ids, " + ")
}

// suffer strikes faults within one second, heals them once work has resumed, and
// returns how long that took from the last of them, and which work came last.
func (r *round) suffer(strikes []strike) (time.Duration, string) {
	r.noteSchedules()
	what, mark, began := names(strikes), r.mark(), time.Now()
	froms, heals := make([]time.Time, len(strikes)), make([]func(), len(strikes))
	r.together(len(strikes), func(i int) {
		s := strikes[i]
		s.round = r
		time.Sleep(time.Duration(s.random.Int64N(int64(time.Second)))) // to strike at any point between two ticks
		e := history.Event{Kind: history.Fault, Name: s.id}
		if s.target == aClient || s.target == theRelease {
			e.Value = s.victim().name
		}
		r.add(e)
		froms[i], heals[i] = s.strike(s)
	})
	recovery, last := r.awaitWork(what, mark, slices.MaxFunc(froms, time.Time.Compare), nil)
	r.limitStall(what, began, last)

	mark, began = r.mark(), time.Now()
	r.together(len(strikes), func(i int) {
		r.add(history.Event{Kind: history.Heal, Name: strikes[i].id})
		heals[i]()
	})
	healed := time.Now()
	r.set.awaitWhole()
	_, lastOfAll := r.awaitWork("the end of "+what, mark, healed, r.clients)
	r.limitStall("the end of "+what, began, lastOfAll)
	return recovery, last
}

// together calls f for each index at once, and ends the test if one of the calls has tried to.
func (r *round) together(n int, f func(i int)) {
	var calls sync.WaitGroup
	var returned atomic.Int64
	for i := range n {
		calls.Go(func() {
			f(i)
			returned.Add(1)
		})
	}
	if calls.Wait(); returned.Load() < int64(n) {
		r.t.FailNow()
	}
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

// limitStall lets the round go on, since the rest of its history is still worth checking.
func (r *round) limitStall(after string, began time.Time, last string) {
	if stall := time.Since(began); stall > longestStall {
		r.t.Errorf("work resumed only %v after %s, last with %q", stall.Round(time.Second), after, last)
	}
}
