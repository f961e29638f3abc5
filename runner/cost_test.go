package runner_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

func TestTheCostOfABacklogDoesNotGrowWithTheJobTypes(t *testing.T) {
	t.Parallel()
	const busyTypes, backlog = 3, 3000
	cost := func(types int) int64 {
		db := mongotest.DB(t)
		n := newNode(t, db)
		var done atomic.Int32
		for i := range types {
			job := task(n, fmt.Sprint("job ", i), func(context.Context) error { done.Add(1); return nil })
			if i < busyTypes {
				must(job.StartMany(t.Context(), make([]runner.Request[none], backlog/busyTypes)))(t)
			}
		}
		return examined(t, db, func() {
			defer n.start()()
			mongotest.Eventually(t, "the backlog to drain", func() bool { return done.Load() == backlog })
		})
	}
	atMost(t, "examined with 300 job types and with 3", cost(300), cost(3), 1.5)
}

func TestTheCostOfARunDoesNotGrowWithTheIdleNodes(t *testing.T) {
	t.Parallel()
	cost := func(nodes int) int64 {
		db := mongotest.DB(t)
		done := make(chan none, 1)
		for range nodes {
			n := newNode(t, db, runner.WithTTL(time.Hour)) // What it polls goes by the time, and not by the runs.
			task(n, "job", func(context.Context) error { done <- none{}; return nil })
			defer n.start()()
		}
		client := newNode(t, db)
		mongotest.Eventually(t, "the nodes", func() bool { return len(must(client.Nodes(t.Context()))(t)) == nodes })
		oneByOne := func(runs int) {
			for range runs {
				begin(t, runner.Remote[none, none](client.Runner, "job"))
				mongotest.Receive(t, "the run", done)
			}
		}
		oneByOne(10) // Meanwhile the nodes learn of each other.
		return examined(t, db, func() { oneByOne(40) })
	}
	atMost(t, "examined with 12 nodes and with 1", cost(12), cost(1), 2)
}

// It is not parallel, because a starved node spends its commands on renewals and polls.
func TestAClusterLimitIsReachedWithFewCommands(t *testing.T) {
	const limit, runs = 50, 1000
	uri := mongotest.URI(t)
	var sent mongotest.Recorder
	var inside, done atomic.Int32
	reached := make(chan none)
	reach := sync.OnceFunc(func() { close(reached) })
	for range 4 {
		n := newNode(t, mongotest.Connect(t, uri, sent.Options()))
		task(n, "job", func(ctx context.Context) error {
			defer done.Add(1)
			defer inside.Add(-1)
			if now := inside.Add(1); now > limit {
				t.Errorf("%d attempts at once", now)
			} else if now == limit {
				reach()
			}
			defer time.Sleep(200 * time.Millisecond)
			return gate(ctx, reached) // No run ends until the limit is reached.
		}, runner.WithClusterLimit(limit))
		n.start()
	}
	client := newNode(t, mongotest.Connect(t, uri))
	sent.Reset()
	must(runner.Remote[none, none](client.Runner, "job").StartMany(t.Context(), make([]runner.Request[none], runs)))(t)
	mongotest.Eventually(t, "the runs", func() bool { return done.Load() == runs })
	byKind := map[string]int{}
	for _, command := range sent.Commands() {
		collection, _ := command.Body.Index(0).Value().StringValueOK()
		byKind[command.Name+" "+collection]++
	}
	t.Log(byKind)
	atMost(t, "commands and runs", int64(sent.Count()), runs, 3)
}

