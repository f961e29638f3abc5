package schedule

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/tenure/tenure/runner/cron"
	"github.com/tenure/tenure/runner/internal/store"
)

// A leader looks at a schedule after random gaps, and a run blocks it at random. Whatever the
// policies, every tick is started once or counted, and never early.
func TestEveryTickIsAccountedFor(t *testing.T) {
	t.Parallel()
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		pick := func(options ...string) string { return options[random.IntN(len(options))] }
		begin := time.Date(2030, 3, 30, 23, 0, 0, 0, time.UTC).Add(time.Duration(random.Int64N(int64(3 * time.Hour))))
		s := &store.Schedule{Firing: store.Firing{Cursor: begin}, Spec: store.Spec{
			Expr: pick("@every 7s", "*/5 * * * * *", "*/2 * * * *", "0,30 2 * * *"), Zone: pick("UTC", "Europe/Berlin"),
			Overlap: pick("skip", "buffer-one", "buffer-all", "replace", "allow"), CatchUp: pick("latest", "all", "none"),
			Window: time.Duration(random.IntN(2)) * time.Minute, Jitter: time.Duration(random.IntN(2)) * time.Hour,
		}}
		if random.IntN(3) == 0 {
			s.Spec.Start, s.Spec.End = begin.Add(time.Minute).Truncate(time.Minute), begin.Add(time.Hour).Truncate(time.Minute)
		}
		c, err := Parse(s.Spec)
		if err != nil {
			t.Fatal(err)
		}
		var started []time.Time
		now, f := begin, &s.Firing
		for range 30 {
			now = now.Add(time.Duration(math.Exp(random.Float64()*9) * float64(time.Second)))
			recordTicks(s, c, now)
			if len(f.Pending) > maxPending || !nextTick(s, c).After(now) {
				t.Fatalf("seed %d: %d ticks wait, and the next is %v at %v", seed, len(f.Pending), nextTick(s, c), now)
			}
			if random.IntN(2) == 0 {
				yield(s, c, []blocker{{createdAt: now.Add(-time.Duration(random.IntN(20)) * time.Second), lost: random.IntN(5) == 0}}, now)
				continue
			}
			for _, tick := range nextToStart(s, c, now) {
				if startOf(s, c, tick.At).After(now) || len(started) > 0 && !tick.At.After(started[len(started)-1]) {
					t.Fatalf("seed %d: tick %v starts at %v, after %v", seed, tick.At, now, started)
				}
				started, f.Pending = append(started, tick.At), f.Pending[1:]
			}
		}
		var ticks []time.Time
		for tick := c.Next(begin); !tick.After(now); tick = c.Next(tick) {
			if !tick.Before(s.Spec.Start) && (s.Spec.End.IsZero() || !tick.After(s.Spec.End)) {
				ticks = append(ticks, tick)
			}
		}
		if accounted := len(started) + len(f.Pending) + int(f.Skipped+f.Dropped); accounted != len(ticks) {
			t.Fatalf("seed %d: %d of %d ticks are accounted for: %+v", seed, accounted, len(ticks), s.Spec)
		}
		for _, tick := range started {
			if _, found := slices.BinarySearchFunc(ticks, tick, time.Time.Compare); !found {
				t.Fatalf("seed %d: %v is no tick", seed, tick)
			}
		}
	}
}

func parsed(t *testing.T, expr string) *cron.Schedule {
	t.Helper()
	c, err := cron.Parse(expr)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestAJitteredTickIsJudgedAtItsStart(t *testing.T) {
	t.Parallel()
	c := parsed(t, "@every 6s")
	for tick := time.Unix(6, 0); tick.Unix() < 600; tick = c.Next(tick) {
		s := &store.Schedule{Name: "s", Spec: store.Spec{Overlap: store.OverlapSkip, Jitter: time.Hour}}
		s.Firing = store.Firing{Cursor: tick, Pending: []store.Tick{{At: tick}}}
		start, running := startOf(s, c, tick), []blocker{{createdAt: tick.Add(-time.Second)}}
		early := start.Add(-time.Millisecond)
		if yield(s, c, running, early); s.Firing.Skipped != 0 || len(nextToStart(s, c, early)) != 0 {
			t.Fatalf("tick %d was started or skipped before its start", tick.Unix())
		}
		if look := nextLook(s, c, early, store.Never()); !look.Equal(start) || !start.Before(c.Next(tick)) {
			t.Fatalf("tick %d starts at %v, and the leader looks at %v", tick.Unix(), start, look)
		}
		if yield(s, c, running, start); s.Firing.Skipped != 1 {
			t.Fatalf("tick %d was not skipped at its start", tick.Unix())
		}
	}
}

func TestWhichTicksWaitForAnUnfinishedRun(t *testing.T) {
	t.Parallel()
	times := parsed(t, "@every 1s")
	for _, c := range []struct {
		overlap    string
		blockerAt  int64
		lost       bool
		queuedHead bool
		want       string
	}{
		{overlap: store.OverlapSkip, want: "[] false"},
		{overlap: store.OverlapSkip, lost: true, want: "[3] false"},
		{overlap: store.OverlapSkip, blockerAt: 4, want: "[3] false"},
		{overlap: store.OverlapSkip, queuedHead: true, want: "[1] false"},
		{overlap: store.OverlapBufferOne, want: "[1] false"},
		{overlap: store.OverlapBufferOne, queuedHead: true, want: "[1 2] false"},
		{overlap: store.OverlapBufferAll, want: "[1 2 3] false"},
		{overlap: store.OverlapReplace, want: "[3] true"},
		{overlap: store.OverlapReplace, queuedHead: true, want: "[1 3] false"},
	} {
		s := &store.Schedule{Spec: store.Spec{Overlap: c.overlap}}
		s.Firing.Pending = []store.Tick{{At: time.Unix(1, 0), Queued: c.queuedHead}, {At: time.Unix(2, 0)}, {At: time.Unix(3, 0)}}
		replace := yield(s, times, []blocker{{createdAt: time.Unix(c.blockerAt, 0), lost: c.lost}}, time.Unix(5, 0))
		var waiting []int64
		for _, tick := range s.Firing.Pending {
			waiting = append(waiting, tick.At.Unix())
		}
		if got := fmt.Sprint(waiting, replace); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestJitterIsFixedAndSpread(t *testing.T) {
	t.Parallel()
	tick := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	var tenths [10]int
	for i := range 1000 {
		name := fmt.Sprint("customer ", i)
		delay := jitter(name, tick, time.Minute)
		if again := jitter(name, tick.In(time.FixedZone("", 3600)), time.Minute); again != delay {
			t.Fatalf("%s: %v, then %v", name, delay, again)
		}
		tenths[delay/(6*time.Second)]++
	}
	if slices.Min(tenths[:]) < 60 {
		t.Errorf("delays by tenths of the limit: %v", tenths)
	}
}
