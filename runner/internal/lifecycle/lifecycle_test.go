package lifecycle

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/store"
)

func TestRetryDelays(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		policy Backoff
		want   string
	}{
		{Backoff{}, "[1s 2s 4s 8s 16s 32s 1m0s 1m0s 1m0s]"},
		{Backoff{MaxAttempts: 1}, "[]"},
		{Backoff{MaxAttempts: 3, FirstDelay: time.Hour}, "[1h0m0s 1h0m0s]"},
		{Backoff{MaxAttempts: 4, FirstDelay: time.Minute, Factor: 10, MaxDelay: time.Hour}, "[1m0s 10m0s 1h0m0s]"},
		{Backoff{MaxAttempts: 3, Factor: math.Inf(1), MaxDelay: math.MaxInt64}, "[1s 876000h0m0s]"},
	} {
		exact := c.policy
		exact.Jitter = -1
		var delays []time.Duration
		for delay, retry := exact.After(1, 0.5); retry; delay, retry = exact.After(len(delays)+1, 0.5) {
			delays = append(delays, delay)
			if jittered, _ := c.policy.After(len(delays), 0.999); jittered >= delay || jittered < delay/10*8 {
				t.Errorf("%+v: %v with jitter is %v", c.policy, delay, jittered)
			}
		}
		if got := fmt.Sprint(delays); got != c.want {
			t.Errorf("%+v: got %s, want %s", c.policy, got, c.want)
		}
	}
}

// A walk takes one run through random events.
type walk struct {
	*rand.Rand
	run    *store.Run
	now    time.Time
	policy Policy
	// streak counts the failures since the run last stored a step or was retried.
	streak int
}

func (w *walk) event() Event {
	w.now = w.now.Add(time.Second)
	kinds := []Kind{Claimed, Claimed, Claimed, Released, Parked, Returned, Failed, Failed, Failed, Cancelled, Retried, Reported}
	e := Event{
		Kind: kinds[w.IntN(len(kinds))], Policy: w.policy, Wake: w.now.Add(time.Hour), Seen: w.run.Version, Output: "1",
		Moment: Moment{Now: w.now, Latest: w.now, TTL: time.Minute, Retention: time.Hour, Random: w.Float64()},
	}
	classes := []failure.Class{failure.Retryable, failure.Retryable, failure.Retryable, failure.Interruption, failure.Final}
	e.Err = failure.New(classes[w.IntN(len(classes))], "code", "no")
	return e
}

// work stores a memo as an attempt would.
func (w *walk) work() {
	name := fmt.Sprint(len(w.run.Steps), w.now.Unix())
	memo := store.Step{Name: name, Kind: store.KindStep, StartedAt: w.now, EndedAt: w.now}
	switch PhaseOf(w.run) {
	case Executing:
		memo.Kind = []string{store.KindStep, store.KindStep, store.KindSignal, store.KindCompensation}[w.IntN(4)]
		if memo.Kind == store.KindSignal {
			memo.GivenUp, memo.Failure, w.run.Format = store.ByDeadline, &store.Failure{}, store.Format2
		} else {
			w.streak = 0
		}
	case Unwinding:
		memo.Kind = store.KindUndo
	default:
		return
	}
	w.run.SetStep(store.KeyOf(name), memo)
}

// broken says which rule a move breaks, or returns "".
func (w *walk) broken(before *store.Run, e Event) string {
	run, phase := w.run, PhaseOf(w.run)
	succeeded := func(run *store.Run) []string {
		return slices.DeleteFunc(slices.Sorted(maps.Keys(run.Steps)), func(key string) bool { return run.Steps[key].Failure != nil })
	}
	spends := e.Kind == Failed && PhaseOf(before) == Executing && (e.Err.Class != failure.Interruption || w.policy.NoResume)
	if spends {
		w.streak++
	} else if e.Kind == Retried {
		w.streak = 0
	}
	for rule, holds := range map[string]bool{
		"only an ended run is in no queue, and only it expires": (phase == Ended) == (run.Queue == "") && (phase == Ended) != run.ExpiresAt.IsZero(),
		"a held run is under a lease":                           run.Queue != store.Held || run.Due.After(w.now) || e.Kind == Reported,
		"a child reports before it is retired":                  phase != Ended || run.Parent == nil || e.Kind == Reported,
		"an outcome changes only by a retry":                    !before.Ended() || e.Kind == Retried || run.State == before.State,
		"only an unfinished run has the slot":                   run.Slot == (run.Origin != nil && !run.Ended()),
		"a run that waits does not sleep on a message":          phase != Queued || !run.Due.After(w.now) || e.Kind == Failed || e.Kind == Parked,
		"no success is forgotten":                               slices.Equal(succeeded(before), succeeded(run)),
		"only a failure spends an attempt":                      e.Kind == Retried || (run.Failures == before.Failures+1) == spends,
		"the policy counts failures without progress": !spends || run.Cancel || e.Err.Class == failure.Final ||
			(run.Failure != nil) == (w.streak >= w.policy.Backoff.MaxAttempts),
		"a run with compensations unwinds before it fails": !run.Ended() || before.Ended() || run.Failure == nil ||
			len(run.StepsOfKind(store.KindCompensation)) == 0 || PhaseOf(before) == Unwinding,
		"a compensated run is not retried": e.Kind != Retried || len(run.StepsOfKind(store.KindUndo)) == 0,
		"the format is the oldest":         run.Format == run.OldestFormat(),
	} {
		if !holds {
			return rule
		}
	}
	return ""
}

func TestRandomEventsKeepTheRules(t *testing.T) {
	t.Parallel()
	seen := map[string]bool{}
	for seed := range uint64(300) {
		w := &walk{Rand: rand.New(rand.NewPCG(seed, 0)), now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
		w.policy, w.run = Policy{Backoff: Backoff{MaxAttempts: 1 + w.IntN(3)}, NoResume: w.IntN(4) == 0}, store.NewRun("id", "job", "0", w.now)
		switch w.IntN(3) {
		case 0:
			w.run.Parent = &store.Parent{}
		case 1:
			w.run.Origin, w.run.Slot = &store.Origin{Exclusive: true}, true
		}
		for range 80 {
			if w.IntN(6) == 0 {
				w.work()
			}
			before, e := *w.run, w.event()
			before.Steps = maps.Clone(before.Steps)
			move, err := Next(w.run, e)
			if !reflect.DeepEqual(&before, w.run) {
				t.Fatalf("seed %d: Next changed the run", seed)
			}
			if err != nil {
				w.run.Cancel = w.run.Cancel || errors.Is(err, ErrMustAsk) && w.IntN(3) == 0
				continue
			}
			move.Apply(w.run)
			seen[fmt.Sprint(PhaseOf(&before), " ", e.Kind)] = true
			if rule := w.broken(&before, e); rule != "" {
				t.Fatalf("seed %d: %s, %s: broken: %s\n%+v\n%+v", seed, PhaseOf(&before), e.Kind, rule, before.Status, w.run.Status)
			}
		}
	}
	if len(seen) != 13 {
		t.Errorf("the moves that were made: %v", slices.Sorted(maps.Keys(seen)))
	}
}
