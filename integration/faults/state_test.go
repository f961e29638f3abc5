//go:build unix

package faults

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/integration/faults/history"
	"github.com/tenure/tenure/runner"
)

// What a round reads from the database, to set against what its clients saw.

const runsCollection = "tenure_default_runs"

func (r *round) createCounters() {
	for _, name := range []string{"update", "transaction"} {
		r.set.until("a counter to be created", func(ctx context.Context) error {
			_, err := r.db.Collection("counters").UpdateByID(ctx, name, bson.M{"$set": bson.M{"count": 0}}, options.UpdateOne().SetUpsert(true))
			return err
		})
	}
}

func findAll[T any](r *round, collection string, opts ...options.Lister[options.FindOptions]) (docs []T) {
	r.set.until("a read of "+collection, func(ctx context.Context) error {
		cursor, err := r.db.Collection(collection).Find(ctx, bson.M{}, opts...)
		if err != nil {
			return err
		}
		return cursor.All(ctx, &docs)
	})
	return docs
}

// noteSchedules reads the documents, since only they have the cursor and the counts of one instant.
func (r *round) noteSchedules() {
	type schedule struct {
		Name   string `bson:"_id"`
		Firing struct {
			Cursor                  time.Time
			Pending                 bson.A
			Fired, Skipped, Dropped int64
		}
	}
	schedules := findAll[schedule](r, "tenure_default_schedules")
	if len(schedules) == 0 {
		r.t.Fatal("no schedule is stored")
	}
	for _, s := range schedules {
		f := s.Firing
		if s.Name == "every-tick" && f.Skipped+f.Dropped > 0 {
			r.t.Errorf("the schedule with full catch-up has skipped %d ticks and dropped %d", f.Skipped, f.Dropped)
		}
		r.add(history.Event{
			Kind: history.Schedule, Name: s.Name, Time: f.Cursor,
			Ticks: history.Ticks{Fired: f.Fired, Waiting: int64(len(f.Pending)), Skipped: f.Skipped, Dropped: f.Dropped},
		})
	}
}

// finish stops the workloads, lets the runs end, and adds the final state to the history.
func (r *round) finish() {
	r.awaitBursts()
	jobs := r.openRunner()
	r.set.until("the schedules to pause", func(ctx context.Context) error {
		page, err := jobs.ListSchedules(ctx, runner.ScheduleFilter{})
		for _, s := range page.Schedules {
			err = errors.Join(err, jobs.Pause(ctx, s.Name, "the round is over"))
		}
		return err
	})
	r.drain(jobs)
	r.noteSchedules()
	type counter struct {
		Name          string `bson:"_id"`
		Count, Writes int64
		Writer        string
	}
	for _, c := range findAll[counter](r, "counters") {
		r.add(history.Event{Kind: history.Counter, Name: c.Name, Count: c.Count, Writes: c.Writes, Value: c.Writer})
	}
	for _, c := range r.clients {
		c.kill()
	}
}

func (r *round) openRunner() (jobs *runner.Runner) {
	r.set.until("the runs to be opened", func(ctx context.Context) (err error) {
		jobs, err = runner.New(ctx, r.db)
		return err
	})
	return jobs
}

// newClient returns a client of this checkout, and starts one if all are released ones.
func (r *round) newClient() *process {
	i := slices.IndexFunc(r.clients, func(c *process) bool { return !c.released })
	if i < 0 {
		i, r.clients = len(r.clients), append(r.clients, r.startClient(0, false))
	}
	return r.clients[i]
}

// awaitBursts shows that the work which no recovery waits for goes on after the last fault.
func (r *round) awaitBursts() {
	var hello struct{ SetName string }
	r.set.until("a greeting", func(ctx context.Context) error {
		return r.db.RunCommand(ctx, bson.D{{Key: "hello", Value: 1}}).Decode(&hello)
	})
	r.newClient()
	mark, from := 0, time.Now()
	for i, e := range slices.Backward(r.all()) {
		if e.Kind == history.Heal || i == 0 {
			mark, from = i, from.Add(e.At.Sub(history.Now()))
			break
		}
	}
	due := burstsDue(from, r.clients, hello.SetName != "")
	if _, ok := r.scan(mark, due.doneWith); !ok {
		r.t.Errorf("work has not resumed %v after the last fault; still missing: %q", patience, slices.Sorted(maps.Keys(due.missing)))
	}
	r.logBatches()
}

func (r *round) logBatches() {
	transactions, updates := map[string]int{}, map[string]int64{}
	for _, e := range r.all() {
		if e.Kind == history.Batch {
			transactions[e.Name]++
			updates[e.Name] += e.Count
		}
	}
	for _, collection := range slices.Sorted(maps.Keys(transactions)) {
		r.t.Logf("%d transactions carried batches of %d updates in all to %s", transactions[collection], updates[collection], collection)
	}
}

// drain has the clients begin nothing more, and adds the runs and the accounts to the history once all runs have ended.
func (r *round) drain(jobs *runner.Runner) {
	for _, c := range r.clients {
		c.tell("finish")
	}
	r.newClient().tell("close")
	deadline := time.Now().Add(patience + r.releasedDelay())
	for !r.noteRuns(jobs, deadline) {
		time.Sleep(200 * time.Millisecond)
	}
	type entry struct {
		Transfer, Account string
		Amount            int64
		Void              bool
	}
	for _, e := range findAll[entry](r, "ledger") {
		if !e.Void {
			r.add(history.Event{Kind: history.Entry, Workload: history.Sagas, ID: e.Transfer, Name: e.Account, Count: e.Amount})
		}
	}
}

// noteRuns adds every run to the history, if all have ended or the deadline has passed.
func (r *round) noteRuns(jobs *runner.Runner, deadline time.Time) bool {
	var open runner.RunPage
	r.set.until("a list of runs", func(ctx context.Context) (err error) {
		open, err = jobs.ListRuns(ctx, runner.RunFilter{States: []runner.State{runner.StatePending, runner.StateRunning, runner.StateWaiting}})
		return err
	})
	if len(open.Runs) > 0 && time.Now().Before(deadline) {
		return false
	}
	type run struct {
		ID                 string `bson:"_id"`
		Job, State, Output string
		EndedAt            time.Time `bson:"endedAt"`
		Failure            struct{ Code string }
		Origin             struct {
			Schedule string
			Tick     time.Time
		}
	}
	fields := bson.M{"job": 1, "state": 1, "output": 1, "endedAt": 1, "failure.code": 1, "origin": 1}
	var events []history.Event
	at := history.Now()
	for _, doc := range findAll[run](r, runsCollection, options.Find().SetProjection(fields)) {
		e := history.Event{At: at, Kind: history.Stored, ID: doc.ID, State: doc.State, Value: doc.Failure.Code, Name: doc.Origin.Schedule, Time: doc.Origin.Tick}
		if strings.HasPrefix(doc.Job, history.Sagas) {
			e.Workload = history.Sagas
		}
		if doc.State == string(runner.StateSucceeded) {
			must(r.t, json.Unmarshal([]byte(doc.Output), &e.Value))
		} else if doc.EndedAt.IsZero() && time.Now().Before(deadline) {
			return false // It has arrived since.
		}
		events = append(events, e)
	}
	for _, e := range events {
		r.add(e)
	}
	return true
}

func (r *round) keepServerLogs() {
	if !r.t.Failed() && !*keep {
		return
	}
	for _, m := range r.set.members {
		if log, err := os.ReadFile(m.LogFile()); err == nil {
			_ = os.WriteFile(filepath.Join(r.dir, filepath.Base(m.LogFile())), log, 0o600)
		}
	}
}
