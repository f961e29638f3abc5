//go:build unix

package cli

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/child"
	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/runner"
)

func TestMain(m *testing.M) {
	child.Init()
	testscript.Main(mongotest.Wrap(m), map[string]func(){"scheduler": func() { os.Exit(Main(os.Args[1:])) }})
}

// A scene is what the commands below need of a script's test.
type scene struct {
	t  *testing.T
	db *mongo.Database
}

// scripted lets Setup reach a script's own *testing.T.
type scripted struct{ *testing.T }

func (s scripted) Run(name string, f func(testscript.T)) {
	s.T.Run(name, func(t *testing.T) { f(scripted{t}) })
}

func (scripted) Verbose() bool { return testing.Verbose() }

func TestScripts(t *testing.T) {
	testscript.RunT(scripted{t}, testscript.Params{
		Dir:                 "testdata/script",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			t := env.T().(scripted).T
			uri := mongotest.URI(t)
			env.Values[scene{}] = scene{t, mongotest.Connect(t, uri)}
			env.Setenv("MONGODB_URI", uri)
			env.Setenv("SCHEDULER_CONNECT_TIMEOUT", "1m")
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": exits, "until": until, "capture": capture, "stored": stored, "service": service, "deadlock": deadlock, "mails": mails,
			"largest": largest,
		},
	})
}

// exits CODE ARGS... runs the scheduler, which must exit with the code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	code := 0
	if exit, ok := errors.AsType[*exec.ExitError](ts.Exec("scheduler", args[1:]...)); ok {
		code = exit.ExitCode()
	}
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit code %d, want %s", code, args[0])
	}
}

// until PATTERN ARGS... runs the scheduler until its output matches.
func until(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	for deadline := time.Now().Add(mongotest.Patience); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		if ts.Exec("scheduler", args[1:]...) == nil && pattern.MatchString(ts.ReadFile("stdout")) {
			return
		}
	}
	ts.Fatalf("the output never matched")
}

// capture NAME FILE PATTERN sets a variable to the pattern's first group in the file.
func capture(ts *testscript.TestScript, _ bool, args []string) {
	match := regexp.MustCompile(args[2]).FindStringSubmatch(ts.ReadFile(args[1]))
	if match == nil {
		ts.Fatalf("no match")
	}
	ts.Setenv(args[0], match[1])
}

// largest FILE writes as much JSON as an input can have.
func largest(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(strconv.Quote(strings.Repeat("x", 256<<10-2))), 0o600))
}

// stored prints the name and the documents of every collection.
func stored(ts *testscript.TestScript, _ bool, _ []string) {
	s := ts.Value(scene{}).(scene)
	names, err := s.db.ListCollectionNames(s.t.Context(), bson.D{})
	ts.Check(err)
	text := "collections:\n"
	for _, name := range slices.Sorted(slices.Values(names)) {
		text += name + "\n"
		cursor, err := s.db.Collection(name).Find(s.t.Context(), bson.D{})
		ts.Check(err)
		for cursor.Next(s.t.Context()) {
			text += cursor.Current.String() + "\n"
		}
	}
	_, err = ts.Stdout().Write([]byte(text))
	ts.Check(err)
}

// service runs a Go program's jobs in the namespace "shop", with a run "order-1" that has failed.
func service(ts *testscript.TestScript, _ bool, _ []string) {
	s := ts.Value(scene{}).(scene)
	ctx, stop := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	ts.Defer(func() { stop(); running.Wait() })
	r, err := runner.New(ctx, s.db, runner.WithNamespace("shop"), runner.WithNode("api-1"))
	ts.Check(err)
	declined := false
	job, err := runner.Define(r, "charge", func(ctx context.Context, cents int) (int, error) {
		if _, err := runner.Step(ctx, "reserve", func(context.Context) (string, error) { return "held", nil }); err != nil {
			return 0, err
		}
		if !declined {
			declined = true
			return 0, runner.Permanent(runner.WithCode(errors.New("card \x1b[2Jdeclined"), "declined"))
		}
		return cents, nil
	})
	ts.Check(err)
	ts.Check(job.Schedule("renewals", "@yearly", 500))
	running.Go(func() { _ = r.Run(ctx) })
	run, err := job.Start(ctx, 42, runner.WithID("order-1"))
	ts.Check(err)
	if _, err := run.Result(ctx); runner.Code(err) != "declined" {
		ts.Fatalf("order-1: %v", err)
	}
}

// mails stores three labelled runs of a job that no node has.
func mails(ts *testscript.TestScript, _ bool, _ []string) {
	s := ts.Value(scene{}).(scene)
	r, err := runner.New(s.t.Context(), s.db)
	ts.Check(err)
	for id, tenant := range map[string]string{"a-1": "a,b", "a-2": "a,b", "b-1": "c"} {
		labels := runner.WithLabels(map[string]string{"tenant": tenant, "kind": "news"})
		_, err := runner.Remote[int, int](r, "mail").Start(s.t.Context(), 0, runner.WithID(id), labels)
		ts.Check(err)
	}
}

// deadlock makes two owners wait for each other's lock, in a collection with a retention of its own.
func deadlock(ts *testscript.TestScript, _ bool, _ []string) {
	s := ts.Value(scene{}).(scene)
	ctx := s.t.Context()
	locks, err := mongolock.New(ctx, s.db.Collection("locks"), mongolock.WithRetention(48*time.Hour))
	ts.Check(err)
	var waiting sync.WaitGroup
	ts.Defer(func() { _ = locks.Close(ctx); waiting.Wait() })
	left, err := locks.Acquire(ctx, "left", mongolock.WithOwner("worker-1"))
	ts.Check(err)
	right, err := locks.Acquire(ctx, "right", mongolock.WithOwner("worker-2"), mongolock.WithValue("\x1b[31m"))
	ts.Check(err)
	waiting.Go(func() { _, _ = locks.Acquire(left.Context(), "right", mongolock.WithOwner("worker-1")) })
	waiting.Go(func() { _, _ = locks.Acquire(right.Context(), "left", mongolock.WithOwner("worker-2")) })
}