func TestTheBytesOfAnEventDoNotGrowWithTheRunsEarlierSteps(t *testing.T) {
	t.Parallel()
	server := mongotest.Start(t) // Other tests would push this one's entries out of a shared oplog.
	value := strings.Repeat("x", 1000)
	takeSignals := func(n *node, events int) *runner.Job[none, none] {
		return task(n, "job", func(ctx context.Context) error {
			for i := range events {
				if _, err := approval.Wait(ctx, fmt.Sprint(i), 0); err != nil {
					return err
				}
			}
			return nil
		})
	}
	together(t, map[string]func(n *node, db *mongo.Database, events int) *runner.Run[none]{
		"signals one by one": func(n *node, db *mongo.Database, events int) *runner.Run[none] {
			run := begin(n.t, takeSignals(n, events))
			n.start()
			for range events {
				mongotest.Eventually(n.t, "the run to park", func() bool {
					parked := bson.M{"state": "waiting", "due": bson.M{"$gt": time.Now().Add(time.Hour)}}
					return must(runsOf(db).CountDocuments(n.t.Context(), parked))(n.t) == 1
				})
				check(n.t, approval.Send(n.t.Context(), n.Runner, run.ID(), value))
			}
			return run
		},
		"signals that came early": func(n *node, _ *mongo.Database, events int) *runner.Run[none] {
			run := begin(n.t, takeSignals(n, events))
			for range events {
				check(n.t, approval.Send(n.t.Context(), n.Runner, run.ID(), value))
			}
			n.start()
			return run
		},
		"children in turn": func(n *node, _ *mongo.Database, events int) *runner.Run[none] {
			child := define(n, "child", func(context.Context, none) (string, error) { return value, nil })
			run := begin(n.t, task(n, "job", func(ctx context.Context) error {
				for i := range events {
					if _, err := callChild(ctx, fmt.Sprint(i), child, none{}); err != nil {
						return err
					}
				}
				return nil
			}))
			n.start()
			return run
		},
	}, func(t *testing.T, _ string, play func(*node, *mongo.Database, int) *runner.Run[none]) {
		each := func(events int64) (read, logged int64) {
			var wire link
			uri := mongotest.URIOn(t, server)
			db := mongotest.Connect(t, uri)
			n := newNode(t, mongotest.Connect(t, uri, wire.options()))
			play(n, db, int(events))
			mongotest.Eventually(t, "the run to end", func() bool {
				return must(runsOf(db).CountDocuments(t.Context(), bson.M{"job": "job", "state": "succeeded"}))(t) == 1
			})
			return wire.read.Load() / events, oplogBytes(t, db) / events
		}
		fewRead, fewLogged := each(15)
		manyRead, manyLogged := each(150)
		atMost(t, "bytes read for each of 150 and of 15", manyRead, fewRead, 2)
		atMost(t, "bytes logged for each of 150 and of 15", manyLogged, fewLogged, 2)
	})
}

func TestLargeRunsAreReadOnceOverASlowLink(t *testing.T) {
	t.Parallel()
	// Together they take longer to read than a command may take with this TTL.
	const runs, steps, stepBytes, ttl = 36, 8, 250 << 10, 15 * time.Second
	uri := mongotest.URI(t)
	db, wire := mongotest.Connect(t, uri), &link{bytesPerSecond: 100e6 / 8}
	first, slow := newNode(t, db), newNode(t, mongotest.Connect(t, uri, wire.options()), runner.WithTTL(ttl))
	body := func(ctx context.Context) error {
		for i := range steps {
			if _, err := runner.Step(ctx, fmt.Sprint(i), func(context.Context) (string, error) { return strings.Repeat("x", stepBytes), nil }); err != nil {
				return err
			}
		}
		return awaitGoAhead(ctx)
	}
	task(slow, "job", body)
	begin(t, task(first, "job", body), runner.WithID("large"))
	stop := first.start()
	first.awaitState("large", runner.StateWaiting)
	stop()
	check(t, goAhead.Send(t.Context(), first.Runner, "large", ""))
	multiply(t, runsOf(db), "large", runs)

	slow.start()
	mongotest.Eventually(t, "all runs to succeed", func() bool {
		return must(runsOf(db).CountDocuments(t.Context(), bson.M{"state": "succeeded"}))(t) == runs
	})
	atMost(t, "bytes read and stored", wire.read.Load(), runs*steps*stepBytes, 1.2)
}
