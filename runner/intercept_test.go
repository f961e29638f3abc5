package runner_test

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/runner/runnertest"
)

type around = func(ctx context.Context, name string, next func(context.Context) error) error

func TestInterceptorsNestAndValuesAreCarried(t *testing.T) {
	t.Parallel()
	var calls list[string]
	intercept := func(who string) runner.Option {
		note := func(what string) around {
			return func(ctx context.Context, name string, next func(context.Context) error) error {
				calls.add(fmt.Sprint(who, ":", what, ":", name, ":", runner.Carried(ctx, "tenant")))
				if what == "start" {
					ctx = runner.Carry(ctx, "tenant", who)
				}
				return next(ctx)
			}
		}
		return runner.WithInterceptor(runner.Interceptor{Start: note("start"), Attempt: note("attempt"), Step: note("step")})
	}
	k := newKit(t, runnertest.WithRunnerOptions(intercept("a"), intercept("b")))
	succeeds(t, begin(t, task(k.node, "job", func(ctx context.Context) error { return do(ctx, "s", noting(&calls, "work")) })))
	equal(t, "calls", words(&calls), "a:start:job: b:start:job:a a:attempt:job:b b:attempt:job:b a:step:s:b b:step:s:b work")

	k = newKit(t)
	var tenants list[string]
	note := func(ctx context.Context) error { tenants.add(runner.Carried(ctx, "$tenant.id")); return nil }
	child := task(k.node, "child", note)
	hook := define(k.node, "hook", func(ctx context.Context, _ runner.RunInfo) (none, error) { return none{}, note(ctx) })
	job := define(k.node, "job", func(ctx context.Context, first bool) (none, error) {
		if first {
			return none{}, runner.Continue(ctx, false)
		}
		return none{}, inOrder(
			func() error { return runner.Compensate(ctx, "undo", child, none{}) },
			func() error { return errorOf(runner.Map(ctx, "map", child, make([]none, 1))) },
			func() error { return runner.Permanent(errors.New("broken")) })
	}, runner.WithOnEnd(hook))
	must(job.Start(runner.Carry(t.Context(), "$tenant.id", "acme"), true))(t)
	k.Advance(0)
	equal(t, "the item's, the compensation's and the hook's", words(&tenants), "acme acme acme")
}

func TestAnInterceptorCannotMakeUpASuccess(t *testing.T) {
	t.Parallel()
	for want, bad := range map[string]around{
		"without calling next": func(context.Context, string, func(context.Context) error) error { return nil },
		"declined":             func(ctx context.Context, _ string, next func(context.Context) error) error { _ = next(ctx); return nil },
		"called next twice": func(ctx context.Context, _ string, next func(context.Context) error) error {
			_ = next(ctx)
			return next(ctx)
		},
	} {
		for _, i := range []runner.Interceptor{{Attempt: bad}, {Step: bad}} {
			k := newKit(t, runnertest.WithRunnerOptions(runner.WithInterceptor(i)))
			_, err := result(t, begin(t, task(k.node, "job", func(ctx context.Context) error {
				return do(ctx, "charge", func(context.Context) error { return runner.Permanent(errors.New("declined")) })
			})))
			mentions(t, err, want)
		}
	}
}

func TestTheHookRunsOnceForEachEnd(t *testing.T) {
	onKits(t, func(t *testing.T, k kitNode) {
		var ends list[string]
		hook := define(k.node, "hook", func(_ context.Context, run runner.RunInfo) (none, error) {
			ends.add(run.ID + ":" + string(run.State))
			return none{}, nil
		})
		early := must(runner.Remote[none, none](k.r, "job").Start(t.Context(), none{}, runner.WithID("early")))(t)
		job := task(k.node, "job", func(ctx context.Context) error {
			return errors.Join(runner.Sleep(ctx, "nap", time.Hour), do(ctx, "work", func(context.Context) error { return nil }))
		}, runner.WithOnEnd(hook))
		begin(t, job, runner.WithID("unbegun"))
		check(t, k.r.Cancel(t.Context(), "unbegun"))
		k.FailStep("work", runner.Permanent(errors.New("broken")))
		_ = failsWith(t, early, runner.CodeError)
		check(t, k.r.Retry(t.Context(), "early"))
		k.Advance(time.Hour)
		equal(t, "ends", fmt.Sprint(slices.Sorted(slices.Values(ends.all()))), "[early:failed early:succeeded unbegun:cancelled]")
	})
}

func TestAHookHasTheKeyAndThePriorityOfItsRun(t *testing.T) {
	t.Parallel()
	k := newKit(t)
	hook := define(k.node, "hook", func(context.Context, runner.RunInfo) (none, error) { return none{}, nil })
	begin(t, task(k.node, "job", func(context.Context) error { return nil }, runner.WithOnEnd(hook)), runner.WithKey("acme"), runner.WithPriority(7))
	k.Advance(0)
	got := must(k.r.ListRuns(t.Context(), runner.RunFilter{Job: "hook"}))(t).Runs[0]
	equal(t, "the hook", fmt.Sprint(got.Key, " ", got.Priority, " ", got.State), "acme 7 succeeded")
}

