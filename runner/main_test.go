package runner_test

import (
	"context"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

func TestMain(m *testing.M) {
	if uri := os.Getenv(workerURIEnv); uri != "" {
		runBillingWorker(uri)
	}
	if uri := os.Getenv(workflowWorkerEnv); uri != "" {
		runWorkflowWorker(uri)
	}
	mongotest.Main(m)
}

type none = struct{}

// quick retries at once.
func quick(attempts int) runner.RetryPolicy {
	return runner.RetryPolicy{MaxAttempts: attempts, FirstDelay: time.Millisecond}
}

// A node is a runner whose log a test can search.
type node struct {
	*runner.Runner
	t   *testing.T
	log *list[string]
}

func newNode(t *testing.T, db *mongo.Database, opts ...runner.Option) *node {
	t.Helper()
	n := &node{t: t, log: &list[string]{}}
	logger := slog.New(slog.NewTextHandler(n, &slog.HandlerOptions{Level: slog.LevelDebug}))
	n.Runner = must(runner.New(t.Context(), db, append([]runner.Option{runner.WithLogger(logger)}, opts...)...))(t)
	t.Cleanup(func() {
		if lines := n.log.all(); t.Failed() {
			t.Logf("%s:\n%s", n.Node(), strings.Join(lines[max(len(lines)-60, 0):], ""))
		}
	})
	return n
}

func (n *node) Write(line []byte) (int, error) {
	n.log.add(string(line))
	return len(line), nil
}

func (n *node) logged(text string) bool {
	return slices.ContainsFunc(n.log.all(), func(line string) bool { return strings.Contains(line, text) })
}

// start runs the node until the test ends, or until stop, which drains it and waits.
func (n *node) start() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := n.Run(ctx); err != nil {
			n.t.Errorf("Run: %v", err)
		}
	})
	stop = func() { cancel(); running.Wait() }
	n.t.Cleanup(func() { cancel(); n.Interrupt(); running.Wait() })
	return stop
}

// lead starts the node and waits until it leads.
func (n *node) lead() (stop func()) {
	n.t.Helper()
	stop = n.start()
	mongotest.Eventually(n.t, "leadership", n.IsLeader)
	return stop
}

func (n *node) describe(id string) runner.RunDetails {
	n.t.Helper()
	return must(n.DescribeRun(n.t.Context(), id))(n.t)
}

func (n *node) awaitState(id string, state runner.State) runner.RunDetails {
	n.t.Helper()
	var run runner.RunDetails
	mongotest.Eventually(n.t, "run "+id+" to be "+string(state), func() bool {
		run, _ = n.DescribeRun(n.t.Context(), id)
		return run.State == state
	})
	return run
}

func define[In, Out any](n *node, name string, fn func(context.Context, In) (Out, error), opts ...runner.JobOption) *runner.Job[In, Out] {
	n.t.Helper()
	return must(runner.Define(n.Runner, name, fn, opts...))(n.t)
}

// task defines a job without input or result.
func task(n *node, name string, fn func(context.Context) error, opts ...runner.JobOption) *runner.Job[none, none] {
	n.t.Helper()
	return define(n, name, func(ctx context.Context, _ none) (none, error) { return none{}, fn(ctx) }, opts...)
}

// do is a step without a result.
func do(ctx context.Context, name string, fn func(context.Context) error, opts ...runner.StepOption) error {
	_, err := runner.Step(ctx, name, func(ctx context.Context) (none, error) { return none{}, fn(ctx) }, opts...)
	return err
}

func begin[Out any](t *testing.T, job *runner.Job[none, Out], opts ...runner.StartOption) *runner.Run[Out] {
	t.Helper()
	return must(job.Start(t.Context(), none{}, opts...))(t)
}

func result[Out any](t *testing.T, run *runner.Run[Out]) (Out, error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), mongotest.Patience)
	defer cancel()
	out, err := run.Result(ctx)
	if ctx.Err() != nil {
		t.Fatalf("timed out: %v", err)
	}
	return out, err
}

func succeeds[Out any](t *testing.T, run *runner.Run[Out]) Out {
	t.Helper()
	return must(result(t, run))(t)
}

func failsWith[Out any](t *testing.T, run *runner.Run[Out], code string) error {
	t.Helper()
	_, err := result(t, run)
	if got := runner.Code(err); got != code {
		t.Fatalf("the run ended with code %q (%v), want %q", got, err, code)
	}
	return err
}

func must[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return v
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func mentions(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one that mentions %q", err, text)
	}
}

// outcomes gives a run's history as "parked failed:lost succeeded".
func outcomes(run runner.RunDetails) string {
	var words []string
	for _, attempt := range run.History {
		word := string(attempt.Outcome)
		if attempt.Outcome == runner.OutcomeFailed {
			word += ":" + attempt.Failure.Code
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

// A list collects what jobs do.
type list[T any] struct {
	mu    sync.Mutex
	items []T
}

func (l *list[T]) add(item T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items = append(l.items, item)
}

func (l *list[T]) all() []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.items)
}

func (l *list[T]) await(t *testing.T, n int) []T {
	t.Helper()
	mongotest.Eventually(t, "the jobs to get far enough", func() bool { return len(l.all()) >= n })
	return l.all()
}

// noting is a step's or a job's body that notes a word.
func noting(l *list[string], word string) func(context.Context) error {
	return func(context.Context) error { l.add(word); return nil }
}

func words(l *list[string]) string { return strings.Join(l.all(), " ") }

// gate blocks until open is closed or ctx ends.
func gate(ctx context.Context, open <-chan none) error {
	select {
	case <-open:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
