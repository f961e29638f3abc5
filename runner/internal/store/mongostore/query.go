package mongostore

import (
	"regexp"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/runner/internal/store"
)

// A scan is no snapshot. It misses a run whose entry moves behind it, and meets one twice whose entry
// moves ahead. So a query must use an index in which the runs that it selects stay where they are.

// listingIndexes serve a RunQuery. A run without labels or a key that succeeds enters only two:
// unfinished, and by_state while it is not claimed.
func listingIndexes() []driver.Index {
	inStates := func(states ...string) bson.D {
		return bson.D{{Key: "state", Value: bson.D{{Key: "$in", Value: states}}}}
	}
	return []driver.Index{
		{Name: "unfinished", Keys: ascending("createdAt", "_id", "job"), Partial: having("due")},
		{Name: "by_state", Keys: ascending("state", "createdAt", "_id", "job"), Partial: inStates(indexedStates()...)},
		{Name: "by_label", Keys: ascending("labels", "createdAt", "_id"), Partial: having("labels")},
		{Name: "by_key", Keys: ascending("key", "createdAt", "_id"), Partial: having("key")},
		{Name: "by_code", Keys: ascending("failure.code", "createdAt", "_id"), Partial: having("failure.code")},
		{Name: "by_end", Keys: ascending("state", "endedAt"), Partial: having("failure.code")},
	}
}

// indexedStates are those that by_state has.
func indexedStates() []string {
	return []string{store.Pending, store.Waiting, store.Failed, store.Cancelled}
}

// only reports whether the query names states, and none but these.
func only(q store.RunQuery, states ...string) bool {
	return len(q.States) > 0 && !slices.ContainsFunc(q.States, func(s string) bool { return !slices.Contains(states, s) })
}

func unfinishedStates() []string { return []string{store.Pending, store.Running, store.Waiting} }

// moving reports whether runs go from one of the query's states to another by themselves.
func moving(q store.RunQuery) bool {
	return len(q.States) > 0 && !only(q, q.States[0]) && !only(q, store.Succeeded, store.Failed, store.Cancelled)
}

func byEnd(q store.RunQuery) bool { return !q.EndedSince.IsZero() || !q.EndedUntil.IsZero() }

// span matches the times from since to before until, where those are set.
func span(since, until time.Time) bson.M {
	bounds := bson.M{}
	if !since.IsZero() {
		bounds["$gte"] = store.Ceil(since)
	}
	if !until.IsZero() {
		bounds["$lt"] = store.Ceil(until)
	}
	return bounds
}

// position matches the runs of the query's job from where its page begins. An index in the order
// of pages has all that it asks.
func position(q store.RunQuery) bson.M {
	filter, created := bson.M{}, span(q.Since, q.Until)
	if q.Job != "" {
		filter["job"] = q.Job
	}
	if q.AfterID != "" {
		onward, passed := "$lte", "$gte"
		if q.OldestFirst {
			onward, passed = passed, onward
		}
		created[onward] = q.AfterTime
		filter["$nor"] = bson.A{bson.M{"createdAt": q.AfterTime, "_id": bson.M{passed: q.AfterID}}}
	}
	if len(created) > 0 {
		filter["createdAt"] = created
	}
	return filter
}

// filterOf matches the query's runs. It says some things twice, in the terms of a partial index.
func filterOf(q store.RunQuery) bson.M {
	filter := position(q)
	var also bson.A
	idPrefix := func(prefix string) {
		also = append(also, bson.M{"_id": bson.Regex{Pattern: "^" + regexp.QuoteMeta(prefix)}})
	}
	if q.Schedule != "" {
		filter["origin.schedule"] = q.Schedule
	}
	if q.Key != "" {
		filter["key"] = q.Key
	}
	if q.Parent != "" {
		filter["parent.id"] = q.Parent
		idPrefix(store.ChildID(q.Parent, ""))
	}
	if q.IDPrefix != "" {
		idPrefix(q.IDPrefix)
	}
	if len(q.Labels) > 0 {
		filter["labels"] = bson.M{"$all": q.Labels}
	}
	switch {
	case moving(q):
		filter["$expr"] = bson.M{"$in": bson.A{"$state", q.States}} // No index on the state can serve this.
	case len(q.States) > 0:
		filter["state"] = in(q.States)
	}
	switch {
	case only(q, store.Running):
		filter["queue"] = store.Held // Only renewals move them there, and only ahead.
	case moving(q) && only(q, unfinishedStates()...):
		filter = unfinished(filter)
	}
	if byEnd(q) {
		filter["endedAt"] = span(q.EndedSince, q.EndedUntil)
	}
	if q.FailureCode != "" {
		filter["failure.code"] = q.FailureCode
	} else if byEnd(q) && only(q, store.Failed, store.Cancelled) {
		filter["failure.code"] = bson.M{"$exists": true}
	}
	if len(also) > 0 {
		filter["$and"] = also
	}
	return filter
}

// unfinished adds to a filter what lets the server use the index of that name.
func unfinished(filter bson.M) bson.M {
	if filter["due"] = (bson.M{"$exists": true}); filter["createdAt"] == nil {
		filter["createdAt"] = bson.M{"$gte": bson.MinKey{}}
	}
	return filter
}

// narrowed reports whether a field other than the states, the job and the time of creation has an index.
func narrowed(q store.RunQuery) bool {
	return q.Schedule != "" || q.Key != "" || q.Parent != "" || q.IDPrefix != "" || q.FailureCode != "" || len(q.Labels) > 0 || byEnd(q)
}

// partsOf splits a query by its states, where an index serves each part but none the whole.
func partsOf(q store.RunQuery) []store.RunQuery {
	if narrowed(q) {
		return []store.RunQuery{q}
	}
	return byState(q)
}

// byState gives a query for each of the query's states. The unfinished ones stay together if one is
// running, the only way between the other two. They are asked for before and after the final ones, so
// that neither a run's end nor its retry can hide it. Succeeded runs have no index, and prevent a split.
func byState(q store.RunQuery) []store.RunQuery {
	if len(q.States) == 0 || slices.Contains(q.States, store.Succeeded) {
		return []store.RunQuery{q}
	}
	var open, ended []store.RunQuery
	for _, state := range slices.Compact(slices.Sorted(slices.Values(q.States))) {
		part := q
		switch part.States = []string{state}; {
		case !only(part, unfinishedStates()...):
			ended = append(ended, part)
		case len(open) > 0 && slices.Contains(q.States, store.Running):
			open[0].States = append(open[0].States, state)
		default:
			open = append(open, part)
		}
	}
	if len(ended) == 0 {
		return open
	}
	return slices.Concat(open, ended, open)
}

// hintFor names the index for a query where the server might choose badly. It would rather scan all
// runs in order than sort more than a few thousand.
func (m *Store) hintFor(q store.RunQuery) string {
	switch {
	case q.Parent != "":
		return idIndex
	case narrowed(q):
		return ""
	case only(q, store.Running):
		return m.index("due")
	case moving(q) && only(q, unfinishedStates()...):
		return m.index("unfinished")
	}
	return ""
}

func orderOf(q store.RunQuery) bson.D {
	if q.OldestFirst {
		return ascending("createdAt", "_id")
	}
	return bson.D{{Key: "createdAt", Value: -1}, {Key: "_id", Value: -1}}
}
