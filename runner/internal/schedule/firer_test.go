package schedule

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/store/memstore"
	"github.com/tenure/tenure/runner/internal/wake"
)

var errCrash = errors.New("the leader died")

// crashing is a store whose leader dies now and then, before or after a write.
type crashing struct {
	Store
	dies func() bool
}

func crashAround[T any](s crashing, write func() (T, error)) (result T, err error) {
	if s.dies() {
		return result, errCrash
	}
	if result, err = write(); s.dies() {
		return result, errCrash
	}
	return result, err
}

func (s crashing) Insert(ctx context.Context, runs []*store.Run) ([]store.Inserted, error) {
	return crashAround(s, func() ([]store.Inserted, error) { return s.Store.Insert(ctx, runs) })
}

func (s crashing) SaveSchedules(ctx context.Context, schedules []*store.Schedule, term int64, edit bool) ([]*store.Schedule, error) {
	return crashAround(s, func() ([]*store.Schedule, error) { return s.Store.SaveSchedules(ctx, schedules, term, edit) })
}

type lastingTerm int64

func (t lastingTerm) Token() int64 { return int64(t) }
func (lastingTerm) Err() error     { return nil }

// A world is one schedule under a succession of leaders, with a node that executes its runs.
type world struct {
	*testing.T
	db       *memstore.Store
	clock    *memstore.Clock
	executed map[string]int
}

func (w *world) check(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// executeAll ends the unfinished runs.
func (w *world) executeAll() {
	ctx := w.Context()
	runs, err := w.db.UnfinishedRuns(ctx, []string{"s"})
	w.check(errors.Join(err, Begin(ctx, w.db, runs)))
	for _, run := range runs {
		w.executed[run.ID]++
		now := w.clock.Now()
		_, err := w.db.Move(ctx, store.Move{From: run.Hold(), To: store.Status{State: store.Succeeded, EndedAt: now}})
		w.check(err)
	}
}

// expiring is the world's store, as if runs expired the moment that they end.
type expiring struct {
	Store
	*world
}

func (s expiring) Insert(ctx context.Context, runs []*store.Run) ([]store.Inserted, error) {
	for _, run := range runs {
		if s.executed[run.ID] > 0 {
			s.Fatalf("%s would run again", run.ID)
		}
	}
	return s.Store.Insert(ctx, runs)
}

func TestEveryTickRunsOnceThoughLeadersDieAndRunsExpire(t *testing.T) {
	t.Parallel()
	const ticks = 40
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		begin := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
		w := &world{T: t, clock: &memstore.Clock{}, executed: map[string]int{}}
		w.db = memstore.New(w.clock)
		w.clock.AdvanceTo(begin)
		end := begin.Add(ticks * time.Minute)
		declared := Declarations{"s": {Since: begin, Spec: store.Spec{
			Job: "job", Expr: "* * * * *", Zone: "UTC", End: end, CatchUp: store.CatchUpAll,
			Overlap: []string{store.OverlapBufferAll, store.OverlapAllow}[random.IntN(2)], Jitter: time.Duration(random.IntN(2)) * time.Minute,
		}}}
		f := NewFirer(FirerConfig{
			Config: Config{
				Store: crashing{expiring{w.db, w}, func() bool { return w.clock.Now().Before(end) && random.IntN(5) == 0 }},
				Clock: w.clock, Log: slog.New(slog.DiscardHandler),
				Declared: func() Declarations { return declared }, Announce: func(store.Event) {},
			},
			Count: func(context.Context, string, string, int64) {}, Poller: &wake.Poller{},
			Scope: func() store.Scope { return store.AllSchedules },
		})
		leader := &declarer{Config: f.cfg.Config, term: 1}
		for w.clock.Now().Before(end.Add(2 * time.Hour)) {
			if err := f.look(t.Context(), lastingTerm(leader.term), leader); errors.Is(err, errCrash) {
				leader = &declarer{Config: f.cfg.Config, term: leader.term + 1}
			} else {
				w.check(err)
			}
			if random.IntN(3) > 0 {
				w.executeAll()
			}
			w.clock.AdvanceTo(w.clock.Now().Add(time.Duration(random.IntN(60)) * time.Second))
		}
		s, err := w.db.GetSchedule(t.Context(), "s")
		if w.check(err); len(w.executed) != ticks || s.Firing.Fired != ticks || len(s.Firing.Pending)+len(s.Begun) != 0 {
			t.Fatalf("seed %d: %d ticks ran, and the schedule has %+v with the marks %v", seed, len(w.executed), s.Firing, s.Begun)
		}
	}
}
