package rate

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/tenure/tenure/runner/internal/store"
)

// Nodes reserve, begin some of their attempts late or never, and settle late or never.
func TestNoWindowHasTooManyAndTheLimitIsReached(t *testing.T) {
	t.Parallel()
	const slack, steps = 50 * time.Millisecond, 6000
	for _, limit := range []store.Limit{{Max: 1, Per: 100 * time.Millisecond}, {Max: 20, Per: 200 * time.Millisecond}, {Max: 400, Per: time.Second}} {
		random, start := rand.New(rand.NewPCG(1, uint64(limit.Max))), time.Unix(1e9, 0)
		var w store.Window
		var begins []time.Time
		settles := map[int][]func(time.Time){}
		for step := range steps {
			now := start.Add(time.Duration(step) * time.Millisecond)
			for _, settle := range settles[step] {
				settle(now)
			}
			n := min(Free(&w, limit, now), 1+random.IntN(2))
			if n == 0 {
				if opens, sure := Opens(&w, limit, now); !opens.After(now) || sure && Free(&w, limit, opens.Add(-1)) > 0 || Free(&w, limit, opens) == 0 {
					t.Fatalf("%v: a full window opens at %v: %v", limit, opens, w.Uses)
				}
				continue
			}
			id, delay, begun := strconv.Itoa(step), random.IntN(10), n-random.IntN(10)/9
			Reserve(&w, limit, id, n, now, now.Add(slack))
			begins = append(begins, slices.Repeat([]time.Time{now.Add(time.Duration(delay) * time.Millisecond)}, begun)...)
			if at := step + delay + 1; random.IntN(20) > 0 {
				settles[at] = append(settles[at], func(now time.Time) {
					if !Settle(&w, limit, id, begun, now, now) || Settle(&w, limit, id, begun, now, now) {
						t.Errorf("%v: a reservation must be settled once", limit)
					}
				})
			}
			if len(w.Uses) > maxUses {
				t.Fatalf("%v: %d uses", limit, len(w.Uses))
			}
		}
		slices.SortFunc(begins, time.Time.Compare)
		for i := limit.Max; i < len(begins); i++ {
			if apart := begins[i].Sub(begins[i-limit.Max]); apart < limit.Per {
				t.Fatalf("%v: %d began within %v", limit, limit.Max+1, apart)
			}
		}
		if most := limit.Max * int(steps*time.Millisecond/limit.Per); len(begins) < most*85/100 {
			t.Errorf("%v: %d began, and %d could have", limit, len(begins), most)
		}
	}
}
