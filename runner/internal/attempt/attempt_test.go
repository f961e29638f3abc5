package attempt

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/bubble"
	"github.com/tenure/tenure/runner/internal/control"
	"github.com/tenure/tenure/runner/internal/lease"
	"github.com/tenure/tenure/runner/internal/replay"
	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/store/memstore"
	"github.com/tenure/tenure/runner/internal/wake"
)

// execute makes one attempt at a new run, under a lease of a minute that nobody renews.
func execute(t *testing.T, job *Job, adjust ...func(*Env)) *store.Run {
	clock := &memstore.Clock{}
	clock.AdvanceTo(time.Now())
	db, ttl := memstore.New(clock), lease.TTL(time.Minute)
	env := &Env{StopTimeout: time.Second, Env: replay.Env{
		Log: slog.New(slog.DiscardHandler), Runs: &control.Runs{Store: db, Clock: clock, Bus: &wake.Bus{}, TTL: ttl},
	}}
	for _, f := range adjust {
		f(env)
	}
	_, _ = db.Insert(t.Context(), []*store.Run{store.NewRun("id", "job", "", clock.Now())})
	runs, _ := db.Claim(t.Context(), store.Claim{IDs: []string{"id"}, Queues: []store.Queue{store.AnyNode}, Lease: store.Lease{Claim: "claim", ClaimedAt: clock.Now()}})
	l := lease.New(t.Context(), t.Context(), runs[0].Hold(), ttl, time.Now())
	defer l.Close()
	New(env, job, l, runs[0]).Execute()
	run, _ := db.Get(t.Context(), "id")
	return run
}

func TestEveryWayToFailIsStoredWithItsCodeAndInTime(t *testing.T) {
	obeys := func(ctx context.Context, _ string) (string, error) { <-ctx.Done(); return "", ctx.Err() }
	for _, c := range []struct {
		job   Job
		code  string
		after time.Duration
	}{
		{Job{Call: func(context.Context, string) (string, error) { return "", errors.New("no") }}, "error", 0},
		{Job{Call: func(context.Context, string) (string, error) { panic("no") }}, "panic", 0},
		{Job{Call: func(context.Context, string) (string, error) { runtime.Goexit(); return "", nil }}, "error", 0},
		{Job{Call: obeys, AttemptTimeout: 3 * time.Second}, "timeout", 3 * time.Second},
		{Job{Call: obeys, HeartbeatTimeout: 2 * time.Second}, "heartbeat_timeout", 2 * time.Second},
		{Job{Call: obeys}, "lost", 54 * time.Second},
		{Job{Call: func(context.Context, string) (string, error) { time.Sleep(time.Minute); return "", nil }, AttemptTimeout: time.Second}, "timeout", 2 * time.Second},
	} {
		bubble.Test(t, func(t *testing.T) {
			began := time.Now()
			run := execute(t, &c.job)
			if code, took := run.History[0].Failure.Code, time.Since(began); code != c.code || took != c.after || run.State != store.Pending {
				t.Errorf("%s after %v, and %s; want %s after %v", code, took, run.State, c.code, c.after)
			}
			time.Sleep(time.Minute) // for the job that was left behind
		})
	}
}

// A jumpedClock has no upper bound until an outage has ended.
type jumpedClock struct {
	store.Clock
	outageEnds time.Time
}

func (c jumpedClock) Latest(ctx context.Context) (time.Time, error) {
	if time.Now().Before(c.outageEnds) {
		return time.Time{}, context.DeadlineExceeded
	}
	return c.Clock.Latest(ctx)
}

func TestAJobThatWaitsForTheServersTimeIsNotLeftBehind(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var log strings.Builder
		run := execute(t, &Job{Call: func(ctx context.Context, _ string) (string, error) {
			c, err := replay.Enter(ctx, "nap", store.KindSleep)
			if err != nil {
				return "", err
			}
			defer c.Leave()
			return "", c.Await(ctx, replay.Wait{Timer: new(time.Hour)})
		}}, func(env *Env) {
			env.Log = slog.New(slog.NewTextHandler(&log, nil))
			env.Runs.Clock = jumpedClock{env.Runs.Clock, time.Now().Add(2 * time.Minute)}
		})
		if nap := run.Steps[store.KeyOf("nap")]; nap.Due.Sub(nap.StartedAt).Round(time.Second) != time.Hour || strings.Contains(log.String(), "ignores") {
			t.Errorf("the sleep is stored as %+v, and the log is:\n%s", nap, &log)
		}
	})
}

func TestLaterInterceptorsGoAroundEarlierOnes(t *testing.T) {
	var calls []string
	noting := func(name string) Interceptor {
		return Interceptor{
			Attempt: func(ctx context.Context, _ Info, next func(context.Context) *store.Attempt) *store.Attempt {
				calls = append(calls, name)
				entry := next(ctx)
				calls = append(calls, name+":"+entry.Outcome)
				return entry
			},
			Step: func(ctx context.Context, step string, next func(context.Context) error) error {
				calls = append(calls, name+":"+step)
				return next(ctx)
			},
		}
	}
	execute(t, &Job{Call: func(ctx context.Context, _ string) (string, error) {
		c, err := replay.Enter(ctx, "step", store.KindStep)
		if err != nil {
			return "", err
		}
		defer c.Leave()
		return "", c.Execute(ctx, replay.Step{Do: func(context.Context) error { return nil }, Output: func() (string, error) { return "1", nil }})
	}}, func(env *Env) {
		for _, i := range []Interceptor{noting("inner"), {}, noting("outer")} {
			env.Intercept(i)
		}
	})
	if got := strings.Join(calls, " "); got != "outer inner outer:step inner:step inner:succeeded outer:succeeded" {
		t.Error(got)
	}
}
