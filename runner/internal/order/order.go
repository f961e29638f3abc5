// Package order decides which of the due runs go next: a higher priority first, and within a priority
// the keys in turn. All runs without a key count as one key.
//
// The keys of a level form a ring, which a [Picker] goes round from where it last stopped. It reads
// only the first run of each key, and more only of keys that were given one when the ring is too small
// to fill a batch. So what waits behind a key costs nothing. What a Picker remembers is its own, and
// losing it costs at most one round of fairness.
package order

import (
	"context"
	"slices"
	"time"

	"github.com/tenure/tenure/internal/times"
	"github.com/tenure/tenure/runner/internal/store"
)

// A Verdict is what a batch made of a run.
type Verdict int

// The verdicts.
const (
	Full    Verdict = iota // the batch has no room
	JobFull                // no more of the job can go now
	KeyFull                // no more of the job and key can go now
	Taken
	TakenLast // taken, and then as KeyFull
)

// A Batch collects the runs of one claim.
type Batch interface {
	// Room is the most runs that it can still take.
	Room() int
	// Offer gives a verdict on each run, in order.
	Offer(ctx context.Context, runs []store.Candidate) ([]Verdict, error)
}

// Work is what there is to pick from.
type Work struct {
	// Search has the queues of turns that may have runs, and By is now. Its Limit is ignored.
	store.Search
	// Plain has the first due runs that have no turn, and MorePlain says that there are others.
	Plain     []store.Candidate
	MorePlain bool
}

// A Picker fills batches. It is for one goroutine.
type Picker struct {
	store store.Turns
	// cursors has the last key that had its turn, for the levels that are partway round.
	cursors recent[store.Level, string]
	// keys and levels have when each last had a turn.
	keys   recent[string, time.Time]
	levels recent[store.Level, time.Time]
	last   time.Time
}

// NewPicker returns one that remembers nothing yet.
func NewPicker(s store.Turns) *Picker { return &Picker{store: s} }

// Fill offers runs to the batch, the first to go first, and reports whether more may be able to go.
// It offers a run only when all of higher priority have been taken or cannot go.
func (p *Picker) Fill(ctx context.Context, b Batch, w Work) (more bool, _ error) {
	if len(w.Queues) == 0 {
		verdicts, err := b.Offer(ctx, w.Plain)
		return w.MorePlain || slices.Contains(verdicts, Full), err
	}
	f := &filling{Picker: p, batch: b, work: w, fullJobs: map[string]bool{}}
	for below := store.MaxPriority + 1; ; {
		levels, err := f.levelsBelow(ctx, below)
		if err != nil {
			return false, err
		}
		priority, found := top(levels, below > 0 && len(w.Plain) > 0)
		if !found {
			return false, nil
		}
		levels = slices.DeleteFunc(levels, func(l store.Level) bool { return l.Priority != priority })
		if more, err := f.fill(ctx, priority, levels); more || err != nil {
			return more, err
		}
		below = priority
	}
}

func top(levels []store.Level, plain bool) (priority int, found bool) {
	found = plain
	for _, l := range levels {
		if !found || l.Priority > priority {
			priority, found = l.Priority, true
		}
	}
	return priority, found
}

// served notes that a run was taken.
func (p *Picker) served(run store.Candidate, now time.Time) {
	p.last = times.Latest(p.last, now).Add(time.Nanosecond)
	p.keys.set(run.Turn.Key, p.last)
	p.levels.set(run.Level(), p.last)
}

// merge interleaves lists of runs, each of which keeps its order. The next is always the run whose
// key has waited the longest for a turn, as if all before it were taken.
func (p *Picker) merge(lists [][]store.Candidate, now time.Time) (merged []store.Candidate) {
	lists = slices.DeleteFunc(slices.Clone(lists), func(l []store.Candidate) bool { return len(l) == 0 })
	if len(lists) == 1 {
		return lists[0]
	}
	// Of two lists that begin with the same key, the one whose level has waited longer goes first.
	slices.SortStableFunc(lists, func(a, b []store.Candidate) int {
		return p.levels.get(a[0].Level()).Compare(p.levels.get(b[0].Level()))
	})
	turns, last := map[string]time.Time{}, times.Latest(p.last, now)
	waitingSince := func(run store.Candidate) time.Time {
		turn, had := turns[run.Turn.Key]
		if !had {
			turn = p.keys.get(run.Turn.Key)
		}
		return times.Latest(turn, run.Due)
	}
	for len(lists) > 0 {
		next, since := 0, waitingSince(lists[0][0])
		for i, l := range lists {
			if s := waitingSince(l[0]); s.Before(since) || s.Equal(since) && goesFirst(l[0], lists[next][0]) {
				next, since = i, s
			}
		}
		list := lists[next]
		last = last.Add(time.Nanosecond)
		merged, turns[list[0].Turn.Key] = append(merged, list[0]), last
		if lists = slices.Delete(lists, next, next+1); len(list) > 1 {
			lists = append(lists, list[1:])
		}
	}
	return merged
}

// goesFirst breaks a tie between two keys that became due in the same millisecond.
func goesFirst(a, b store.Candidate) bool { return a.Turn.Key != b.Turn.Key && a.Turn.Seq < b.Turn.Seq }

// A recent is a map that forgets what has not been set for long. The zero value is empty.
type recent[K comparable, V any] struct{ young, old map[K]V }

func (r *recent[K, V]) get(key K) V {
	if v, ok := r.young[key]; ok {
		return v
	}
	return r.old[key]
}

func (r *recent[K, V]) set(key K, v V) {
	const generation = 10_000
	if r.young == nil || len(r.young) == generation {
		r.young, r.old = map[K]V{}, r.young
	}
	r.young[key] = v
}