// sealed gives other bytes each time.
type sealed struct{ cipher.AEAD }

func withKey(t *testing.T, key string) runner.Option {
	block := must(aes.NewCipher([]byte(strings.Repeat(key, 16))))(t)
	return runner.WithCodec(sealed{must(cipher.NewGCMWithRandomNonce(block))(t)})
}

func (s sealed) Encode(data []byte) ([]byte, error) { return s.Seal(nil, nil, data, nil), nil }
func (s sealed) Decode(data []byte) ([]byte, error) { return s.Open(nil, nil, data, nil) }

func TestACodecHidesEveryPayloadAndNodesWithoutTheKeyLeaveTheRunAlone(t *testing.T) {
	t.Parallel()
	const secret, ask = "top secret", runner.Update[string, string]("ask")
	db, ctx := mongotest.DB(t), t.Context()
	defineOn := func(n *node) *runner.Job[string, string] {
		same := func(_ context.Context, text string) (string, error) { return text, nil }
		echo := define(n, "echo", same)
		return define(n, "job", func(ctx context.Context, in string) (string, error) {
			if at, _ := runner.Current(ctx); at.Generation == 0 {
				return "", errors.Join(errorOf(ask.Handle(ctx, "ask", same)), runner.Continue(ctx, in))
			}
			signal, err := approval.Wait(ctx, "signal", 0)
			step, stepped := runner.Step(ctx, "step", func(context.Context) (string, error) { return in, nil })
			items, mapped := runner.Map(ctx, "map", echo, []string{in})
			return fmt.Sprint(signal, step, items), errors.Join(err, stepped, mapped,
				runner.Compensate(ctx, "undo", echo, in), statusQuery.Set(ctx, in), runner.Heartbeat(ctx, in))
		}, runner.WithRetry(quick(1)))
	}
	n := newNode(t, db, withKey(t, "a"))
	job := defineOn(n)
	run := must(job.Start(ctx, secret, runner.WithID("id")))(t)
	check(t, approval.Send(ctx, n.Runner, "id", secret))
	equal(t, "format", storedFormat(t, db, "id"), 2)
	for _, codec := range []runner.Option{nil, withKey(t, "b")} {
		other := newNode(t, db, codec)
		defineOn(other)
		other.start()
		mongotest.Eventually(t, "the node to give the run back", func() bool { return other.logged("leaving a run to other nodes") })
		equal(t, "what it shows", strings.HasPrefix(string(other.describe("id").Input), `"!`), true)
	}
	equal(t, "history", outcomes(n.describe("id")), "")

	n.start()
	equal(t, "answer", must(ask.Send(ctx, n.Runner, "id", secret))(t), secret)
	equal(t, "result", succeeds(t, run), secret+secret+"["+secret+"]")
	equal(t, "query", must(statusQuery.Get(ctx, n.Runner, "id"))(t), secret)
	equal(t, "described", string(n.describe("id").Steps[1].Output), `"`+secret+`"`)
	check(t, errorOf(job.Start(ctx, secret, runner.WithID("id"))))
	matches(t, errorOf(job.Start(ctx, "other", runner.WithID("id"))), runner.ErrIDConflict)
	var docs []bson.Raw
	check(t, must(runsOf(db).Find(ctx, bson.M{}))(t).All(ctx, &docs))
	equal(t, "runs, and secrets in them", fmt.Sprint(len(docs), strings.Count(fmt.Sprint(docs), secret)), "2 0")
}

func TestOnlyARunThatUsesSomethingNewLeavesFormat1(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	n := newNode(t, db)
	twice := define(n, "twice", double)
	n.start()
	for name, c := range map[string]struct {
		format int32
		fn     func(context.Context) error
	}{
		"query":  {1, func(ctx context.Context) error { return statusQuery.Set(ctx, "x") }},
		"select": {2, func(ctx context.Context) error { return errorOf(runner.Select(ctx, "s", runner.After("now", 0))) }},
		"patch":  {2, func(ctx context.Context) error { return errorOf(runner.Patched(ctx, "p")) }},
		"lock":   {2, func(ctx context.Context) error { return errorOf(runner.Lock(ctx, "l", "k")) }},
		"map":    {2, func(ctx context.Context) error { return errorOf(runner.Map(ctx, "m", twice, []int{1})) }},
		"detached": {2, func(ctx context.Context) error {
			return errorOf(runner.StartChild(ctx, "c", twice, 1, runner.Detached()))
		}},
	} {
		begins(n, name, func(ctx context.Context) (int, error) { _ = c.fn(ctx); return goSignal.Wait(ctx, "go", 0) })
		mongotest.Eventually(t, name+" to wait", func() bool { return strings.Contains(waitsOf(n.describe(name)), "signal:go") })
		equal(t, name, storedFormat(t, db, name), c.format)
		check(t, goSignal.Send(t.Context(), n.Runner, name, 0))
		mongotest.Eventually(t, name+" to be back in format 1", func() bool {
			return n.describe(name).State == runner.StateSucceeded && storedFormat(t, db, name) == 1
		})
	}
	equal(t, "an item", storedFormat(t, db, "map/m/0"), 1)
}
