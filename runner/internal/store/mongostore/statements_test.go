package mongostore

import (
	"context"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner/internal/store"
)

// randomWrite makes a write to a run that claimed has stored. Some are refused.
func randomWrite(random *rand.Rand, id string, at time.Time) write {
	either := func() bool { return random.IntN(2) == 0 }
	hold, text := store.Hold{ID: id, Claim: "mine", Claims: 1, State: store.Running}, fmt.Sprint("$text", random.IntN(1000))
	switch random.IntN(12) {
	case 0:
		hold.Claim = "another's"
	case 1:
		hold.Claims++
	case 2:
		hold.State = store.Pending
	}
	if either() {
		return stepWrite(hold, store.StepWrite{Key: store.KeyOf(fmt.Sprint(either())), Step: store.Step{Kind: store.KindStep, Output: text, EndedAt: at}})
	}
	move := store.Move{From: hold, To: store.Status{State: store.Running, Output: text, Slot: either()}, Format: random.IntN(3)}
	if either() {
		move.To.Queue, move.To.Due = store.Held, at
	}
	if either() {
		move.Attempt = &store.Attempt{Outcome: text, EndedAt: at}
	}
	if random.IntN(4) == 0 {
		move.Version = new(int64(random.IntN(2)))
	}
	return moveWrite(move)
}

func TestWritesThatShareATableDoWhatEachWouldAlone(t *testing.T) {
	t.Parallel()
	var sent mongotest.Recorder
	together, alone := open(t, mongotest.DB(t, sent.Options())), open(t, mongotest.DB(t))
	alone.sharded = true // Each write then has its own statement.
	random, at := rand.New(rand.NewPCG(1, 1)), time.Now()
	var ids []string
	for i := range 150 {
		ids = append(ids, fmt.Sprint("$run.", i))
	}
	for _, m := range []*Store{together, alone} {
		claimed(t, m, "mine", ids...)
		_, err := m.runs.UpdateMany(t.Context(), bson.M{"_id": in(ids[:50])}, bson.M{"$set": bson.M{"history": make([]store.Attempt, store.MaxHistory)}})
		check(t, err)
		_, err = m.runs.UpdateMany(t.Context(), bson.M{}, bson.M{"$set": bson.M{"due": at}})
		check(t, err)
	}
	for round := range 4 {
		writes := mapped(ids, func(id string) write { return randomWrite(random, id, at) })
		parallel := store.StepWrite{Key: "parallel", Step: store.Step{Kind: store.KindStep, Seq: round, EndedAt: at}}
		for _, id := range ids[:5] {
			writes = append(writes, stepWrite(store.Hold{ID: id, Claim: "mine", Claims: 1, State: store.Running}, parallel))
		}
		var matched [2]int64
		var stored [2][]*store.Run
		for i, m := range []*Store{together, alone} {
			result, err := m.runs.BulkWrite(t.Context(), m.statements(writes))
			check(t, err)
			matched[i], stored[i] = result.MatchedCount, mapped(ids, func(id string) *store.Run {
				run, err := m.Get(t.Context(), id)
				check(t, err)
				return run
			})
		}
		if matched[0] != matched[1] || matched[0] == int64(len(writes)) {
			t.Errorf("of %d writes, %d matched together and %d alone", len(writes), matched[0], matched[1])
		}
		for i, run := range stored[0] {
			if !reflect.DeepEqual(run, stored[1][i]) {
				t.Fatalf("together:\n%+v\nalone:\n%+v", run, stored[1][i])
			}
		}
		updates := sent.Commands("update")
		statements, err := updates[len(updates)-1].Body.Lookup("updates").Array().Values()
		if check(t, err); len(statements) > len(writes)/3 {
			t.Errorf("%d writes took %d statements", len(writes), len(statements))
		}
	}
}

func TestLargeWritesThatComeAtOnceAreAllStored(t *testing.T) {
	t.Parallel()
	const runs, size = 70, 250 << 10 // more than fits in one statement
	m := open(t, mongotest.DB(t))
	var ids []string
	for i := range runs {
		ids = append(ids, fmt.Sprint(i))
	}
	claimed(t, m, "mine", ids...)
	for what, large := range map[string]func(store.Hold, string) write{
		"steps": func(h store.Hold, text string) write {
			return stepWrite(h, store.StepWrite{Key: "a", Step: store.Step{Kind: store.KindStep, Output: text, EndedAt: time.Now()}})
		},
		"outputs": func(h store.Hold, text string) write {
			return moveWrite(store.Move{From: h, To: store.Status{State: store.Running, Output: text}})
		},
		"heartbeats in the history": func(h store.Hold, text string) write {
			return moveWrite(store.Move{From: h, To: store.Status{State: store.Running}, Attempt: &store.Attempt{Progress: text}})
		},
	} {
		sure, err := m.writeTogether(t.Context(), mapped(ids, func(id string) write {
			return large(store.Hold{ID: id, Claim: "mine", Claims: 1, State: store.Running}, id+strings.Repeat("x", size))
		}))
		if err != nil || !sure[0] {
			t.Errorf("the %s were not all stored: %v", what, err)
		}
	}
}

