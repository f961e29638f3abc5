package runner_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

const workflowWorkerEnv = "RUNNER_TEST_WORKFLOW_WORKER"

// A victim is a worker process that kills itself, once at each of its places.
type victim struct {
	dir    string
	places []string
}

func (v victim) reach(place string) {
	if slices.Contains(v.places, place) && os.Mkdir(filepath.Join(v.dir, "killed "+place), 0o700) == nil {
		self, _ := os.FindProcess(os.Getpid())
		_ = self.Kill()
		select {}
	}
}

func (v victim) note(word string) error {
	journal, err := os.OpenFile(filepath.Join(v.dir, "journal"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(journal, word)
	return errors.Join(err, journal.Close())
}

// monitor has the places that are inside the runner: right after a command that contains a text.
func (v victim) monitor() *event.CommandMonitor {
	var sent sync.Map
	return &event.CommandMonitor{
		Started: func(_ context.Context, e *event.CommandStartedEvent) {
			for place, texts := range map[string][]string{
				"joined the queue":   {`"findAndModify"`, `"run": "id"`},
				"left the queue":     {`"$pull"`, `"lock:account"`},
				"inserted the items": {`"insert"`, `/items/0"`},
				"inserted the hook":  {`"insert"`, `/end~`},
			} {
				if !slices.Contains(v.places, place) {
					continue
				}
				if command := e.Command.String(); strings.Contains(command, texts[0]) && strings.Contains(command, texts[1]) {
					sent.Store(e.RequestID, place)
				}
			}
		},
		Succeeded: func(_ context.Context, e *event.CommandSucceededEvent) {
			if place, ok := sent.Load(e.RequestID); ok {
				v.reach(place.(string))
			}
		},
	}
}

func (v victim) define(r *runner.Runner) error {
	patient := runner.WithRetry(quick(10))
	item, err1 := runner.Define(r, "item", func(ctx context.Context, i int) (int, error) {
		err := do(ctx, "work", func(context.Context) error { return v.note(fmt.Sprint("item", i)) })
		if v.reach(fmt.Sprint("after item ", i)); i == 0 && err == nil {
			_, err = goSignal.Wait(ctx, "go", 0)
		}
		return 2 * i, err
	}, patient)
	hook, err2 := runner.Define(r, "hook", func(ctx context.Context, run runner.RunInfo) (none, error) {
		return none{}, do(ctx, "tell", func(context.Context) error { return v.note(string(run.State)) })
	}, patient)
	_, err3 := runner.Define(r, "rival", func(ctx context.Context, _ none) (int, error) {
		_, _ = runner.Lock(ctx, "lock", "account")
		return goSignal.Wait(ctx, "never", 0)
	}, patient)
	_, err4 := runner.Define(r, "job", func(ctx context.Context, before string) (string, error) {
		if before != "" {
			v.reach("in the next generation")
			last, err := goSignal.Wait(ctx, "last", 0)
			return fmt.Sprint(before, last), err
		}
		var signal, answer int
		var outputs []int
		var patched bool
		then := func(name string, call func() error) func() error {
			return func() error {
				err := call()
				if err == nil {
					v.reach("after " + name)
				} else if errors.Is(err, runner.ErrHalted) {
					v.reach("halted by " + name)
				}
				return err
			}
		}
		return "", inOrder(
			then("patch", func() (err error) { patched, err = runner.Patched(ctx, "new"); return err }),
			then("select", func() error { return errorOf(runner.Select(ctx, "signal", goSignal.Case(&signal))) }),
			then("timer", func() error {
				return errorOf(runner.Select(ctx, "timer", stopSignal.Case(nil), runner.After("late", time.Millisecond)))
			}),
			then("wait", func() error {
				return errorOf(runner.Select(ctx, "wait", stopSignal.Case(nil), runner.After("late", time.Hour)))
			}),
			then("query", func() error { return statusQuery.Set(ctx, "set") }),
			then("lock", func() error { return errorOf(runner.Lock(ctx, "lock", "account")) }),
			then("update", func() (err error) {
				answer, err = depositCents.Handle(ctx, "deposit", func(_ context.Context, cents int) (int, error) {
					v.reach("in the handler")
					return cents + 1, v.note("deposit")
				})
				return err
			}),
			then("unlock", func() error { return runner.Unlock(ctx, "lock") }),
			then("map", func() (err error) {
				outputs, err = runner.Map(ctx, "items", item, upTo(2), runner.WithParallel(1))
				return err
			}),
			then("continue", func() error { return runner.Continue(ctx, fmt.Sprint(patched, signal, answer, outputs)) }))
	}, patient, runner.WithOnEnd(hook))
	return errors.Join(err1, err2, err3, err4)
}

// runWorkflowWorker is a process of its own, and never returns.
func runWorkflowWorker(uri string) {
	go func() { _, _ = io.Copy(io.Discard, os.Stdin); os.Exit(1) }() // The test has gone.
	ctx, v := context.Background(), victim{dir: os.Getenv(workerDirEnv), places: os.Args[1:]}
	client, err := mongo.Connect(options.Client().ApplyURI(uri).SetMonitor(v.monitor()))
	if err != nil {
		log.Fatal(err)
	}
	r, err := runner.New(ctx, client.Database(filepath.Base(v.dir)), runner.WithTTL(shortTTL))
	if err == nil {
		err = v.define(r)
	}
	if err == nil {
		err = r.Run(ctx)
	}
	log.Fatal(err)
}

func TestWorkflowsSurviveAKillAtEveryBoundary(t *testing.T) {
	t.Parallel()
	together(t, map[string][]string{
		"timer":    {"after patch", "after select", "after timer"},
		"select":   {"halted by wait", "after wait", "after query"},
		"lock":     {"joined the queue", "halted by lock", "after lock"},
		"update":   {"halted by update", "in the handler", "after update"},
		"unlock":   {"left the queue", "after unlock", "inserted the hook"},
		"map":      {"inserted the items", "halted by map", "after item 1"},
		"continue": {"after map", "halted by continue", "in the next generation"},
	}, func(t *testing.T, _ string, places []string) {
		uri := mongotest.URI(t)
		db := mongotest.Connect(t, uri)
		dir := filepath.Join(t.TempDir(), db.Name())
		check(t, os.Mkdir(dir, 0o700))
		n := newNode(t, db)
		run := must(runner.Remote[string, string](n.Runner, "job").Start(t.Context(), "", runner.WithID("id"), runner.WithSignal(goSignal, 1)))(t)
		check(t, goSignal.Send(t.Context(), n.Runner, "id", 2))

		ctx, cancel := context.WithTimeout(t.Context(), 2*mongotest.Patience)
		var restarting sync.WaitGroup
		defer restarting.Wait()
		defer cancel()
		restarting.Go(func() {
			for ctx.Err() == nil {
				worker := exec.CommandContext(ctx, os.Args[0], places...)
				worker.Env = append(os.Environ(), workflowWorkerEnv+"="+uri, workerDirEnv+"="+dir)
				_, _ = worker.StdinPipe() // held open by this process
				if output, err := worker.CombinedOutput(); len(output) > 0 {
					t.Errorf("worker: %v: %s", err, output)
					cancel()
				}
			}
		})
		parked := func(id, wait string) {
			mongotest.Eventually(t, id+" to wait for "+wait, func() bool {
				details := n.describe(id)
				return details.State == runner.StateWaiting && waitsOf(details) == wait
			})
		}
		begin(t, runner.Remote[none, int](n.Runner, "rival"), runner.WithID("rival"))
		parked("rival", "[signal:go]")
		mongotest.Eventually(t, "the last select", func() bool { return len(n.describe("id").Steps) == 4 })
		parked("id", "[signal:stop timer:late]")
		check(t, stopSignal.Send(ctx, n.Runner, "id", 0))
		parked("id", "[lock:account]")
		check(t, n.Cancel(ctx, "rival"))
		parked("id", "[update:deposit]")
		equal(t, "answer", must(depositCents.Send(ctx, n.Runner, "id", 40))(t), 41)
		parked("id", "[map:items]")
		check(t, goSignal.Send(ctx, n.Runner, "id/items/0", 0))
		equal(t, "result", must(run.Result(ctx))(t), "true 1 41 [0 2]2")
		equal(t, "query", must(statusQuery.Get(ctx, n.Runner, "id"))(t), "set")
		mongotest.Eventually(t, "every run to be retired", func() bool {
			return must(runsOf(db).CountDocuments(ctx, map[string]any{"expiresAt": nil}))(t) == 0
		})
		equal(t, "executed", strings.Join(strings.Fields(string(must(os.ReadFile(filepath.Join(dir, "journal")))(t))), " "), "deposit item0 item1 succeeded")
		equal(t, "the key's queue", n.queueOf("account"), " []\n")
		equal(t, "deaths", len(must(filepath.Glob(filepath.Join(dir, "killed *")))(t)), len(places))
	})
}
