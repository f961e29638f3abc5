package mongolock

import (
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/tenure/tenure/internal/driver"
)

// A transaction that a dead or frozen holder left open blocks the fence, and all
// else that it wrote, until its session is killed. So a holder says beforehand
// which session it uses, in a notice among the fences, and a successor that
// meets a conflict kills the sessions of claims that are gone.

// noticeLifetime is far longer than a call of Transaction and its last transaction can last.
const noticeLifetime = 10 * time.Minute

// A notice says that a claim may have a transaction open on a session.
type notice struct {
	Key struct {
		Lock    string           `bson:"lock"`
		Session driver.SessionID `bson:"session"`
	} `bson:"_id"`
	Token int64 `bson:"token"`
}

func noticeID(name string, session any) bson.D {
	return bson.D{{Key: "lock", Value: name}, {Key: "session", Value: session}}
}

// postNotice needs no majority: a failover that undoes it also aborts the transaction.
func (s *mongoStore) postNotice(ctx context.Context, fences *mongo.Collection, ref claimRef, session driver.SessionID) error {
	return retryWithin(ctx, time.Now().Add(transactionRetryTime), func(attempt context.Context) error {
		_, err := fences.Clone(options.Collection().SetWriteConcern(writeconcern.W1())).UpdateOne(attempt,
			field("_id", noticeID(ref.name, session)),
			bson.D{{Key: "$set", Value: field("token", ref.token)}, {Key: "$currentDate", Value: field("usedAt", true)}},
			options.UpdateOne().SetUpsert(true))
		if mongo.IsTimeout(err) {
			s.killAllAbandoned(driver.WithoutSession(ctx), fences)
		}
		return err
	})
}

// deleteNotice reports whether there was one.
func deleteNotice(ctx context.Context, fences *mongo.Collection, name string, session driver.SessionID) (bool, error) {
	res, err := fences.DeleteOne(ctx, field("_id", noticeID(name, session)))
	return err == nil && res.DeletedCount > 0, err
}

// killAbandoned aborts the transactions under name whose claims are gone.
func (s *mongoStore) killAbandoned(ctx context.Context, fences *mongo.Collection, name string) error {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	return s.killUnclaimed(ctx, fences, []string{name}, field("_id", bson.D{
		{Key: "$gt", Value: noticeID(name, bson.MinKey{})}, {Key: "$lt", Value: noticeID(name, bson.MaxKey{})},
	}))
}

// killAllAbandoned is for a write that is held up without a conflict. A chunk's move or an index
// build waits for the open transactions on its collection, under any name, and all writes wait
// behind it. Reads go on. Errors are ignored, since MongoDB aborts the transaction in the end.
func (s *mongoStore) killAllAbandoned(ctx context.Context, fences *mongo.Collection) {
	if !s.killingAll.TryLock() {
		return
	}
	defer s.killingAll.Unlock()
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	recent := bson.D{{Key: "_id", Value: field("$type", "object")}, {Key: "$expr", Value: op("$gt", "$usedAt", fromNow(-noticeLifetime))}}
	notices, _ := findAll[notice](ctx, fences, recent)
	var names []string
	for _, n := range notices {
		names = append(names, n.Key.Lock)
	}
	if len(names) > 0 {
		_ = s.killUnclaimed(ctx, fences, names, recent)
	}
}

// killUnclaimed kills the sessions of those notices that match filter, are under one of the names,
// and whose claims are gone. It reads the claims first, so that it never sees the notice of a
// transaction that ended while its lease was valid. That session may be in other use by now.
func (s *mongoStore) killUnclaimed(ctx context.Context, fences *mongo.Collection, names []string, filter bson.D) error {
	docs, err := findAll[bson.Raw](ctx, s.coll, field("_id", field("$in", names)), options.Find().SetProjection(withServerTime()))
	if err != nil {
		return err
	}
	records := map[string]*record{}
	for _, doc := range docs {
		if rec, err := decodeRecord(doc); err == nil { // A damaged document must not shield the others.
			records[rec.name] = rec
		}
	}
	notices, err := findAll[notice](ctx, fences, filter)
	if err != nil {
		return err
	}
	var abandoned []driver.SessionID
	for _, n := range notices {
		rec := records[n.Key.Lock]
		if rec != nil && n.Token <= rec.fenceToken && !slices.ContainsFunc(rec.claims.liveAt(rec.now), func(c *claim) bool { return c.token == n.Token }) {
			abandoned = append(abandoned, n.Key.Session)
		}
	}
	return driver.KillSessions(ctx, fences.Database().Client(), abandoned...)
}
