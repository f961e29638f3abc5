package runner_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/mongod"
	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

var namespaceCollections = []string{"runs", "schedules", "meta", "nodes", "locks"}

// connectWith connects as a user who may do only the actions, and only on the namespace's collections.
func connectWith(t *testing.T, uri string, actions string, opts ...*options.ClientOptions) *mongo.Database {
	t.Helper()
	db := mongotest.Connect(t, uri)
	var privileges bson.A
	for _, name := range namespaceCollections {
		privileges = append(privileges, bson.M{"resource": bson.M{"db": db.Name(), "collection": "tenure_default_" + name}, "actions": strings.Fields(actions)})
	}
	check(t, db.RunCommand(t.Context(), bson.D{{Key: "createRole", Value: "app"}, {Key: "roles", Value: bson.A{}}, {Key: "privileges", Value: privileges}}).Err())
	check(t, db.RunCommand(t.Context(), bson.D{{Key: "createUser", Value: "app"}, {Key: "pwd", Value: "secret"}, {Key: "roles", Value: bson.A{"app"}}}).Err())
	login := options.Client().SetAuth(options.Credential{AuthSource: db.Name(), Username: "app", Password: "secret"})
	return mongotest.Connect(t, uri, append(opts, login)...)
}

// worksFromAfar has a client take a run and a stored schedule through a node, which it starts.
func worksFromAfar(t *testing.T, n, client *node, started func()) {
	t.Helper()
	task(n, "job", awaitGoAhead)
	var ticks list[string]
	task(n, "tick", noting(&ticks, "tick"))
	n.lead()
	started()
	run := begin(t, runner.Remote[none, none](client.Runner, "job"))
	client.awaitState(run.ID(), runner.StateWaiting)
	check(t, goAhead.Send(t.Context(), client.Runner, run.ID(), ""))
	succeeds(t, run)
	check(t, runner.Remote[none, none](client.Runner, "tick").PutSchedule(t.Context(), "s", everySecond, none{}))
	ticks.await(t, 2)
}

func TestTheLeastPrivileges(t *testing.T) {
	t.Parallel()
	server := mongotest.Start(t, mongod.WithAuth())
	const documented = "find insert update remove listIndexes createIndex"
	together(t, map[string]bool{"with changeStream a node gets events": true, "without it the node says once that it polls": false}, func(t *testing.T, _ string, streams bool) {
		uri, actions := mongotest.URIOn(t, server), documented
		if streams {
			actions += " changeStream"
		}
		var sent mongotest.Recorder
		// With this TTL a node that has events looks by itself once in 20 minutes.
		n := newNode(t, connectWith(t, uri, actions, sent.Options()), runner.WithTTL(time.Hour))
		worksFromAfar(t, n, newNode(t, mongotest.Connect(t, uri)), func() {
			mongotest.Eventually(t, "a second without polling", func() bool {
				sent.Reset()
				time.Sleep(time.Second)
				return !streams || sent.Count("find") == 0
			})
		})
		told := slices.DeleteFunc(n.log.all(), func(line string) bool {
			return !strings.Contains(line, "poll") || !strings.Contains(line, "changeStream")
		})
		if want := map[bool]int{false: 1}[streams]; len(told) != want {
			t.Errorf("got %d lines that name polling and the privilege, want %d: %q", len(told), want, told)
		}
	})
}

func TestARateLimitNamesThePrivilegeThatItLacksAndHoldsUpNoOtherJob(t *testing.T) {
	t.Parallel()
	uri := mongotest.URIOn(t, mongotest.Start(t, mongod.WithAuth()))
	n := newNode(t, connectWith(t, uri, "find insert update remove listIndexes createIndex changeStream"))
	rated := must(define(n, "rated", nothing, runner.WithRateLimit(5, time.Second)).Start(t.Context(), 0, runner.WithPriority(1)))(t)
	keyed := must(define(n, "keyed", nothing, runner.WithKeyLimit(1)).Start(t.Context(), 0, runner.WithKey("k")))(t)
	n.start()
	succeeds(t, keyed)
	equal(t, "the log names the collection", n.logged("createIndex on tenure_default_rates"), true)
	mongotest.Eventually(t, "the node's notice", func() bool { return len(must(n.ListJobs(t.Context()))(t)) > 0 })
	_, err := n.DescribeRun(t.Context(), rated.ID())
	mentions(t, err, "createIndex on tenure_default_rates")
}

func TestASmallConnectionPoolIsEnough(t *testing.T) {
	t.Parallel()
	together(t, map[string]uint64{"one": 1, "two": 2}, func(t *testing.T, _ string, size uint64) {
		n := newNode(t, mongotest.DB(t, options.Client().SetMaxPoolSize(size)), runner.WithTTL(shortTTL))
		limited := task(n, "limited", func(context.Context) error { return nil }, runner.WithClusterLimit(1))
		sleepy := task(n, "sleepy", func(ctx context.Context) error { return runner.Sleep(ctx, "nap", 1500*time.Millisecond) })
		worksFromAfar(t, n, n, func() {
			for _, run := range []*runner.Run[none]{begin(t, limited), begin(t, limited), begin(t, sleepy)} {
				succeeds(t, run)
				equal(t, "attempts", n.describe(run.ID()).Attempt, 1)
			}
		})
		equal(t, "errors in the log", n.logged("level=ERROR"), false)
	})
}

func TestEquivalentIndexesUnderOtherNamesServe(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	newNode(t, db).lead()()
	var renamed []string
	for _, name := range namespaceCollections {
		coll := db.Collection("tenure_default_" + name)
		var indexes []bson.D
		check(t, must(coll.Indexes().List(t.Context()))(t).All(t.Context(), &indexes))
		for i, index := range indexes {
			at := slices.IndexFunc(index, func(e bson.E) bool { return e.Key == "name" })
			if old := index[at].Value.(string); old != "_id_" {
				check(t, coll.Indexes().DropOne(t.Context(), old))
				index[at].Value, renamed = fmt.Sprint("by the DBA ", i), append(renamed, old)
				check(t, db.RunCommand(t.Context(), bson.D{{Key: "createIndexes", Value: coll.Name()}, {Key: "indexes", Value: bson.A{index}}}).Err())
			}
		}
	}
	equal(t, "the claims' index was renamed", slices.Contains(renamed, "due"), true)

	n := newNode(t, db)
	worksFromAfar(t, n, newNode(t, db), func() {})
	for _, state := range []runner.State{runner.StatePending, runner.StateRunning, runner.StateWaiting, runner.StateFailed, runner.StateCancelled} {
		must(n.ListRuns(t.Context(), runner.RunFilter{States: []runner.State{state}}))(t)
	}
	equal(t, "errors in the log", n.logged("level=ERROR"), false)
}
