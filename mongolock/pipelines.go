package mongolock

import (
	"cmp"
	"math"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// firstToken starts a new document's counter at the time in microseconds, which
// is above every token of a document that the TTL index has deleted.
func firstToken(now time.Time) int64 { return now.UnixMilli() * 1000 }

// lastToken is the document's counter, or firstToken.
func lastToken() bson.D {
	return op("$ifNull", "$fenceToken", op("$multiply", op("$toLong", "$$NOW"), 1000))
}

// expiryLeap is how far a document's expiry is moved past its claims', so that
// most writes leave the TTL index alone.
func expiryLeap(b batch) time.Duration { return min(b.longestTTL(), time.Minute) }

// writePipeline is [batch.apply]. It does all its checking itself: a filter on
// anything but _id would cost a query plan, and make racing upserts fail on the
// duplicate key. It leaves a document that is not a lock in our format as it is.
func writePipeline(b batch) bson.A {
	ours, claims := op("$eq", "$lockFormat", formatVersion), liveClaims(b.removals...)
	if len(b.extensions) > 0 {
		claims = withExtensions(claims, b.extensions)
	}
	if len(b.requests) > 0 {
		ours = op("$or", ours, op("$eq", "$$ROOT", field("_id", "$_id"))) // as an upsert starts
	}
	var written bson.D
	switch {
	case len(b.requests) == 0:
		written = let("claims", claims, withClaims(b, "$fenceToken"))
	case b.size() == 1:
		written = let("live", claims, afterLoneRequest(b))
	default:
		written = let("claims", op("$concatArrays", "$$live", "$$end.added"), withClaims(b, "$$end.token"))
		if b.size() == len(b.requests) {
			written = cond(op("$eq", "$$end.token", "$fenceToken"), "$$ROOT", written) // All were refused.
		}
		written = let("live", claims, let("end", afterRequests(b.requests), written))
	}
	return bson.A{field("$replaceWith", cond(ours, written, "$$ROOT"))}
}

// lockDocument is a document whose latest claim lapses no later than latest.
func lockDocument(b batch, fenceToken string, claims, latest bson.D) bson.D {
	return bson.D{
		{Key: "_id", Value: "$_id"},
		{Key: "lockFormat", Value: formatVersion},
		{Key: "fenceToken", Value: fenceToken},
		{Key: "updatedAt", Value: "$$NOW"},
		{Key: "expiresAt", Value: cond(op("$gte", "$expiresAt", latest), "$expiresAt", op("$add", latest, millis(expiryLeap(b))))},
		{Key: "claims", Value: claims},
	}
}

// withClaims is the document with $$claims, and with the removals that found none.
func withClaims(b batch, fenceToken string) bson.D {
	doc := lockDocument(b, fenceToken, op("$arrayToObject", "$$claims"), field("$max", "$$claims.v.expiresAt"))
	if len(b.removals) > 0 {
		absent := op("$setDifference", literal(b.removals), let("stored", storedClaims(), "$$stored.k"))
		doc = append(doc, bson.E{Key: "absent", Value: let("ids", absent, cond(op("$eq", "$$ids", bson.A{}), "$$REMOVE", "$$ids"))})
	}
	return doc
}

// withExtensions is [record.extend] for each of the claims.
func withExtensions(claims bson.D, extensions []extension) bson.D {
	var ids []string
	var params bson.A
	for _, e := range extensions {
		param := bson.D{{Key: "id", Value: e.id}, {Key: "token", Value: e.token}, {Key: "ttl", Value: millis(e.ttl)}}
		if e.holds {
			param = append(param, bson.E{Key: "heldFor", Value: e.heldFor.Milliseconds()})
		}
		if a := e.adoption; a != nil {
			labels := field("owner", a.owner)
			if a.value != "" {
				labels = append(labels, bson.E{Key: "value", Value: a.value})
			}
			param = append(param, bson.E{Key: "labels", Value: labels})
		}
		for _, id := range e.ids() {
			ids, params = append(ids, id), append(params, param)
		}
	}
	extended := op("$mergeObjects", "$$this.v", "$$e.labels", bson.D{
		{Key: "expiresAt", Value: op("$max", "$$this.v.expiresAt", op("$add", "$$NOW", "$$e.ttl"))},
		// A write that changes nothing is acknowledged without a majority, and
		// so would confirm nothing. The count makes sure of a change.
		{Key: "renewals", Value: op("$add", op("$ifNull", "$$this.v.renewals", 0), 1)},
		{Key: "acquiredAt", Value: op("$ifNull", "$$this.v.acquiredAt", op("$subtract", "$$NOW", "$$e.heldFor"), "$$REMOVE")},
	})
	usable := op("$and", op("$eq", "$$e.token", "$$this.v.token"), op("$not", "$$this.v.revoked"))
	each := let("i", positionIn(ids, "$$this.k"), cond(op("$lt", "$$i", 0), "$$this",
		let("e", op("$arrayElemAt", literal(params), "$$i"), cond(usable, entry("$$e.id", extended), "$$this"))))
	return field("$map", bson.D{{Key: "input", Value: claims}, {Key: "in", Value: each}})
}

func entry(id, claim any) bson.D { return bson.D{{Key: "k", Value: id}, {Key: "v", Value: claim}} }

// afterRequests is [record.enqueue] for each request behind $$live. It gives the
// last token, the sum of the weights, the smallest limit, and the added claims.
func afterRequests(requests []request) bson.D {
	params := make(bson.A, len(requests))
	for i, req := range requests {
		params[i] = bson.D{
			{Key: "id", Value: req.id}, {Key: "waits", Value: !req.try}, {Key: "ttl", Value: millis(req.ttl)}, {Key: "waiterTTL", Value: millis(req.waiterTTL)},
			{Key: "claim", Value: req.labels()},
		}
	}
	state := func(token, weight, limit, added any) bson.D {
		return bson.D{{Key: "token", Value: token}, {Key: "weight", Value: weight}, {Key: "limit", Value: limit}, {Key: "added", Value: added}}
	}
	token := op("$add", "$$value.token", 1)
	weight, limit := op("$add", "$$value.weight", "$$this.claim.weight"), op("$min", "$$value.limit", "$$this.claim.limit")
	added := entry("$$this.id", op("$mergeObjects", "$$this.claim", bson.D{
		{Key: "token", Value: token},
		{Key: "queuedAt", Value: "$$NOW"},
		{Key: "acquiredAt", Value: cond("$$holds", "$$NOW", "$$REMOVE")},
		{Key: "expiresAt", Value: op("$add", "$$NOW", cond("$$holds", "$$this.ttl", "$$this.waiterTTL"))},
	}))
	room := op("$lt", op("$add", op("$size", "$$live"), op("$size", "$$value.added")), maxClaims)
	step := cond(op("$in", "$$this.id", "$$live.k"),
		op("$mergeObjects", "$$value", field("token", token)),
		let("holds", op("$lte", weight, limit), cond(op("$and", room, op("$or", "$$holds", "$$this.waits")),
			state(token, weight, limit, op("$concatArrays", "$$value.added", bson.A{added})),
			"$$value")))
	return field("$reduce", bson.D{
		{Key: "input", Value: literal(params)},
		{Key: "initialValue", Value: state(lastToken(), field("$sum", "$$live.v.weight"), op("$min", field("$min", "$$live.v.limit"), int64(math.MaxInt64)), bson.A{})},
		{Key: "in", Value: step},
	})
}

// afterLoneRequest is the document after a batch of one request. An uncontended
// acquisition is such a batch, and afterRequests would slow it by a fifth: the
// server takes longer to parse a pipeline than to run it.
func afterLoneRequest(b batch) bson.D {
	req := b.requests[0]
	holds := op("$eq", "$$live", bson.A{})
	if req.Weight != req.Limit {
		holds = op("$lte", op("$add", field("$sum", "$$live.v.weight"), req.Weight), op("$min", field("$min", "$$live.v.limit"), cmp.Or(req.Limit, math.MaxInt64)))
	}
	admitted, acquiredAt, expiresAt := op("$lt", op("$size", "$$live"), maxClaims), cond(holds, "$$NOW", "$$REMOVE"), fromNow(req.ttl)
	if req.try {
		admitted = op("$and", admitted, holds)
	} else if req.waiterTTL != req.ttl {
		expiresAt = cond(holds, expiresAt, fromNow(req.waiterTTL))
	}
	added := op("$mergeObjects", literal(req.labels()), bson.D{
		{Key: "token", Value: "$$token"}, {Key: "queuedAt", Value: "$$NOW"}, {Key: "acquiredAt", Value: acquiredAt}, {Key: "expiresAt", Value: expiresAt},
	})
	repeat := op("$in", req.id, "$$live.k")
	claims := op("$mergeObjects", op("$arrayToObject", "$$live"), cond(repeat, bson.D{}, field(req.id, added)))
	return cond(op("$or", admitted, repeat), let("token", op("$add", lastToken(), 1), lockDocument(b, "$$token", claims, fromNow(req.ttl))), "$$ROOT")
}

func revokeFilter(key claimKey) bson.D {
	return bson.D{
		{Key: "_id", Value: key.Name},
		{Key: "lockFormat", Value: formatVersion},
		{Key: "$expr", Value: ifOurs(let("live", liveClaims(), op("$in", key.Token, "$$live.v.token")))},
	}
}

// ifOurs keeps test from being evaluated on documents that it could fail on.
func ifOurs(test bson.D) bson.D { return cond(op("$eq", "$lockFormat", formatVersion), test, true) }

// revokePipeline sets revokedAt only so that the change stream can pick it out.
func revokePipeline(token int64) bson.A {
	marked := entry("$$this.k", op("$mergeObjects", "$$this.v", field("revoked", true)))
	return bson.A{field("$set", bson.D{
		{Key: "revokedAt", Value: "$$NOW"},
		{Key: "claims", Value: op("$arrayToObject", field("$map", bson.D{
			{Key: "input", Value: op("$objectToArray", "$claims")},
			{Key: "in", Value: cond(op("$eq", "$$this.v.token", token), marked, "$$this")},
		}))},
	})}
}

// withServerTime is a projection that adds the server's clock to a document.
func withServerTime() bson.D {
	return bson.D{
		{Key: "lockFormat", Value: 1}, {Key: "fenceToken", Value: 1}, {Key: "claims", Value: 1},
		{Key: "updatedAt", Value: 1}, {Key: "now", Value: "$$NOW"},
	}
}
