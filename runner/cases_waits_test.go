package runner_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

const (
	rejection = runner.Signal[string]("rejection")
	goAhead   = runner.Signal[string]("go ahead")
)

// A waitKind is one way to wait, for something that does not come until the test says.
type waitKind struct {
	// prepare is called in the job, and returns the wait.
	prepare func(ctx context.Context, child *runner.Job[none, none]) (func(context.Context) error, error)
	// complete brings about what the run waits, or waited, for.
	complete func(n *node, id string)
}

// waitKinds has a signal, a sleep of the given length, and a child.
func waitKinds(sleep time.Duration) map[string]waitKind {
	return map[string]waitKind{
		"signal": {
			prepare: func(context.Context, *runner.Job[none, none]) (func(context.Context) error, error) {
				return func(ctx context.Context) error { _, err := rejection.Wait(ctx, "wait", 0); return err }, nil
			},
			complete: func(n *node, id string) { check(n.t, rejection.Send(n.t.Context(), n.Runner, id, "no")) },
		},
		"sleep": {
			prepare: func(context.Context, *runner.Job[none, none]) (func(context.Context) error, error) {
				return func(ctx context.Context) error { return runner.Sleep(ctx, "wait", sleep) }, nil
			},
			complete: func(n *node, id string) {
				for _, step := range n.describe(id).Steps {
					if step.Name == "wait" {
						time.Sleep(time.Until(step.StartedAt.Add(sleep + 100*time.Millisecond)))
					}
				}
			},
		},
		"child": {
			prepare: func(ctx context.Context, job *runner.Job[none, none]) (func(context.Context) error, error) {
				child, err := runner.StartChild(ctx, "wait", job, none{})
				return func(ctx context.Context) error { _, err := child.Result(ctx); return err }, err
			},
			complete: func(n *node, id string) {
				check(n.t, goAhead.Send(n.t.Context(), n.Runner, id+"/wait", ""))
				n.awaitState(id+"/wait", runner.StateSucceeded)
			},
		},
	}
}

func awaitGoAhead(ctx context.Context) error {
	_, err := goAhead.Wait(ctx, "go ahead", 0)
	return err
}

// awaitParkedAt waits until the run is parked and has begun the step.
func (n *node) awaitParkedAt(id, step string) {
	n.t.Helper()
	mongotest.Eventually(n.t, "run "+id+" to park at "+step, func() bool {
		run := n.describe(id)
		return run.State == runner.StateWaiting && slices.ContainsFunc(run.Steps, func(s runner.StepInfo) bool { return s.Name == step })
	})
}

func TestARaceOfWaitsKeepsItsWinnerOnEveryPass(t *testing.T) {
	t.Parallel()
	together(t, waitKinds(4*time.Second), func(t *testing.T, _ string, loser waitKind) {
		n := newNode(t, mongotest.DB(t))
		child := task(n, "child", awaitGoAhead)
		var branches list[string]
		job := define(n, "job", func(ctx context.Context, _ none) (string, error) {
			other, err := loser.prepare(ctx, child)
			if err != nil {
				return "", err
			}
			attempt, _ := runner.Current(ctx)
			type finish struct {
				branch string
				err    error
			}
			finishes := make(chan finish, 2)
			racing, cancel := context.WithCancel(ctx)
			defer cancel()
			go func() { finishes <- finish{"other", other(racing)} }()
			go func() {
				if slices.Contains(branches.all(), attempt.RunID+" approved") {
					time.Sleep(50 * time.Millisecond) // On later passes the loser has a head start.
				}
				_, err := approval.Wait(racing, "approval", 0)
				finishes <- finish{"approved", err}
			}()
			first := <-finishes
			cancel()
			if <-finishes; first.err != nil {
				return "", first.err
			}
			if err := do(ctx, first.branch, noting(&branches, attempt.RunID+" "+first.branch)); err != nil {
				return "", err
			}
			return first.branch, awaitGoAhead(ctx)
		})
		n.start()

		ids := strings.Fields("a b c d")
		for _, id := range ids {
			begin(t, job, runner.WithID(id))
			n.awaitParkedAt(id, "wait")
			check(t, approval.Send(t.Context(), n.Runner, id, "yes"))
		}
		for _, id := range ids {
			n.awaitParkedAt(id, "go ahead")
			loser.complete(n, id)
			check(t, goAhead.Send(t.Context(), n.Runner, id, ""))
		}
		for _, id := range ids {
			equal(t, "the last pass's winner in run "+id, succeeds(t, job.Get(id)), "approved")
		}
		equal(t, "branches taken", fmt.Sprint(slices.Sorted(slices.Values(branches.all()))), "[a approved b approved c approved d approved]")
	})
}

func TestADeadlineEndsAWaitOnEveryPass(t *testing.T) {
	t.Parallel()
	type deadlined struct {
		waitKind
		timeout time.Duration
	}
	cases := map[string]deadlined{}
	for _, timeout := range []time.Duration{300 * time.Millisecond, 3 * time.Second} { // The second parks the run.
		for name, kind := range waitKinds(timeout + 2*time.Second) {
			cases[fmt.Sprint(name, " ", timeout)] = deadlined{kind, timeout}
		}
	}
	together(t, cases, func(t *testing.T, _ string, c deadlined) {
		n := newNode(t, mongotest.DB(t))
		child := task(n, "child", awaitGoAhead)
		var ends list[error]
		began := time.Now()
		job := task(n, "job", func(ctx context.Context) error {
			wait, err := c.prepare(ctx, child)
			if err != nil {
				return err
			}
			limited, cancel := context.WithTimeout(ctx, c.timeout)
			defer cancel()
			if err = wait(limited); errors.Is(err, runner.ErrHalted) {
				return err
			}
			if ends.add(err); time.Since(began) < c.timeout {
				t.Errorf("the wait ended after %v", time.Since(began))
			}
			return awaitGoAhead(ctx)
		})
		n.start()
		run := begin(t, job)
		n.awaitParkedAt(run.ID(), "go ahead")
		c.complete(n, run.ID())
		check(t, goAhead.Send(t.Context(), n.Runner, run.ID(), ""))
		succeeds(t, run)
		for pass, err := range ends.await(t, 2) {
			if !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("pass %d: the wait gave %v", pass, err)
			}
		}
	})
}

func TestWorkOutsideAStepIsNotParkedWithAnotherGoroutinesWait(t *testing.T) {
	t.Parallel()
	n := newNode(t, mongotest.DB(t))
	var done list[string]
	job := task(n, "job", func(ctx context.Context) error {
		var branches errgroup.Group
		branches.Go(func() error { return awaitGoAhead(ctx) })
		branches.Go(func() error {
			time.Sleep(600 * time.Millisecond)
			return do(ctx, "ask", noting(&done, "asked"))
		})
		return branches.Wait()
	})
	n.start()
	run := begin(t, job)
	done.await(t, 1) // The signal is the answer, and so never comes before this step.
	n.awaitParkedAt(run.ID(), "go ahead")
	check(t, goAhead.Send(t.Context(), n.Runner, run.ID(), ""))
	succeeds(t, run)
	equal(t, "executed", words(&done), "asked")
}
