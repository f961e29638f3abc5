package mongostore

import (
	"testing"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/store/storetest"
)

func TestSchedules(t *testing.T) {
	t.Parallel()
	storetest.Schedules(t, func(t *testing.T) store.Schedules {
		m, err := Open(t.Context(), mongotest.DB(t), "default", mongotest.Patience)
		if err != nil {
			t.Fatal(err)
		}
		return m
	})
}
