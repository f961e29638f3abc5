package mongostore

import (
	"fmt"
	"testing"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner/internal/store"
)

func TestTurnsAreTheSameWhereTheServerCannotSkipKeys(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	m, err := Open(ctx, mongotest.DB(t), "default", mongotest.Patience)
	if err != nil {
		t.Fatal(err)
	}
	var runs []*store.Run
	for i := range 200 {
		run := store.NewRun(fmt.Sprint(i), fmt.Sprint("job", i%2), "0", m.Clock.Now())
		run.SetOrder(i%3/2, fmt.Sprint("key", min(i%50, 9)), int64(i))
		runs = append(runs, run)
	}
	if _, err := m.Insert(ctx, runs); err != nil {
		t.Fatal(err)
	}
	walk := func() string {
		levels, err := m.Levels(ctx, store.AnyTurn, []string{"job0", "job1"}, 1)
		found := fmt.Sprint(levels, err)
		for s := (store.KeySearch{Level: levels[1], By: store.Never(), Limit: 2}); ; {
			page, err := m.Heads(ctx, s)
			for _, run := range page.Runs {
				found += " " + run.ID
			}
			if s.After = page.Next; s.After == "" {
				return fmt.Sprintln(found, err)
			}
		}
	}
	const want = "[{any-turn job0 0} {any-turn job1 0}] <nil> 1 3 55 7 9 <nil>\n"
	skipping := walk()
	m.sharded = true
	seeking := walk()
	if err := m.runs.Indexes().DropOne(ctx, m.index("turns")); err != nil {
		t.Fatal(err)
	}
	if unindexed := walk(); skipping != want || seeking != want || unindexed != want {
		t.Errorf("skipping, seeking and without the index:\n%s%s%swant %s", skipping, seeking, unindexed, want)
	}
}
