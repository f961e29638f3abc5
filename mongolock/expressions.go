package mongolock

import (
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// The pieces of the aggregation expressions. They need MongoDB 6.0. Text from a
// caller always goes through literal, or "$owner" would read a field.

func op(name string, args ...any) bson.D { return bson.D{{Key: name, Value: bson.A(args)}} }

func field(name string, value any) bson.D { return bson.D{{Key: name, Value: value}} }

func literal(value any) bson.D { return field("$literal", value) }

func cond(test, then, otherwise any) bson.D { return op("$cond", test, then, otherwise) }

func let(name string, value, in any) bson.D {
	return field("$let", bson.D{{Key: "vars", Value: field(name, value)}, {Key: "in", Value: in}})
}

// millis rounds d up to a millisecond.
func millis(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }

// fromNow is the server's time plus d.
func fromNow(d time.Duration) bson.D { return op("$add", "$$NOW", millis(d)) }

// storedClaims is the claims, as an array of {k: id, v: claim}.
func storedClaims() bson.D { return op("$objectToArray", op("$ifNull", "$claims", bson.D{})) }

// liveClaims is storedClaims less the expired and the removed.
func liveClaims(removed ...string) bson.D {
	keep := op("$gt", "$$this.v.expiresAt", "$$NOW")
	if len(removed) > 0 {
		keep = op("$and", keep, op("$lt", positionIn(removed, "$$this.k"), 0))
	}
	return field("$filter", bson.D{{Key: "input", Value: storedClaims()}, {Key: "cond", Value: keep}})
}

// positionIn is -1 for an id that is not among the ids. The server makes a hash
// table of them, where $in would search.
func positionIn(ids []string, id any) bson.D { return op("$indexOfArray", literal(ids), id) }
