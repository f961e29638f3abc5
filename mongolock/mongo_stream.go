package mongolock

import (
	"context"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/internal/driver"
)

// streamPipeline leaves out renewals, and arrivals unless they are asked for.
func streamPipeline(arrivals bool) bson.A {
	has := func(path string) bson.D { return field("updateDescription."+path, field("$exists", true)) }
	wanted := bson.A{
		field("operationType", field("$nin", bson.A{"insert", "update"})),
		has("removedFields.0"),
		has("updatedFields.claims"),
		has("updatedFields.revokedAt"),
	}
	if arrivals {
		wanted = append(wanted, field("operationType", "insert"), has("updatedFields.fenceToken"))
	}
	return bson.A{
		field("$match", op("$or", wanted...)),
		field("$project", bson.D{{Key: "operationType", Value: 1}, {Key: "documentKey", Value: 1}, {Key: "updateDescription", Value: 1}}),
	}
}

// stream is a streamFunc.
func (s *mongoStore) stream(ctx context.Context, arrivals bool, sink *hub) {
	driver.Stream{
		Collection: s.coll, Pipeline: streamPipeline(arrivals),
		Opened: sink.opened, Closed: sink.closed, Drained: sink.delay,
		Event: func(event bson.Raw) {
			if name, ok := event.Lookup("documentKey", "_id").StringValueOK(); ok {
				sink.publish(name, decodeChange(event))
			}
		},
	}.Follow(ctx)
}

// decodeChange reads an event. The server reports a write in whichever form is
// shortest, so a removal can also come as a whole new set of claims, or a
// whole new document.
func decodeChange(raw bson.Raw) change {
	var event struct {
		Type   string `bson:"operationType"`
		Update struct {
			Set     bson.Raw `bson:"updatedFields"`
			Removed []string `bson:"removedFields"`
		} `bson:"updateDescription"`
	}
	if err := bson.Unmarshal(raw, &event); err != nil {
		return change{unknown: true}
	}
	if event.Type != "update" {
		return change{unknown: event.Type != "insert"}
	}
	set, err := event.Update.Set.Elements()
	news := change{unknown: err != nil}
	for _, element := range set {
		key := element.Key()
		if id, ok := strings.CutPrefix(key, "claims."); ok && !strings.Contains(id, ".") {
			doc, _ := element.Value().DocumentOK()
			token, ok := doc.Lookup("token").AsInt64OK()
			news.added, news.unknown = append(news.added, claimRef{id: id, token: token}), news.unknown || !ok
		}
		news.unknown = news.unknown || key == "claims" || key == "revokedAt"
	}
	for _, path := range event.Update.Removed {
		if id, ok := strings.CutPrefix(path, "claims."); ok {
			news.removed = append(news.removed, id)
		}
	}
	return news
}
