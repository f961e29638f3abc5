package replay_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/runner/internal/store"
)

// Random jobs have these too, but a few seeds need not come to each.
func TestEachKindOfWaitKeepsItsPathThroughAFaultAtEveryWrite(t *testing.T) {
	t.Parallel()
	for i := range len(new(generator).workflowKinds(1)) {
		g := &generator{Rand: rand.New(rand.NewPCG(uint64(i), 1))}
		playFaults(t, fmt.Sprint("kind ", i), g, g.workflowKinds(1)[i]("root"))
	}
}

func (g *generator) workflowKinds(depth int) []func(string) op {
	kinds := []func(string) op{selectSignal, selectTimer, update, patched}
	if depth > 0 {
		kinds = append(kinds, g.selectChild, g.cancelledChild, g.mapped, g.locked, g.continued)
	}
	return kinds
}

// body makes an op the body of a child, and returns the input for that.
func (g *generator) body(o op) int {
	g.children = append(g.children, o)
	return len(g.children) - 1
}

func selectSignal(name string) op {
	return func(ctx context.Context, w *world) (word string, _ error) {
		w.sendWhenIdle(ctx, name)
		won, err := runner.Select(ctx, name, runner.Signal[string]("never").Case(nil), runner.Signal[string](name).Case(&word))
		return won + word, err
	}
}

// selectTimer gets its signal too late.
func selectTimer(name string) op {
	return func(ctx context.Context, w *world) (string, error) {
		won, err := runner.Select(ctx, name, runner.Signal[string](name).Case(nil), runner.After("late", time.Hour))
		if err != nil {
			return "", err
		}
		w.sendWhenIdle(ctx, name)
		return won, runner.Sleep(ctx, name+" after", time.Hour)
	}
}

func update(name string) op {
	return func(ctx context.Context, w *world) (string, error) {
		current, _ := runner.Current(ctx)
		if _, err := w.env.Runs.Request(context.Background(), current.RunID, name, `"asked"`, "once"); err != nil {
			return "", err
		}
		return runner.Update[string, string](name).Handle(ctx, name, func(ctx context.Context, in string) (string, error) {
			if run, _ := w.Get(ctx, current.RunID); run.Steps[store.AnswerKey(store.KeyOf(name))].Ended() {
				w.t.Errorf("%s: the request %s is handled again", w.where, name)
			}
			return in, nil
		})
	}
}

func patched(name string) op {
	return func(ctx context.Context, _ *world) (string, error) {
		patched, err := runner.Patched(ctx, name)
		return fmt.Sprint(patched), err
	}
}

func (g *generator) selectChild(name string) op {
	body := g.body(g.op(0))
	return func(ctx context.Context, w *world) (word string, _ error) {
		child, err := runner.StartChild(ctx, name, w.job, body)
		if err == nil {
			_, err = runner.Select(ctx, name+" select", child.Case(&word), runner.Signal[string]("never").Case(nil))
		}
		return word, err
	}
}

func (g *generator) cancelledChild(name string) op {
	body := g.body(func(ctx context.Context, _ *world) (string, error) {
		return runner.Signal[string]("never").Wait(ctx, name, 0)
	})
	return func(ctx context.Context, w *world) (string, error) {
		child, err := runner.StartChild(ctx, name, w.job, body)
		if err == nil {
			err = child.Cancel(ctx)
		}
		if err == nil {
			_, err = child.Result(ctx)
		}
		if f, _ := errors.AsType[*runner.Failure](err); f == nil || f.Step != name {
			return "", err
		}
		return runner.Code(err), nil
	}
}

func (g *generator) mapped(name string) op {
	bodies := []int{g.body(step(name + " 0")), g.body(brokenStep(name + " 1")), g.body(g.op(0))}
	return func(ctx context.Context, w *world) (string, error) {
		words, err := runner.Map(ctx, name, w.job, bodies, runner.WithParallel(2))
		return fmt.Sprint(words), err
	}
}

// locked has a child that wants the same key. The parent fails once with the lock taken.
func (g *generator) locked(name string) op {
	section := func(inside op) op {
		return func(ctx context.Context, w *world) (string, error) {
			if _, err := runner.Lock(ctx, name+" lock", name); err != nil {
				return "", err
			}
			word, err := inside(ctx, w)
			if err != nil {
				return "", err
			}
			_, err = runner.Step(ctx, name+" guarded", func(ctx context.Context) (int, error) {
				current, _ := runner.Current(ctx)
				if queue, _ := w.LockQueue(ctx, name, 1); len(queue) == 0 || queue[0].Run != current.RunID {
					w.t.Errorf("%s: %s works under the lock of %v", w.where, current.RunID, queue)
				}
				return 0, nil
			})
			if err != nil {
				return "", err
			}
			return word, runner.Unlock(ctx, name+" lock")
		}
	}
	rival := g.body(section(sleep(name + " nap")))
	return func(ctx context.Context, w *world) (string, error) {
		child, err := runner.StartChild(ctx, name, w.job, rival)
		if err == nil {
			_, err = sleep(name+" head start")(ctx, w)
		}
		if err == nil {
			_, err = section(brokenStep(name+" broken"))(ctx, w)
		}
		if err != nil {
			return "", err
		}
		return child.Result(ctx)
	}
}

// continued has a child whose signal comes in its first generation, and is taken in its second.
func (g *generator) continued(name string) op {
	second := g.body(signal(name))
	first := g.body(func(ctx context.Context, w *world) (string, error) {
		w.sendWhenIdle(ctx, name)
		if err := runner.Sleep(ctx, name+" nap", time.Hour); err != nil {
			return "", err
		}
		return "", runner.Continue(ctx, second)
	})
	return func(ctx context.Context, w *world) (string, error) {
		child, err := runner.StartChild(ctx, name, w.job, first)
		if err != nil {
			return "", err
		}
		return child.Result(ctx)
	}
}

func (w *world) JoinLock(ctx context.Context, key string, t store.LockTicket) (bool, error) {
	return write(w, func() (bool, error) { return w.Store.JoinLock(ctx, key, t) })
}

func (w *world) LeaveLock(ctx context.Context, key, ticket string) error {
	if !byNode(ctx) {
		return w.Store.LeaveLock(ctx, key, ticket)
	}
	_, err := write(w, func() (bool, error) { return true, w.Store.LeaveLock(ctx, key, ticket) })
	return err
}
