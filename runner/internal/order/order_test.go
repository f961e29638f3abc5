package order

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/store/memstore"
)

// A queue has a store and a picker, and is the batch that it fills.
type queue struct {
	*testing.T
	db      *memstore.Store
	picker  *Picker
	started int64
	refuse  func(store.Candidate) (Verdict, bool)

	room  int
	taken []store.Candidate
}

func newQueue(t *testing.T) *queue {
	t.Parallel()
	db := memstore.New(&memstore.Clock{})
	return &queue{T: t, db: db, picker: NewPicker(db), refuse: func(store.Candidate) (Verdict, bool) { return 0, false }}
}

func (q *queue) start(n int, job string, priority int, key string) {
	for range n {
		q.started++
		run := store.NewRun(fmt.Sprintf("%05d", q.started), job, "0", time.Unix(1, 0))
		run.SetOrder(priority, key, q.started)
		_, _ = q.db.Insert(q.Context(), []*store.Run{run})
	}
}

func (q *queue) Room() int { return q.room }

func (q *queue) Offer(_ context.Context, runs []store.Candidate) (verdicts []Verdict, _ error) {
	for _, run := range runs {
		v, refused := q.refuse(run)
		if q.room == 0 {
			v = Full
		} else if !refused {
			v, q.room, q.taken = Taken, q.room-1, append(q.taken, run)
		}
		verdicts = append(verdicts, v)
	}
	return verdicts, nil
}

// claim takes one batch.
func (q *queue) claim(size int) (_ []store.Candidate, more bool) {
	ctx, now := q.Context(), time.Unix(2, 0)
	s := store.Search{Queues: []store.Queue{store.AnyNode}, Jobs: []string{"x", "y", "z"}, By: now, Limit: size}
	plain, _ := q.db.Candidates(ctx, s)
	s.Queues, q.room, q.taken = []store.Queue{store.AnyTurn}, size, nil
	more, _ = q.picker.Fill(ctx, q, Work{Search: s, Plain: plain, MorePlain: len(plain) == size})
	for _, run := range q.taken {
		if got, _ := q.db.Claim(ctx, store.Claim{IDs: []string{run.ID}, Queues: []store.Queue{run.Queue}, Lease: store.Lease{Claim: fmt.Sprint(rand.Int()), ClaimedAt: now}}); len(got) != 1 {
			q.Fatalf("run %s was taken twice", run.ID)
		}
	}
	return q.taken, more
}

func TestAllThatCanGoGoesByPriorityAndThenInOrderOfKey(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			q, random, want := newQueue(t), rand.New(rand.NewPCG(seed, 0)), 0
			q.refuse = func(run store.Candidate) (Verdict, bool) { return KeyFull, run.Turn.Key == "1" || run.Turn.Key == "4" }
			for range 25 {
				n, key := 1+random.IntN(3)*random.IntN(6), []string{"", "", "1", "2", "3", "4", "5", "6"}[random.IntN(8)]
				if q.start(n, []string{"x", "y", "z"}[random.IntN(3)], random.IntN(3)-1, key); key != "1" && key != "4" {
					want += n
				}
			}
			var all []store.Candidate
			for more := true; more; {
				var batch []store.Candidate
				if batch, more = q.claim(1 + random.IntN(12)); more && len(batch) == 0 {
					t.Fatal("more can go, and none went")
				}
				all = append(all, batch...)
			}
			if len(all) != want || !slices.IsSortedFunc(all, func(a, b store.Candidate) int { return b.Turn.Priority - a.Turn.Priority }) {
				t.Fatalf("got %d of %d runs, which must be by priority: %v", len(all), want, all)
			}
			last := map[string]string{}
			for _, run := range all {
				line := fmt.Sprint(run.Turn.Priority, " ", run.Turn.Key)
				if run.Turn.Key != "" {
					line += run.Job
				}
				if run.ID < last[line] {
					t.Fatalf("run %s came after %s", run.ID, last[line])
				}
				last[line] = run.ID
			}
		})
	}
}

func TestKeysGetEqualShares(t *testing.T) {
	for _, size := range []int{1, 2, 3, 7, 30} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			q := newQueue(t)
			q.start(150, "x", 0, "")
			q.start(150, "x", 0, "a")
			q.start(50, "x", 0, "b")
			q.start(50, "x", 0, "c")
			q.start(50, "y", 0, "d")
			shares := map[string]int{}
			for taken := 0; taken < 150; {
				batch, _ := q.claim(size)
				for _, run := range batch {
					shares[run.Turn.Key]++
				}
				taken += len(batch)
			}
			for _, key := range []string{"", "a", "b", "c", "d"} {
				if shares[key] < 25 || shares[key] > 35 {
					t.Fatalf("got the shares %v, want about 30 each", shares)
				}
			}
		})
	}
}

func TestKeysTakeTurnsUnderALimitOfTheirJob(t *testing.T) {
	q, served := newQueue(t), map[string]bool{}
	for key := range 20 {
		q.start(5, "x", 0, fmt.Sprint(key))
	}
	q.refuse = func(store.Candidate) (Verdict, bool) { return JobFull, len(q.taken) == 2 }
	for range 10 {
		batch, _ := q.claim(10)
		for _, run := range batch {
			served[run.Turn.Key] = true
		}
	}
	if len(served) != 20 {
		t.Errorf("20 runs went to %d of 20 keys", len(served))
	}
}
