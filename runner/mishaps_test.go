package runner_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/mongod"
	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

func schedulesOf(db *mongo.Database) *mongo.Collection {
	return db.Collection("tenure_default_schedules")
}

func TestDocumentsThatCannotBeReadHoldUpNoOthers(t *testing.T) {
	t.Parallel()
	damage := map[string]func(t *testing.T, db *mongo.Database){
		"a declared schedule of a newer format": func(t *testing.T, db *mongo.Database) {
			must(schedulesOf(db).InsertOne(t.Context(), bson.M{"_id": "bad", "v": 3, "spec": bson.M{"stored": false}}))(t)
		},
		"a run of a newer format in a schedule's slot": func(t *testing.T, db *mongo.Database) {
			must(runsOf(db).InsertOne(t.Context(), bson.M{"_id": "bad@then", "group": "bad", "v": 3, "slot": true}))(t)
		},
		"runs of a newer format with the ids of ticks": func(t *testing.T, db *mongo.Database) {
			runs := make([]bson.M, 300)
			for i := range runs {
				runs[i] = bson.M{"_id": "bad@" + time.Now().Add(time.Duration(i)*time.Second).UTC().Format(time.RFC3339), "group": "bad", "v": 3}
			}
			must(runsOf(db).InsertMany(t.Context(), runs))(t)
		},
		"a run whose id is no string": func(t *testing.T, db *mongo.Database) {
			must(runsOf(db).InsertOne(t.Context(), bson.M{"_id": 7, "v": 1, "job": "job", "queue": "any", "due": time.Unix(1, 0)}))(t)
		},
	}
	for name, spoil := range damage {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := mongotest.DB(t)
			n := newNode(t, db)
			spoil(t, db)
			var ticks list[string]
			job := task(n, "job", func(ctx context.Context) error {
				if attempt, _ := runner.Current(ctx); attempt.Schedule == "good" {
					ticks.add(attempt.RunID)
				}
				return nil
			})
			check(t, job.Schedule("good", "@every 1s", none{}))
			check(t, job.Schedule("bad", "@every 1s", none{}))
			n.start()
			ticks.await(t, 3)
		})
	}
}

func TestADeclaredScheduleFiresOnceItsStoredNamesakeIsDeleted(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	client, n := newNode(t, db), newNode(t, db, runner.WithTTL(shortTTL))
	check(t, runner.Remote[none, none](client.Runner, "other").PutSchedule(t.Context(), "name", "@yearly", none{}))
	var ticks list[string]
	check(t, task(n, "job", noting(&ticks, "tick")).Schedule("name", "@every 1s", none{}))
	n.start()
	mongotest.Eventually(t, "the complaint", func() bool { return n.logged("has the name of a declared one") })
	check(t, client.DeleteSchedule(t.Context(), "name"))
	ticks.await(t, 1)
}

// A tick that stayed pending would run again after a pause that outlasts its run's retention.
func TestATickIsStruckOffThoughAPauseComesBetween(t *testing.T) {
	t.Parallel()
	uri := mongotest.URI(t)
	n, network := faulty(t, uri, runner.WithTTL(time.Minute))
	client := newNode(t, mongotest.Connect(t, uri))
	insert := network.HoldReply("insert tenure_default_runs")
	defer insert.Release()
	check(t, task(n, "job", func(context.Context) error { return nil }).Schedule("s", "@every 1s", none{}))
	n.start()
	mongotest.Receive(t, "the tick's run", insert.Answered())
	check(t, client.Pause(t.Context(), "s", ""))
	insert.Release()
	mongotest.Eventually(t, "the tick to be struck off", func() bool {
		s := must(client.DescribeSchedule(t.Context(), "s"))(t)
		return s.Paused && s.Fired == 1 && s.Waiting == 0
	})
}

func TestAStepUnderADeadlineThatHasPassedRunsOutOfTries(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t))
	var tries atomic.Int32
	job := task(n, "job", func(ctx context.Context) error {
		ctx, cancel := context.WithDeadline(ctx, time.Unix(1, 0))
		defer cancel()
		return do(ctx, "late", func(ctx context.Context) error { tries.Add(1); return ctx.Err() }, runner.WithStepRetry(quick(3)))
	})
	n.start()
	mentions(t, failsWith(t, begin(t, job), runner.CodeError), "deadline exceeded")
	equal(t, "tries", tries.Load(), 3)
}

func TestWorkDoneDuringAnOutageIsRecordedIfNoOtherNodeTookOver(t *testing.T) {
	t.Parallel()
	uri := mongotest.URI(t)
	n, network := faulty(t, uri, runner.WithStopTimeout(500*time.Millisecond))
	client := newNode(t, mongotest.Connect(t, uri))
	var charges atomic.Int32
	began, finish, lost := make(chan none), make(chan none), make(chan none)
	job := task(n, "job", func(ctx context.Context) error {
		return do(ctx, "charge", func(context.Context) error {
			if charges.Add(1) == 1 {
				context.AfterFunc(ctx, func() { close(lost) })
				close(began)
				<-finish
			}
			return nil
		})
	}, runner.WithRetry(quick(2)))
	n.lead()
	defer network.Heal()
	run := runner.Remote[none, none](client.Runner, "job").Get(begin(t, job).ID())
	mongotest.Receive(t, "the step", began)
	network.Cut()
	close(finish)
	mongotest.Receive(t, "the lease to end", lost)
	time.Sleep(2 * time.Second) // The outage outlasts the stop timeout, and the lease on the server.
	network.Heal()
	succeeds(t, run)
	equal(t, "charges", charges.Load(), 1)
	equal(t, "history", outcomes(client.describe(run.ID())), "succeeded")
}