// The server logs an update as a replacement if that is shorter, and an end would then go unheard.
func TestEndsThatShareATableAreHeardOf(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	m, ids := open(t, db), []string{"a", "b", "c"}
	claimed(t, m, "mine", ids...)
	live, ended := make(chan bool, 2), make(chan string, len(ids))
	ctx, cancel := context.WithCancel(t.Context())
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	watching.Go(func() {
		m.WatchEnds(ctx, store.Listener{Live: func(l bool) { live <- l }, Event: func(e store.Event) { ended <- e.ID }})
	})
	mongotest.Receive(t, "the stream", live)
	_, err := m.writeTogether(t.Context(), mapped(ids, func(id string) write {
		return moveWrite(store.Move{
			From:    store.Hold{ID: id, Claim: "mine", Claims: 1, State: store.Running},
			To:      store.Status{State: store.Succeeded, Output: strings.Repeat(id, 100_000), EndedAt: time.Now()},
			Attempt: &store.Attempt{Number: 1},
		})
	}))
	check(t, err)
	heard := mapped(ids, func(string) string { return mongotest.Receive(t, "an end", ended) })
	if slices.Sort(heard); !slices.Equal(heard, ids) {
		t.Errorf("heard of %v", heard)
	}
}

func TestAClosedStreamLeavesNoCursor(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	m := open(t, db)
	for source, watch := range map[string]func(context.Context, store.Listener){"the runs": m.WatchEnds, "the database": m.WatchWork} {
		cursors := func(filter bson.M) int {
			filter["ns"] = bson.M{"$regex": "^" + db.Name()}
			found, err := db.Client().Database("admin").Aggregate(t.Context(), bson.A{bson.M{"$currentOp": bson.M{"idleCursors": true}}, bson.M{"$match": filter}})
			check(t, err)
			return found.RemainingBatchLength()
		}
		ctx, cancel := context.WithCancel(t.Context())
		var watching sync.WaitGroup
		t.Cleanup(watching.Wait)
		watching.Go(func() { watch(ctx, store.Listener{Live: func(bool) {}, Event: func(store.Event) {}}) })
		mongotest.Eventually(t, "the stream on "+source+" to wait", func() bool { return cursors(bson.M{"op": "getmore"}) == 1 })
		cancel()
		mongotest.Eventually(t, "its cursor to go", func() bool { return cursors(bson.M{}) == 0 })
	}
}

func TestSchedulesThatShareATableAreSavedAsEachWouldBeAlone(t *testing.T) {
	t.Parallel()
	first, second := time.Unix(1000, 0).UTC(), time.Unix(2000, 0).UTC()
	names := []string{"$plain", "begun", "edited", "led by a later leader", "struck off"}
	save := func(sharded bool) (saved []string, stored []*store.Schedule) {
		m := open(t, mongotest.DB(t))
		m.sharded = sharded
		schedules := mapped(names, func(name string) *store.Schedule {
			return &store.Schedule{Name: name, Firing: store.Firing{Pending: []store.Tick{{At: first}}}}
		})
		_, err := m.SaveSchedules(t.Context(), schedules, 5, false)
		check(t, err)
		check(t, m.MarkBegun(t.Context(), []store.ScheduleTick{{Schedule: "begun", At: first}, {Schedule: "struck off", At: first}}))
		for name, set := range map[string]bson.M{"edited": {"rev": "another"}, "led by a later leader": {"leader": 7}} {
			_, err = m.schedules.UpdateByID(t.Context(), name, bson.M{"$set": set})
			check(t, err)
		}
		for i, s := range schedules {
			if s.Due, s.Firing.Fired = second, int64(i); s.Name == "struck off" {
				s.Firing.Pending = nil
			}
		}
		written, err := m.SaveSchedules(t.Context(), schedules, 6, false)
		check(t, err)
		stored, err = m.ListSchedules(t.Context(), "", "", len(names))
		check(t, err)
		for _, s := range stored {
			s.Rev, s.Edit = "", ""
		}
		return mapped(written, nameOf), stored
	}
	saved, together := save(false)
	_, alone := save(true)
	if want := []string{"$plain", "begun", "struck off"}; !slices.Equal(saved, want) {
		t.Errorf("saved %q, want %q", saved, want)
	}
	for i, s := range together {
		if !reflect.DeepEqual(s, alone[i]) {
			t.Errorf("together:\n%+v\nalone:\n%+v", s, alone[i])
		}
	}
}

func TestSchedulesWithManyPendingTicksAreAllSaved(t *testing.T) {
	t.Parallel()
	m := open(t, mongotest.DB(t))
	schedules := make([]*store.Schedule, 100)
	for i := range schedules {
		schedules[i] = &store.Schedule{Name: fmt.Sprint(i)}
	}
	_, err := m.SaveSchedules(t.Context(), schedules, 1, false)
	check(t, err)
	for _, s := range schedules { // more than fits in one statement
		s.Firing.Pending = slices.Repeat([]store.Tick{{At: time.Now(), Run: strings.Repeat("x", 150)}}, 1000)
	}
	saved, err := m.SaveSchedules(t.Context(), schedules, 1, false)
	if check(t, err); len(saved) != len(schedules) {
		t.Errorf("%d of %d were saved", len(saved), len(schedules))
	}
}
