package control

import (
	"testing"
	"time"

	"github.com/tenure/tenure/runner/internal/store"
)

func TestATicketIsVoidOnlyIfAFreshReadOfItsRunSaysSo(t *testing.T) {
	t.Parallel()
	born, key := time.Unix(1000, 0), store.KeyOf("lock")
	ticket := store.LockTicket{ID: "t", Born: born, Claims: 2, Step: "lock"}
	for name, c := range map[string]struct {
		change func(*store.Run)
		void   bool
	}{
		"wanted":                    {func(*store.Run) {}, false},
		"ended":                     {func(r *store.Run) { r.EndedAt = born }, true},
		"ended before a retry":      {func(r *store.Run) { r.EndedAt, r.Claims = born, 1 }, false},
		"unlocked":                  {func(r *store.Run) { r.SetStep(store.UnlockKey(key), store.Step{}) }, true},
		"given up":                  {func(r *store.Run) { r.SetStep(key, store.Step{Ticket: "t", GivenUp: store.ByCancel}) }, true},
		"withdrawn":                 {func(r *store.Run) { r.Steps = map[string]store.Step{store.ResultKey("t"): {Aborted: true}} }, true},
		"forgotten":                 {func(r *store.Run) { r.Steps, r.State = nil, store.Pending }, true},
		"read before it was stored": {func(r *store.Run) { r.Steps = nil }, false},
		"a later run with the id":   {func(r *store.Run) { r.CreatedAt = born.Add(1) }, true},
		"an earlier one":            {func(r *store.Run) { r.CreatedAt, r.Steps = born.Add(-1), nil }, false},
	} {
		run := &store.Run{CreatedAt: born, Status: store.Status{State: store.Running}, Lease: store.Lease{Claims: 2}}
		run.SetStep(key, store.Step{Name: "lock", Ticket: "t"})
		if c.change(run); void(ticket, run, born) != c.void {
			t.Errorf("%s: void is %v", name, !c.void)
		}
	}
	if void(ticket, nil, born.Add(time.Second)) || !void(ticket, nil, born.Add(time.Hour)) {
		t.Error("a run that is not found must count as gone once it can have expired, and not before")
	}
}
