package mongostore

import (
	"regexp"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/runner/internal/store"
)

// listingIndexes serve a RunQuery. A run without labels or a key that succeeds enters only by_state,
// while it is not claimed: no other index can tell a pending run from one that sleeps.
func listingIndexes() []driver.Index {
	inStates := func(states ...string) bson.D {
		return bson.D{{Key: "state", Value: bson.D{{Key: "$in", Value: states}}}}
	}
	return []driver.Index{
		{Name: "by_state", Keys: ascending("state", "createdAt", "_id"), Partial: inStates(indexedStates()...)},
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
	if len(q.States) > 0 {
		filter["state"] = in(q.States)
	}
	if only(q, store.Pending, store.Running, store.Waiting) {
		filter["queue"] = in(queuesOf(q.States))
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

// queuesOf gives the queues in which unfinished runs with those states can be.
func queuesOf(states []string) []store.Queue {
	var queues []store.Queue
	if slices.Contains(states, store.Running) {
		queues = append(queues, store.Held)
	}
	if slices.Contains(states, store.Pending) || slices.Contains(states, store.Waiting) {
		queues = append(queues, store.UnclaimedQueues()...)
	}
	return queues
}

// narrowed reports whether a field other than the states, the job and the time of creation has an index.
func narrowed(q store.RunQuery) bool {
	return q.Schedule != "" || q.Key != "" || q.Parent != "" || q.IDPrefix != "" || q.FailureCode != "" || len(q.Labels) > 0 || byEnd(q)
}

// byQueue reports whether only the index of unfinished runs narrows the query down.
func (m *Store) byQueue(q store.RunQuery) bool {
	indexed := (only(q, store.Pending) || only(q, store.Waiting)) && m.index("by_state") != ""
	return !narrowed(q) && only(q, store.Pending, store.Running, store.Waiting) && !indexed
}

// partsOf splits a query by its states, where an index serves each part but none the whole. The
// server does not see that one list of states is within the list of a partial index. Unfinished runs
// stay in one query, because they move between their states all the time.
func partsOf(q store.RunQuery) []store.RunQuery {
	if len(q.States) < 2 || narrowed(q) || slices.Contains(q.States, store.Succeeded) || only(q, store.Pending, store.Running, store.Waiting) {
		return []store.RunQuery{q}
	}
	return byState(q)
}

// byState gives a query for each of the query's states.
func byState(q store.RunQuery) []store.RunQuery {
	var parts []store.RunQuery
	for _, state := range slices.Compact(slices.Sorted(slices.Values(q.States))) {
		part := q
		part.States = []string{state}
		parts = append(parts, part)
	}
	return parts
}

// hintFor names the index for a query that no index gives in order, or else leaves the choice to
// the server. That would rather scan all runs in order than sort more than a few thousand.
func (m *Store) hintFor(q store.RunQuery) string {
	switch {
	case q.Parent != "":
		return idIndex
	case m.byQueue(q):
		return m.index("due")
	}
	return ""
}

func orderOf(q store.RunQuery) bson.D {
	if q.OldestFirst {
		return ascending("createdAt", "_id")
	}
	return bson.D{{Key: "createdAt", Value: -1}, {Key: "_id", Value: -1}}
}
