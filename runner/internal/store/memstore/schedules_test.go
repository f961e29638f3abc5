package memstore

import (
	"testing"

	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/store/storetest"
)

func TestSchedules(t *testing.T) {
	t.Parallel()
	storetest.Schedules(t, func(*testing.T) store.Schedules { return &schedules{} })
}
