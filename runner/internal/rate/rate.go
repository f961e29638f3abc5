// Package rate keeps a sliding window of the attempts that count against a rate limit. It has no
// clock and does no I/O.
//
// A node reserves attempts before it claims their runs, and they count as if they began at the last
// moment that it may begin them. It then settles: how many began, and by when. So the limit holds for
// the times at which jobs are really called, however slow a claim is, and if the node dies.
package rate

import (
	"slices"
	"time"

	"github.com/tenure/tenure/internal/times"
	"github.com/tenure/tenure/runner/internal/store"
)

// maxUses bounds a window's document. Past it, neighbours are merged into the later of the two.
const maxUses = 100

// Free is how many attempts may begin now.
func Free(w *store.Window, limit store.Limit, now time.Time) int {
	free := limit.Max
	for _, use := range w.Uses {
		if use.Until.After(now) {
			free -= use.N
		}
	}
	return max(free, 0)
}

// Opens is the earliest time at which a window that is full can have room. It is not sure, if that
// depends on a reservation that may yet be settled.
func Opens(w *store.Window, limit store.Limit, now time.Time) (at time.Time, sure bool) {
	at, sure = store.Never(), true
	for _, use := range w.Uses {
		if use.Until.After(now) {
			at = times.Earliest(at, use.Until)
			sure = sure && (use.Reservation == "" || !use.Until.Add(-limit.Per).After(now))
		}
	}
	return at, sure
}

// Reserve counts n attempts that will begin by a time, or not at all.
func Reserve(w *store.Window, limit store.Limit, reservation string, n int, now, beginBy time.Time) {
	w.Uses = append(w.Uses, store.Use{N: n, Until: store.Ceil(beginBy.Add(limit.Per)), Reservation: reservation})
	tidy(w, now)
}

// Settle replaces a reservation by the n attempts that had begun by a time. It reports false, and
// changes nothing, if the window lacks the reservation.
func Settle(w *store.Window, limit store.Limit, reservation string, n int, now, begunBy time.Time) bool {
	i := slices.IndexFunc(w.Uses, func(use store.Use) bool { return use.Reservation == reservation })
	if i >= 0 {
		w.Uses[i] = store.Use{N: n, Until: store.Ceil(begunBy.Add(limit.Per))}
		tidy(w, now)
	}
	return i >= 0
}

func tidy(w *store.Window, now time.Time) {
	w.Uses = slices.DeleteFunc(w.Uses, func(use store.Use) bool { return use.N == 0 || !use.Until.After(now) })
	slices.SortStableFunc(w.Uses, func(a, b store.Use) int { return a.Until.Compare(b.Until) })
	for len(w.Uses) > maxUses && mergeCheapest(w) {
	}
	if w.ExpiresAt = now; len(w.Uses) > 0 {
		w.ExpiresAt = w.Uses[len(w.Uses)-1].Until
	}
}

// mergeCheapest merges the two settled neighbours that keep the fewest attempts waiting for the
// shortest time, and reports whether there were any.
func mergeCheapest(w *store.Window) bool {
	best, least := -1, 0.0
	for i, later := range w.Uses[1:] {
		earlier := w.Uses[i]
		cost := later.Until.Sub(earlier.Until).Seconds() * float64(earlier.N+later.N)
		if earlier.Reservation == "" && later.Reservation == "" && (best < 0 || cost < least) {
			best, least = i, cost
		}
	}
	if best >= 0 {
		w.Uses[best+1].N += w.Uses[best].N
		w.Uses = slices.Delete(w.Uses, best, best+1)
	}
	return best >= 0
}
