package replay_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/runner"
)

// An op is part of a random job. It returns a word for the path that it took.
type op func(ctx context.Context, w *world) (string, error)

// A generator makes ops with names that differ.
type generator struct {
	*rand.Rand
	names    int
	children []op
}

func (g *generator) sequence(depth int) op {
	ops := make([]op, 1+g.IntN(3))
	for i := range ops {
		ops[i] = g.op(depth)
	}
	return func(ctx context.Context, w *world) (string, error) {
		words := make([]string, len(ops))
		for i, o := range ops {
			var err error
			if words[i], err = o(ctx, w); err != nil {
				return "", err
			}
		}
		return strings.Join(words, " "), nil
	}
}

// op makes one whose result must be the same in every pass.
func (g *generator) op(depth int) op {
	g.names++
	name := fmt.Sprint("n", g.names)
	kinds := []func(string) op{step, handledFailure, brokenStep, sleep, signal, deadline, g.race}
	if depth > 0 {
		kinds = append(kinds,
			func(string) op { return parallel(g.sequence(depth-1), g.sequence(depth-1)) },
			func(name string) op { return g.child(name, depth-1) })
	}
	if g.IntN(4) == 0 {
		kinds = g.workflowKinds(depth)
	}
	o := kinds[g.IntN(len(kinds))](name)
	return func(ctx context.Context, w *world) (string, error) {
		word, err := o(ctx, w)
		if err == nil {
			w.saw(name, word)
		}
		return word, err
	}
}

func step(name string) op {
	return func(ctx context.Context, w *world) (string, error) {
		return runner.Step(ctx, name, func(ctx context.Context) (string, error) { w.executes(ctx, name); return name, nil })
	}
}

// handledFailure fails only until the run is retried, which must not change its path.
func handledFailure(name string) op {
	return func(ctx context.Context, w *world) (string, error) {
		word, err := brokenStep(name)(ctx, w)
		// A step that an errgroup has cancelled returns the cause, which is another's failure.
		if f, _ := errors.AsType[*runner.Failure](err); f == nil || f.Step != name {
			return word, err
		}
		if _, err := step(name+" instead")(ctx, w); err != nil {
			return "", err
		}
		return "handled " + name, nil
	}
}

// brokenStep fails its run for good, until that is retried.
func brokenStep(name string) op {
	return func(ctx context.Context, w *world) (string, error) {
		return runner.Step(ctx, name, func(ctx context.Context) (string, error) {
			if w.executes(ctx, name); !w.mended.Load() {
				return "", runner.Permanent(runner.WithCode(errors.New("broken"), "broken"))
			}
			return name, nil
		})
	}
}

func sleep(name string) op {
	return func(ctx context.Context, _ *world) (string, error) { return name, runner.Sleep(ctx, name, 3*time.Hour) }
}

func signal(name string) op {
	return func(ctx context.Context, w *world) (string, error) {
		w.sendWhenIdle(ctx, name)
		return runner.Signal[string](name).Wait(ctx, name, 0)
	}
}

// deadline waits in vain, and then gets its signal after all.
func deadline(name string) op {
	return func(ctx context.Context, w *world) (string, error) {
		limited, cancel := context.WithTimeout(ctx, time.Hour)
		defer cancel()
		word, err := runner.Signal[string](name).Wait(limited, name, 0)
		if !errors.Is(err, context.DeadlineExceeded) {
			return word, err
		}
		w.sendWhenIdle(ctx, name)
		return step(name+" late")(ctx, w)
	}
}

// race has a signal and a sleep in goroutines. The loser could complete later.
func (g *generator) race(name string) op {
	signalWins := g.IntN(2) == 0
	return func(ctx context.Context, w *world) (string, error) {
		if signalWins {
			w.sendWhenIdle(ctx, name)
		}
		type finish struct {
			word string
			err  error
		}
		racing, cancel := context.WithCancel(ctx)
		finishes := make(chan finish, 2)
		go func() { _, err := runner.Signal[string](name).Wait(racing, name, 0); finishes <- finish{"signal", err} }()
		go func() { finishes <- finish{"timer", runner.Sleep(racing, name+" timer", 2*time.Hour)} }()
		first := <-finishes
		if cancel(); first.err != nil {
			return "", first.err
		}
		w.sendWhenIdle(ctx, name)
		return step(name+" after "+first.word)(ctx, w)
	}
}

func parallel(left, right op) op {
	return func(ctx context.Context, w *world) (string, error) {
		var words [2]string
		group, ctx := errgroup.WithContext(ctx)
		for i, o := range []op{left, right} {
			group.Go(func() (err error) { words[i], err = o(ctx, w); return err })
		}
		err := group.Wait()
		return fmt.Sprint(words), err
	}
}

func (g *generator) child(name string, depth int) op {
	body := g.sequence(depth)
	g.children = append(g.children, body)
	index := len(g.children) - 1
	return func(ctx context.Context, w *world) (string, error) {
		child, err := runner.StartChild(ctx, name, w.job, index)
		if err != nil {
			return "", err
		}
		return child.Result(ctx)
	}
}
