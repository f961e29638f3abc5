package node

import (
	"testing"
	"time"

	"github.com/tenure/tenure/runner/internal/attempt"
	"github.com/tenure/tenure/runner/internal/store"
)

func TestAnAttemptThatOutlastsItsLeaseHasATTLForEachLapse(t *testing.T) {
	catalog := NewCatalog()
	catalog.Jobs["outlasting"] = &attempt.Job{OutlastsLease: true}
	var r reprieve
	for _, look := range []struct{ lapsedAt, now, settled int64 }{{0, 100, 1}, {0, 129, 1}, {0, 130, 2}, {200, 300, 1}, {200, 330, 2}} {
		due := time.Unix(look.lapsedAt, 0)
		lapsed := []store.Candidate{{ID: "a", Job: "usual", Due: due}, {ID: "b", Job: "outlasting", Due: due}}
		if got := r.due(lapsed, catalog, time.Unix(look.now, 0), 30*time.Second); int64(len(got)) != look.settled || got[0].ID != "a" {
			t.Errorf("%+v: settled %+v", look, got)
		}
	}
}
