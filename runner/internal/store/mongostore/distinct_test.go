package mongostore

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/runner/internal/store"
)

func TestARunThatAScanMeetsTwiceIsListedOnceAndShortensNoPage(t *testing.T) {
	for scanned, want := range map[string]string{"aa": "a", "aabcd": "abc", "aabb": "ab", "abcd": "abc"} {
		page, err := distinctPage(store.RunQuery{Limit: 3}, func(q store.RunQuery) (raws []bson.Raw, _ error) {
			for _, id := range scanned[:min(len(scanned), q.Limit)] {
				raw, _ := bson.Marshal(bson.M{"_id": string(id)})
				raws = append(raws, raw)
			}
			return raws, nil
		})
		got := ""
		for _, raw := range page {
			got += raw.Lookup("_id").StringValue()
		}
		if got != want || err != nil {
			t.Errorf("of %s the page is %s (%v), want %s", scanned, got, err, want)
		}
	}
}
