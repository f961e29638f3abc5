package memstore

import (
	"testing"
	"time"

	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/store/storetest"
)

func TestRuns(t *testing.T) {
	t.Parallel()
	storetest.Runs(t, func(*testing.T) store.Store { return New(&Clock{now: time.Now()}) })
}
