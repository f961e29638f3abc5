package mongostore

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/mongod"
	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner/internal/store"
)

// A scan lets writes in whenever it yields. This server yields after every entry, for a while.
func yieldingServer(t *testing.T) *mongod.Server {
	t.Helper()
	server := mongotest.Start(t, mongod.Standalone(), mongod.WithArgs("--setParameter=internalQueryExecYieldIterations=1", "--setParameter=internalQueryExecYieldPeriodMS=0"))
	_, err := server.Members()[0].Command(t.Context(), bson.D{
		{Key: "configureFailPoint", Value: "setYieldAllLocksWait"}, {Key: "mode", Value: "alwaysOn"}, {Key: "data", Value: bson.M{"waitForMillis": 1}},
	})
	check(t, err)
	return server
}

// placeIn gives a run the fields by which the indexes know its state.
func placeIn(state string, due time.Time) bson.M {
	switch state {
	case store.Running:
		return bson.M{"$set": bson.M{"state": state, "queue": store.Held, "due": due}, "$unset": bson.M{"endedAt": ""}}
	case store.Pending, store.Waiting:
		return bson.M{"$set": bson.M{"state": state, "queue": store.AnyNode, "due": due}, "$unset": bson.M{"endedAt": ""}}
	}
	return bson.M{"$set": bson.M{"state": state, "endedAt": due}, "$unset": bson.M{"queue": "", "due": ""}}
}

func TestARunThatGoesToSleepDuringACountIsCountedOnce(t *testing.T) {
	t.Parallel()
	var m *Store
	// It is claimed and parks after the first query.
	park := sync.OnceFunc(func() {
		if _, err := m.runs.UpdateByID(t.Context(), "a", placeIn(store.Waiting, time.Now())); err != nil {
			t.Error(err)
		}
	})
	m = open(t, mongotest.DB(t, options.Client().SetMonitor(&event.CommandMonitor{Succeeded: func(_ context.Context, e *event.CommandSucceededEvent) {
		if e.CommandName == "aggregate" {
			park()
		}
	}})))
	_, err := m.runs.InsertOne(t.Context(), store.NewRun("a", "job", "", time.Now()))
	check(t, err)
	counts, err := m.CountRuns(t.Context(), store.RunQuery{States: []string{store.Pending, store.Waiting}})
	if got := fmt.Sprint(counts); got != "[{job pending 1}]" || err != nil {
		t.Errorf("the counts are %s (%v), want one pending run", got, err)
	}
}

// A run that is left out would escape CancelMany, or let its schedule's next run overlap it.
func TestARunThatMovesDuringAQueryIsFoundOnce(t *testing.T) {
	t.Parallel()
	const runs = 16
	server, now := yieldingServer(t), time.Now()
	unfinished := []string{store.Pending, store.Running, store.Waiting}
	for _, c := range []struct {
		name, from, to string
		dueMoves       time.Duration
		states         []string
	}{
		{"parked", store.Running, store.Waiting, time.Hour, unfinished},
		{"claimed", store.Pending, store.Running, time.Minute, []string{store.Pending, store.Running}},
		{"signalled", store.Waiting, store.Waiting, -time.Hour, []string{store.Pending, store.Waiting}},
		{"renewed", store.Running, store.Running, time.Minute, []string{store.Running}},
		{"failed", store.Running, store.Failed, 0, []string{store.Running, store.Failed}},
		{"cancelled", store.Waiting, store.Cancelled, 0, []string{store.Pending, store.Waiting, store.Cancelled}},
		{"retried", store.Failed, store.Pending, 0, []string{store.Pending, store.Failed}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			m, random := open(t, mongotest.Connect(t, mongotest.URIOn(t, server))), rand.New(rand.NewPCG(1, 1))
			var ids []string
			for i := range runs {
				run := store.NewRun(fmt.Sprint("s@", 10+i), "job", "", now)
				run.Origin, run.Labels, ids = &store.Origin{Schedule: "s"}, []string{"a=b"}, append(ids, run.ID)
				_, err := m.runs.InsertOne(t.Context(), run)
				check(t, err)
			}
			// whileMoving moves every run once, in a random order, while it asks.
			whileMoving := func(ask func()) {
				_, err := m.runs.UpdateMany(t.Context(), bson.M{"_id": in(ids)}, placeIn(c.from, now))
				check(t, err)
				var moving sync.WaitGroup
				defer moving.Wait()
				moving.Go(func() {
					for _, i := range random.Perm(runs) {
						if _, err := m.runs.UpdateByID(t.Context(), ids[i], placeIn(c.to, now.Add(c.dueMoves))); err != nil {
							t.Error(err)
						}
					}
				})
				ask()
			}
			finds := func(what string, find func() ([]*store.Run, error)) {
				whileMoving(func() {
					found, err := find()
					var got []string
					for _, run := range found {
						got = append(got, run.ID)
					}
					if slices.Sort(got); err != nil || !slices.Equal(got, ids) {
						t.Errorf("%s found %d of %d runs: %q, %v", what, len(got), runs, got, err)
					}
				})
			}
			for name, q := range map[string]store.RunQuery{"alone": {}, "with a job": {Job: "job"}, "with a label": {Labels: []string{"a=b"}}} {
				q.States, q.Limit = c.states, 100
				finds("ListRuns by state "+name, func() ([]*store.Run, error) { return m.ListRuns(t.Context(), q) })
				finds("ScanRuns by state "+name, func() ([]*store.Run, error) {
					found, _, err := m.ScanRuns(t.Context(), q, 100)
					return found, err
				})
				whileMoving(func() {
					counts, err := m.CountRuns(t.Context(), q)
					var sum int
					for _, count := range counts {
						sum += count.Runs
					}
					if err != nil || sum != runs {
						t.Errorf("CountRuns by state %s gave %v for %d runs: %v", name, counts, runs, err)
					}
				})
			}
			if slices.Contains(unfinished, c.from) && slices.Contains(unfinished, c.to) {
				// With many ended runs of the schedule, the server prefers an index of unfinished ones.
				var ended []*store.Run
				for i := range 200 {
					run := store.NewRun(fmt.Sprint("s@0", i), "job", "", now.Add(-time.Hour))
					run.Origin, run.Status = &store.Origin{Schedule: "s"}, store.Status{State: store.Succeeded, EndedAt: now}
					ended = append(ended, run)
				}
				_, err := m.runs.InsertMany(t.Context(), ended)
				check(t, err)
				for range 3 {
					finds("UnfinishedRuns", func() ([]*store.Run, error) { return m.UnfinishedRuns(t.Context(), []string{"s"}) })
				}
			}
		})
	}
}
