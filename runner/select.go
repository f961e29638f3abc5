package runner

import (
	"context"
	"slices"
	"time"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/replay"
	"github.com/tenure/tenure/runner/internal/store"
)

// A Case is one thing that [Select] can end on. [Signal.Case], [ChildRun.Case], [Update.Case] and
// [After] make one.
type Case struct {
	kind, name string
	// source is nil for a timer.
	source replay.Source
	after  time.Duration
	// check, if not nil, says why the case cannot be part of the call. take is called for the winner,
	// once the call has been left.
	check func(*replay.Call) error
	take  func(context.Context, *replay.Call) error
}

// After is a case that wins when d has passed since the run first came to the [Select].
func After(name string, d time.Duration) Case { return Case{kind: "timer", name: name, after: d} }

// Case is a case that wins when the run has such a signal. It takes the oldest, and stores it in
// *into unless into is nil.
func (sig Signal[T]) Case(into *T) Case {
	return Case{
		kind: store.KindSignal, name: string(sig), source: replay.Signal(string(sig)),
		take: func(_ context.Context, c *replay.Call) error { return assign(into)(resultOf[T](c, "step")) },
	}
}

// Case is a case that wins when the child has ended. It stores the result in *into unless into is nil.
// If the child has failed, [Select] returns its name and the error of [ChildRun.Result]. A child that
// has ended wins every Select that it is part of, so leave it out of the next.
func (c *ChildRun[Out]) Case(into *Out) Case {
	if c == nil {
		return Case{}
	}
	return Case{
		kind: store.KindChild, name: c.name, source: replay.ChildEnd(c.name),
		check: func(call *replay.Call) error { return c.checkParent(call.Pass()) },
		take:  func(ctx context.Context, _ *replay.Call) error { return assign(into)(c.Result(ctx)) },
	}
}

func assign[T any](into *T) func(T, error) error {
	return func(v T, err error) error {
		if err == nil && into != nil {
			*into = v
		}
		return err
	}
}

// Select is a step that waits for the first of its cases, and returns the name of that case's signal,
// child, update or timer. Later attempts get the same answer. It parks the run while it waits, as
// [Sleep] does.
//
// If several cases are ready, the one that became ready first wins, however late the run resumes. The
// others are untouched, so their signals and updates can be taken later. A Select without cases, or
// with two of the same name, fails the run with [CodeInvalid].
//
// Like every wait, it returns early if ctx ends, and then does so in every later attempt too. A
// deadline of ctx counts from when the run first reached the Select, and wakes the parked run.
func Select(ctx context.Context, name string, cases ...Case) (string, error) {
	c, err := choose(ctx, name, cases)
	if err != nil {
		return "", err
	}
	won := slices.IndexFunc(cases, func(each Case) bool { return each.name == c.Memo.Won })
	switch {
	case won < 0:
		return "", c.Fail(failure.Invalid("its stored choice %q is no longer one of its cases; give it a new name, or use Patched", c.Memo.Won))
	case cases[won].take != nil:
		err = cases[won].take(ctx, c)
	}
	if halted(err) {
		return "", err
	}
	return c.Memo.Won, err
}

// choose returns a call that has ended and been left.
func choose(ctx context.Context, name string, cases []Case) (*replay.Call, error) {
	c, err := replay.Enter(ctx, name, store.KindSelect)
	if err != nil {
		return nil, err
	}
	defer c.Leave()
	wait, err := waitFor(c, cases)
	if err != nil {
		return nil, c.Fail(err)
	}
	return c, c.Await(ctx, wait)
}

func waitFor(c *replay.Call, cases []Case) (wait replay.Wait, _ error) {
	if len(cases) == 0 {
		return wait, failure.Invalid("it has no cases")
	}
	names := map[string]bool{}
	var awaits []byte
	for _, each := range cases {
		err := failure.CheckName("name of a case", each.name, maxName)
		if err == nil && each.check != nil {
			err = each.check(c)
		}
		switch {
		case err != nil:
			return wait, failure.Invalid("%v", err)
		case names[each.name]:
			return wait, failure.Invalid("two of its cases are named %q", each.name)
		case each.source != nil:
			wait.Sources = append(wait.Sources, each.source.As(each.name))
			awaits = append(awaits, store.Awaited(each.kind, each.name)...)
		case wait.Timer == nil || each.after < *wait.Timer:
			wait.Timer, wait.OnTimer.Won = &each.after, each.name
		}
		names[each.name] = true
	}
	if wait.Awaits = string(awaits); wait.Timer != nil {
		wait.Awaits += store.Awaited("timer", wait.OnTimer.Won)
	}
	return wait, nil
}
