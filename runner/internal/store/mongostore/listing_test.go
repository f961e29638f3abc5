package mongostore

import (
	"testing"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/store/storetest"
)

func TestListing(t *testing.T) {
	t.Parallel()
	storetest.Listing(t, func(t *testing.T) store.Store { return open(t, mongotest.DB(t)) })
}
