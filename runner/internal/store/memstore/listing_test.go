package memstore

import (
	"testing"

	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/store/storetest"
)

func TestListing(t *testing.T) {
	t.Parallel()
	storetest.Listing(t, func(*testing.T) store.Store { return New(&Clock{}) })
}
