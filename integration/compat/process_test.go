//go:build unix

package compat

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

// A process is a program that runs until the test ends. If that fails, it shows the program's log.
type process struct {
	cmd     *exec.Cmd
	logFile string
	exited  chan struct{}
}

func launch(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{cmd: cmd, logFile: filepath.Join(t.TempDir(), "log"), exited: make(chan struct{})}
	log := must(os.Create(p.logFile))(t)
	defer log.Close()
	cmd.Stderr = log
	check(t, cmd.Start())
	go func() {
		defer close(p.exited)
		_ = cmd.Wait()
	}()
	t.Cleanup(func() {
		p.kill()
		if log := p.log(); t.Failed() && log != "" {
			t.Logf("%q wrote:\n%s", cmd.Args, log[max(0, len(log)-2000):])
		}
	})
	return p
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}

func (p *process) log() string {
	text, _ := os.ReadFile(p.logFile)
	return string(text)
}

// A namespace is the default one of a database, as the test sees it through the checkout's API.
type namespace struct {
	*runner.Runner
	t   *testing.T
	uri string
	db  *mongo.Database
}

func openNamespace(t *testing.T, uri string, db *mongo.Database) *namespace {
	t.Helper()
	return &namespace{Runner: must(runner.New(t.Context(), db))(t), t: t, uri: uri, db: db}
}

// A worker is a process of the program in the folder of that name.
type worker struct {
	*process
	t   *testing.T
	in  io.WriteCloser
	out *json.Decoder
}

func (n *namespace) worker(commit string, flags ...string) *worker {
	t := n.t
	t.Helper()
	cmd := exec.Command(program(t, "worker", commit), append(flags, "-uri", n.uri, "-database", n.db.Name())...)
	w := &worker{t: t, in: must(cmd.StdinPipe())(t), out: json.NewDecoder(must(cmd.StdoutPipe())(t))}
	w.process = launch(t, cmd)
	w.do("ping")
	return w
}

func (w *worker) do(command string) (facts []string) {
	w.t.Helper()
	var answer struct {
		Facts []string
		Error string
	}
	err := errors.Join(json.NewEncoder(w.in).Encode(strings.Fields(command)), w.out.Decode(&answer))
	if err != nil || answer.Error != "" {
		w.t.Fatalf("%s: %s (%v)", command, answer.Error, err)
	}
	return answer.Facts
}

func (w *worker) drain() {
	w.t.Helper()
	check(w.t, w.in.Close())
	mongotest.Receive(w.t, "a worker to drain", w.exited)
	equal(w.t, "the exit code of a worker", w.cmd.ProcessState.ExitCode(), 0)
}

// outcome sums a run up as its state, and its result or the code of its failure.
func outcome(run runner.RunDetails) string {
	var result string
	_ = json.Unmarshal(run.Output, &result) // Only a run that has succeeded has one.
	if run.Failure != nil {
		result = run.Failure.Code
	}
	return strings.TrimSpace(string(run.State) + " " + result)
}

// await returns a run once it exists and meets a condition.
func (n *namespace) await(id, what string, done func(runner.RunDetails) bool) (run runner.RunDetails) {
	n.t.Helper()
	met := false
	defer func() {
		if !met {
			text, _ := json.Marshal(run)
			n.t.Logf("it is %s", text)
		}
	}()
	mongotest.Eventually(n.t, "run "+id+" "+what, func() bool {
		var err error
		if run, err = n.DescribeRun(n.t.Context(), id); !errors.Is(err, runner.ErrNotFound) {
			check(n.t, err)
		}
		return err == nil && done(run)
	})
	met = true
	return run
}

func (n *namespace) awaitEnd(id string) runner.RunDetails {
	n.t.Helper()
	return n.await(id, "to end", func(run runner.RunDetails) bool { return !run.EndedAt.IsZero() })
}

// awaitStage waits for a stage such as "waiting charge nap?": the run's state and its steps, of
// which those with a question mark are unfinished.
func (n *namespace) awaitStage(id, want string) {
	n.t.Helper()
	n.await(id, "to be "+want, func(run runner.RunDetails) bool {
		stage := string(run.State)
		for _, step := range run.Steps {
			if stage += " " + step.Name; step.EndedAt.IsZero() {
				stage += "?"
			}
		}
		return stage == want
	})
}

func (n *namespace) awaitSchedule(name, what string, done func(runner.ScheduleInfo) bool) (s runner.ScheduleInfo) {
	n.t.Helper()
	mongotest.Eventually(n.t, "schedule "+name+" "+what, func() bool {
		var err error
		s, err = n.DescribeSchedule(n.t.Context(), name)
		return err == nil && done(s)
	})
	return s
}

func (n *namespace) runsOf(schedule string) []runner.RunInfo {
	n.t.Helper()
	return must(n.ListRuns(n.t.Context(), runner.RunFilter{Schedule: schedule, Limit: 1000}))(n.t).Runs
}

// awaitTicks waits until each second from a schedule's first tick through a time has a run that
// has succeeded, and returns their ids.
func (n *namespace) awaitTicks(schedule string, through time.Time) (ids []string) {
	n.t.Helper()
	first := through.Truncate(time.Second)
	for _, run := range n.runsOf(schedule) {
		if run.Tick.Before(first) {
			first = run.Tick
		}
	}
	for tick := first; !tick.After(through); tick = tick.Add(time.Second) {
		id := schedule + "@" + tick.UTC().Format(time.RFC3339)
		equal(n.t, "run "+id, n.awaitEnd(id).State, runner.StateSucceeded)
		ids = append(ids, id)
	}
	return ids
}

// An effect is one execution of a step, as a worker notes it.
type effect struct {
	Run, Step, Key, Node string
	Token                int64
	Began, Ended         time.Time
}

// effects returns them in the order in which they began.
func (n *namespace) effects(filter bson.M) (all []effect) {
	n.t.Helper()
	order := options.Find().SetSort(bson.D{{Key: "began", Value: 1}, {Key: "_id", Value: 1}})
	check(n.t, must(n.db.Collection("effects").Find(n.t.Context(), filter, order))(n.t).All(n.t.Context(), &all))
	return all
}

// family is a filter for the effects of a run and of its children and compensations.
func family(id string) bson.M { return bson.M{"run": bson.Regex{Pattern: "^" + id + "(/|$)"}} }
