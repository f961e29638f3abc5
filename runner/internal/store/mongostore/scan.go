package mongostore

import (
	"context"
	"regexp"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/runner/internal/store"
)

// ScanRuns is ListRuns at a bounded cost. For each state it reads up to n runs, and before that up to
// n entries of each index that could find them. If that leaves the page short while more runs may
// match, stop is the place after which to go on.
func (m *Store) ScanRuns(ctx context.Context, q store.RunQuery, n int) (runs []*store.Run, stop *store.Run, err error) {
	var raws []bson.Raw
	for _, part := range byState(q) {
		page, end, err := m.scan(ctx, part, n)
		if err != nil {
			return nil, nil, err
		}
		if raws = append(raws, page...); end != nil && len(page) < q.Limit && (stop == nil || q.Compare(end, stop) < 0) {
			stop = end
		}
	}
	if stop != nil {
		raws = slices.DeleteFunc(raws, func(raw bson.Raw) bool { return q.Compare(stop, placeOf(raw)) < 0 })
	}
	runs, err = firstOf(q, raws)
	return runs, stop, err
}

// scan reads a page from the range that gets furthest with n entries. end is the last of those, and
// nil if the range has no more.
func (m *Store) scan(ctx context.Context, q store.RunQuery, n int) (page []bson.Raw, end *store.Run, err error) {
	var index string
	for _, r := range m.rangesOf(q) {
		last, err := m.nth(ctx, q, r, n)
		if driver.HasCode(err, codeBadHint) && r.index != m.index("by_time") {
			continue
		} else if err != nil {
			return nil, nil, err
		}
		if last == nil {
			index, end = r.index, nil
			break
		}
		if r.ordered && (end == nil || q.Compare(end, last) < 0) {
			index, end = r.index, last
		}
	}
	filter := filterOf(q)
	if end != nil {
		filter = bson.M{"$and": bson.A{filter, through(q, end)}}
	}
	page, err = distinctPage(q, func(q store.RunQuery) ([]bson.Raw, error) {
		return findAll[bson.Raw](ctx, m.runs, filter, outline().SetHint(index).SetSort(orderOf(q)).SetLimit(int64(q.Limit)))
	})
	return page, end, err
}

// An indexRange is a part of an index that has all of a query's runs.
type indexRange struct {
	index  string
	filter bson.M
	// ordered says that it has them in the order of pages, and exact that it has no others.
	ordered, exact bool
}

// rangesOf gives one for each field of the query that has an index, and last that of all runs.
func (m *Store) rangesOf(q store.RunQuery) (ranges []indexRange) {
	fields := 0
	add := func(r indexRange) {
		if fields++; r.index != "" {
			ranges = append(ranges, r)
		}
	}
	place := q
	place.Job = ""
	equal := func(index, field, value string) {
		if filter := position(place); value != "" {
			filter[field] = value
			add(indexRange{index: m.index(index), filter: filter, ordered: true})
		}
	}
	prefix := func(text string) {
		add(indexRange{index: idIndex, filter: bson.M{"_id": bson.Regex{Pattern: "^" + regexp.QuoteMeta(text)}}})
	}
	if q.Parent != "" {
		prefix(store.ChildID(q.Parent, ""))
	}
	if q.IDPrefix != "" {
		prefix(q.IDPrefix)
	}
	if byEnd(q) && only(q, store.Failed, store.Cancelled) {
		add(indexRange{index: m.index("by_end"), filter: filterOf(store.RunQuery{States: q.States, EndedSince: q.EndedSince, EndedUntil: q.EndedUntil})})
	} else if byEnd(q) {
		add(indexRange{})
	}
	switch {
	case only(q, store.Running):
		add(indexRange{index: m.index("due"), filter: bson.M{"queue": store.Held}})
	case moving(q) && only(q, unfinishedStates()...):
		add(indexRange{index: m.index("unfinished"), filter: unfinished(position(place)), ordered: true})
	case only(q, indexedStates()...):
		equal("by_state", "state", q.States[0])
	case len(q.States) > 0:
		add(indexRange{})
	}
	equal("by_key", "key", q.Key)
	for _, label := range q.Labels {
		equal("by_label", "labels", label)
	}
	equal("by_code", "failure.code", q.FailureCode)
	equal("by_schedule", "origin.schedule", q.Schedule)
	equal("by_job", "job", q.Job)
	if fields == 1 && len(ranges) == 1 && !moving(q) {
		ranges[0].exact = ranges[0].ordered
	}
	return append(ranges, indexRange{index: m.index("by_time"), filter: position(place), ordered: true, exact: fields == 0})
}

// nth returns the place of a range's nth entry. It returns nil if the range can be read to its end:
// because it is shorter, or because the page will be full at once.
func (m *Store) nth(ctx context.Context, q store.RunQuery, r indexRange, n int) (*store.Run, error) {
	opts := options.Find().SetHint(r.index).SetSkip(int64(n - 1)).SetLimit(1).SetProjection(ascending("_id"))
	if r.ordered {
		opts.SetSort(orderOf(q)).SetProjection(ascending("createdAt", "_id"))
	}
	if r.exact {
		opts.SetSkip(0) // This only finds out whether the index has been built.
	}
	found, err := findAll[bson.Raw](ctx, m.runs, r.filter, opts)
	if len(found) == 0 || r.exact {
		return nil, err
	}
	return placeOf(found[0]), nil
}

// through matches the runs that come no later than last in the query's order.
func through(q store.RunQuery, last *store.Run) bson.M {
	before, beyond := "$gte", "$lt"
	if q.OldestFirst {
		before, beyond = "$lte", "$gt"
	}
	return bson.M{"createdAt": bson.M{before: last.CreatedAt}, "$nor": bson.A{bson.M{"createdAt": last.CreatedAt, "_id": bson.M{beyond: last.ID}}}}
}
