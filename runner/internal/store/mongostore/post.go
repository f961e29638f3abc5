package mongostore

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/runner/internal/store"
)

// Post implements store.Runs.
func (m *Store) Post(ctx context.Context, id string, msg store.Message) (bool, error) {
	if msg.Report != nil {
		return m.report(ctx, id, msg)
	}
	var conditions bson.D
	require := func(field string, condition bson.M) {
		conditions = append(conditions, bson.E{Key: field, Value: condition})
	}
	set := bson.M{"version": versionAfter(1), "due": woken(msg.At, store.Waiting)}
	switch {
	case msg.Cancel:
		set["cancel"], set["due"] = true, woken(msg.At, store.Waiting, store.Pending)
	case msg.Signal != nil:
		set["inbox"] = appended("inbox", versioned(msg.Signal, 1))
		require("$expr", bson.M{"$and": bson.A{smaller("$$ROOT", store.MaxPostedBytes), bson.M{"$lt": bson.A{bson.M{"$size": unread()}, store.MaxInbox}}}})
		if msg.SignalKey != "" {
			set["signalKeys"] = appended("signalKeys", bson.M{"$literal": msg.SignalKey})
			require("signalKeys", bson.M{"$ne": msg.SignalKey})
		}
	default:
		ticket := msg.Grant.Result.Ticket
		result := "steps." + store.ResultKey(ticket)
		set[result] = versioned(msg.Grant.Result, 1)
		require("steps."+msg.Grant.Key+".ticket", bson.M{"$eq": ticket})
		require(result, bson.M{"$exists": false})
	}
	if msg.Start != "" {
		require("job", bson.M{"$eq": msg.Start})
	}
	if msg.Start == "" || !InTransaction(ctx) {
		defer m.transactions.unblock(ctx)()
		ctx = driver.WithoutSession(ctx)
	}
	return m.post(ctx, id, conditions, set)
}

// post sets fields of a run that has not ended, to the values of expressions.
func (m *Store) post(ctx context.Context, id string, conditions bson.D, set bson.M) (bool, error) {
	filter := append(byID(id), bson.E{Key: "v", Value: readable()}, bson.E{Key: "endedAt", Value: bson.M{"$exists": false}})
	return matched(m.runs.UpdateOne(ctx, append(filter, conditions...), bson.A{bson.M{"$set": set}}, options.UpdateOne().SetHint(idIndex)))
}

// woken is the due time of a run that is to go on by a time if it is in one of the states.
func woken(by time.Time, states ...string) bson.M {
	return bson.M{"$cond": bson.A{bson.M{"$in": bson.A{"$state", states}}, bson.M{"$min": bson.A{"$due", by}}, "$due"}}
}

// versionAfter is the run's version once it has so many more messages.
func versionAfter(messages int) bson.M { return bson.M{"$add": bson.A{"$version", messages}} }

// versioned is the nth message of a write, with its place among the run's. It stays data even where it
// begins with "$".
func versioned[T any](message T, n int) bson.M {
	return bson.M{"$mergeObjects": bson.A{bson.M{"$literal": message}, bson.M{"version": versionAfter(n)}}}
}

func smaller(document string, bytes int) bson.M {
	return bson.M{"$lt": bson.A{bson.M{"$bsonSize": document}, bytes}}
}

func orEmpty(field string) bson.M { return bson.M{"$ifNull": bson.A{"$" + field, bson.A{}}} }

func appended(field string, value bson.M) bson.M {
	return bson.M{"$concatArrays": bson.A{orEmpty(field), bson.A{value}}}
}

func those(array, condition bson.M) bson.M {
	return bson.M{"$filter": bson.M{"input": array, "cond": condition}}
}

// unread is the inbox without its gaps.
func unread() bson.M { return those(orEmpty("inbox"), bson.M{"$ne": bson.A{"$$this.id", ""}}) }