func TestAnAttemptWhoseRunWasReplacedGivesUpItsSlot(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	n := newNode(t, db, runner.WithConcurrency(1), runner.WithTTL(shortTTL))
	began, finish := make(chan none), make(chan none)
	job := task(n, "job", func(ctx context.Context) error { close(began); return gate(ctx, finish) })
	other := task(n, "other", func(context.Context) error { return nil })
	n.start()
	begin(t, job, runner.WithID("id"))
	mongotest.Receive(t, "the attempt", began)
	// As if it had been deleted and started again, or restored from a backup.
	unclaimed := bson.M{"claim": "", "claims": 0, "state": "pending", "queue": "any", "due": time.Now().Add(time.Hour)}
	must(runsOf(db).UpdateByID(t.Context(), "id", bson.M{"$set": unclaimed}))(t)
	close(finish)
	succeeds(t, begin(t, other))
}

func TestALeaderLeadsForAsLongAsItDrains(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t))
	var ticks list[string]
	finish, drained := make(chan none), make(chan none)
	check(t, task(n, "job", func(ctx context.Context) error { ticks.add("tick"); return gate(ctx, finish) }).Schedule("s", "@every 1s", none{}))
	stop := n.start()
	ticks.await(t, 1)
	go func() { stop(); close(drained) }()
	mongotest.Eventually(t, "the notice of the drain", func() bool {
		nodes := must(n.Nodes(t.Context()))(t)
		return len(nodes) == 1 && nodes[0].Draining
	})
	equal(t, "leads while it drains", n.IsLeader(), true)
	close(finish)
	mongotest.Receive(t, "the drain", drained)
	equal(t, "leads afterwards", n.IsLeader(), false)
}

func TestAStructThatJSONWouldEmptyIsRefused(t *testing.T) {
	t.Parallel()
	type order struct{ cents int }
	n := newNode(t, mongotest.DB(t))
	_, err := runner.Remote[order, none](n.Runner, "job").Start(t.Context(), order{cents: 5})
	mentions(t, err, "no exported field")
	_, err = runner.Remote[*order, none](n.Runner, "job").Start(t.Context(), &order{cents: 5})
	mentions(t, err, "no exported field")
}

func TestConformanceACancelFromAfarDoesNotWaitForARenewal(t *testing.T) {
	t.Parallel()
	cancelsBetweenRenewals(t, mongotest.DB(t))
}

func TestWithoutEventsACancelDoesNotWaitForARenewal(t *testing.T) {
	t.Parallel()
	cancelsBetweenRenewals(t, mongotest.Connect(t, mongotest.URIOn(t, mongotest.Start(t, mongod.Standalone()))))
}

func cancelsBetweenRenewals(t *testing.T, db *mongo.Database) {
	t.Helper()
	client, n := newNode(t, db), newNode(t, db, runner.WithTTL(time.Hour))
	began := make(chan none)
	job := task(n, "job", func(ctx context.Context) error { close(began); <-ctx.Done(); return errors.New("stopped") })
	n.start()
	run := begin(t, job)
	mongotest.Receive(t, "the attempt", began)
	check(t, client.Cancel(t.Context(), run.ID()))
	mentions(t, failsWith(t, run, runner.CodeCancelled), "cancelled")
}

// A stream that began after the last applied write would miss one that is not committed yet.
func TestTheChangeStreamBeginsAtTheLastCommittedWrite(t *testing.T) {
	t.Parallel()
	var sent mongotest.Recorder
	newNode(t, mongotest.Connect(t, mongotest.URIOn(t, mongotest.Start(t)), sent.Options())).start()
	var stream bson.Raw
	mongotest.Eventually(t, "the runner's stream", func() bool {
		for _, command := range sent.Commands("aggregate") {
			if _, ofOneCollection := command.Body.Lookup("aggregate").StringValueOK(); !ofOneCollection {
				stream = command.Body
			}
		}
		return stream != nil
	})
	must(stream.LookupErr("pipeline", "0", "$changeStream", "startAtOperationTime"))(t)
}

func TestTimesBeyondTheCalendarAreRefused(t *testing.T) {
	t.Parallel()
	job := runner.Remote[none, none](newNode(t, mongotest.DB(t)).Runner, "job")
	millisTakenForSeconds := time.Unix(time.Now().UnixMilli(), 0)
	_, err := job.Start(t.Context(), none{}, runner.WithStartTime(millisTakenForSeconds))
	mentions(t, err, "9999")
	mentions(t, job.PutSchedule(t.Context(), "s", "@daily", none{}, runner.WithStart(millisTakenForSeconds)), "9999")
	mentions(t, job.PutSchedule(t.Context(), "s", "@daily", none{}, runner.WithEnd(millisTakenForSeconds)), "9999")
}
