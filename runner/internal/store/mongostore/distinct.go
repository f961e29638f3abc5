package mongostore

import (
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/runner/internal/store"
)

// distinctPage reads a page in which no run is twice. A scan meets a run again if a renewal
// has moved it in the index meanwhile. A page that is short for that would pass for the last, so it
// is read again with room for the repeats.
func distinctPage(q store.RunQuery, read func(store.RunQuery) ([]bson.Raw, error)) ([]bson.Raw, error) {
	for wanted := q.Limit; ; q.Limit *= 2 {
		page, err := read(q)
		last := len(page) < q.Limit
		page = slices.CompactFunc(page, func(a, b bson.Raw) bool { return a.Lookup("_id").Equal(b.Lookup("_id")) })
		if err != nil || last || len(page) >= wanted {
			return page[:min(len(page), wanted)], err
		}
	}
}
