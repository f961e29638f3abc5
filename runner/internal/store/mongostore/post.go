package mongostore

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/runner/internal/store"
)

// Post implements store.Runs.
func (m *Store) Post(ctx context.Context, id string, msg store.Message) (bool, error) {
	filter := append(byID(id), bson.E{Key: "v", Value: readable()}, bson.E{Key: "endedAt", Value: bson.M{"$exists": false}})
	require := func(field string, condition bson.M) { filter = append(filter, bson.E{Key: field, Value: condition}) }
	set := bson.M{"version": nextVersion()}
	wakes := []string{store.Waiting}
	switch {
	case msg.Cancel:
		set["cancel"] = true
		wakes = append(wakes, store.Pending)
	case msg.Signal != nil:
		set["inbox"] = appended("inbox", versioned(msg.Signal))
		require("$expr", bson.M{"$and": bson.A{smaller("$$ROOT", store.MaxPostedBytes), bson.M{"$lt": bson.A{bson.M{"$size": unread()}, store.MaxInbox}}}})
		if msg.SignalKey != "" {
			set["signalKeys"] = appended("signalKeys", bson.M{"$literal": msg.SignalKey})
			require("signalKeys", bson.M{"$ne": msg.SignalKey})
		}
	case msg.Grant != nil:
		ticket := msg.Grant.Result.Ticket
		result := "steps." + store.ResultKey(ticket)
		set[result] = versioned(msg.Grant.Result)
		require("steps."+msg.Grant.Key+".ticket", bson.M{"$eq": ticket})
		require(result, bson.M{"$exists": false})
	default:
		child := msg.Report.Child
		result, start := "steps."+child.Parent.Key, "steps."+store.StartKey(child.Parent.Key)
		from, through := child.ParentBorn()
		set[result] = versioned(msg.Report.Result)
		require("createdAt", bson.M{"$gte": from, "$lte": through})
		require(start+".child", bson.M{"$eq": child.ID})
		require(start+".childRetries", bson.M{"$not": bson.M{"$gt": child.Retries}})
		require(result, bson.M{"$exists": false})
		if msg.Report.Result.Output != "" {
			require("$expr", smaller("$steps", store.MaxStepBytes))
		}
	}
	set["due"] = bson.M{"$cond": bson.A{bson.M{"$in": bson.A{"$state", wakes}}, bson.M{"$min": bson.A{"$due", msg.At}}, "$due"}}
	if msg.Start != "" {
		require("job", bson.M{"$eq": msg.Start})
	}
	if msg.Start == "" || !InTransaction(ctx) {
		defer m.transactions.unblock(ctx)()
		ctx = detach(ctx)
	}
	return matched(m.runs.UpdateOne(ctx, filter, bson.A{bson.M{"$set": set}}, options.UpdateOne().SetHint(idIndex)))
}

func nextVersion() bson.M { return bson.M{"$add": bson.A{"$version", 1}} }

// versioned is a message with its place among the run's. It stays data even where it begins with "$".
func versioned[T any](message T) bson.M {
	return bson.M{"$mergeObjects": bson.A{bson.M{"$literal": message}, bson.M{"version": nextVersion()}}}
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
