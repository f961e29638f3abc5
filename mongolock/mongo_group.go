package mongolock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/driver"
)

// registrationTTL is how long a session stays registered. It is used for half of
// that, which leaves longer than MongoDB keeps an abandoned transaction.
const registrationTTL = 10 * time.Minute

// errGroupAborted means that nothing of a group commit was written.
var errGroupAborted = errors.New("the group commit was aborted")

// A groupCommitter writes the batches of several names in one transaction, which
// a replica set replicates far more cheaply than as many writes. It makes one at a time.
//
// If its process freezes in a transaction, all writes to those names hang. So it
// registers its session in the lock collection first, and a client whose write
// hangs kills every registered session. For a healthy committer that is only an
// abort, after which it writes each name by itself. The session never goes back to
// the driver's pool, where a kill would strike the application's commands.
type groupCommitter struct {
	store *mongoStore
	user  string

	session      *mongo.Session // nil after a failure
	registeredAt time.Time
}

// A registration has a session's id for its own, so it is never taken for a name.
type registration struct {
	Session driver.SessionID `bson:"_id"`
	User    string           `bson:"groupCommitUser"`
}

// newGroupCommitter refuses a deployment on which a frozen committer could not be stopped.
func newGroupCommitter(ctx context.Context, s *mongoStore) (*groupCommitter, error) {
	ctx, cancel := context.WithTimeout(driver.WithoutSession(ctx), retryTime)
	defer cancel()
	server, err := driver.Describe(ctx, s.coll.Database())
	switch {
	case err != nil:
		return nil, err
	case server.Topology == driver.Standalone:
		return nil, invalid("a standalone server has no transactions; leave out WithGroupCommit")
	case server.Topology == driver.Sharded:
		return nil, invalid("a transaction that spans shards cannot be aborted once it is prepared, and is no faster; leave out WithGroupCommit")
	}
	g := &groupCommitter{store: s}
	if g.session, err = s.coll.Database().Client().StartSession(); err != nil {
		return nil, err
	}
	err = driver.KillSessions(ctx, g.session.Client(), driver.IDOf(g.session))
	if driver.Unsupported(err) {
		return nil, invalid("without the command killSessions nobody could abort the transaction of a frozen client; leave out WithGroupCommit (%v)", err)
	} else if err != nil {
		return nil, err
	}
	status, err := s.coll.Database().RunCommand(ctx, field("connectionStatus", 1)).Raw()
	if err != nil {
		return nil, err
	}
	if user, ok := status.Lookup("authInfo", "authenticatedUsers", "0").DocumentOK(); ok {
		g.user = user.Lookup("user").StringValue() + "@" + user.Lookup("db").StringValue()
	}
	others, err := s.registrations(ctx)
	if i := slices.IndexFunc(others, func(r registration) bool { return r.User != g.user }); i >= 0 {
		return nil, invalid("a client of the MongoDB user %q has used group commit here within %v, and this one is %q, so neither could abort the other's transaction; "+
			"use one user for all, or leave out WithGroupCommit", others[i].User, registrationTTL, g.user)
	}
	if err != nil {
		return nil, err
	}
	return g, g.register(ctx)
}

func (g *groupCommitter) register(ctx context.Context) (err error) {
	if g.session == nil {
		if g.session, err = g.store.coll.Database().Client().StartSession(); err != nil {
			return err
		}
	} else if time.Since(g.registeredAt) < registrationTTL/2 {
		return nil
	}
	sent := time.Now()
	_, err = g.store.coll.UpdateOne(ctx, field("_id", driver.IDOf(g.session)), bson.A{field("$set", bson.D{
		{Key: "lockFormat", Value: formatVersion}, {Key: "groupCommitUser", Value: literal(g.user)}, {Key: "expiresAt", Value: fromNow(registrationTTL)},
	})}, options.UpdateOne().SetUpsert(true))
	if err == nil {
		g.registeredAt = sent
	}
	return err
}

// close deletes the registration, or else leaves it to lapse.
func (g *groupCommitter) close(ctx context.Context) {
	if g.session != nil {
		_, _ = g.store.coll.DeleteOne(ctx, field("_id", driver.IDOf(g.session)))
	}
}

func (s *mongoStore) registrations(ctx context.Context) ([]registration, error) {
	return findAll[registration](ctx, s.coll, bson.D{
		{Key: "_id", Value: field("$type", "binData")}, {Key: "groupCommitUser", Value: field("$type", "string")},
		{Key: "$expr", Value: op("$gt", "$expiresAt", "$$NOW")},
	})
}

func (s *mongoStore) unblock(ctx context.Context) error {
	defer s.killAllAbandoned(ctx, s.fences(s.coll.Database().Client()))
	all, err := s.registrations(ctx)
	if err != nil {
		return err
	}
	sessions := make([]driver.SessionID, len(all))
	for i, r := range all {
		sessions[i] = r.Session
	}
	return driver.KillSessions(ctx, s.coll.Database().Client(), sessions...)
}

// write applies batches that have only removals and requests, all or none. Its
// error matches errGroupAborted or driver.ErrCommitUnknown.
func (g *groupCommitter) write(ctx context.Context, batches []batch, sequences []*sequence) (results []result, err error) {
	if err = g.register(ctx); err == nil {
		end, _ := ctx.Deadline()
		err = driver.Transact(ctx, g.session, end, func(ctx context.Context) (err error) {
			results, err = g.apply(ctx, batches)
			return err
		})
	}
	if err == nil {
		return results, nil
	}
	if g.session != nil && !driver.HasCode(err, driver.CodeWriteConflict) && !errors.Is(err, ErrBadDocument) || errors.Is(err, driver.ErrCommitUnknown) {
		// The transaction may still be open.
		for _, seq := range sequences {
			seq.abandoned = []driver.SessionID{driver.IDOf(g.session)}
		}
		g.session, g.registeredAt = nil, time.Time{}
	}
	if errors.Is(err, driver.ErrCommitUnknown) {
		return nil, err
	}
	return nil, fmt.Errorf("%w: %w", errGroupAborted, hidden{err})
}

// apply reads the documents, works out what becomes of them, and writes the
// differences. If another has written one meanwhile, the transaction conflicts.
func (g *groupCommitter) apply(ctx context.Context, batches []batch) ([]result, error) {
	names := bson.A{driver.IDOf(g.session)} // The registration is there to bring the server's time.
	for _, b := range batches {
		names = append(names, b.name)
	}
	projection := append(withServerTime(), bson.E{Key: "expiresAt", Value: 1})
	docs, err := findAll[bson.Raw](ctx, g.store.coll, field("_id", field("$in", names)), options.Find().SetProjection(projection).SetBatchSize(2*maxGroup))
	if err != nil {
		return nil, err
	}
	var now time.Time
	stored := make(map[string]*record, len(docs))
	for _, doc := range docs {
		if name, ok := doc.Lookup("_id").StringValueOK(); !ok {
			now = doc.Lookup("now").Time().UTC()
		} else if stored[name], err = decodeRecord(doc); err != nil {
			return nil, err
		}
	}
	if now.IsZero() {
		return nil, errors.New("the session's registration was deleted")
	}

	results := make([]result, len(batches))
	var inserts, updates []mongo.WriteModel
	for i, b := range batches {
		before := stored[b.name]
		if before == nil {
			before = &record{name: b.name, now: now, fenceToken: firstToken(now)}
		}
		results[i] = b.apply(before)
		switch after := results[i].rec; {
		case !results[i].changedBy(b):
		case stored[b.name] == nil:
			// An insert fails where a collation takes the name for another.
			inserts = append(inserts, mongo.NewInsertOneModel().SetDocument(newDocument(after, b)))
		default:
			updates = append(updates, mongo.NewUpdateOneModel().SetFilter(field("_id", b.name)).SetUpdate(difference(before, after, b)))
		}
	}
	if len(inserts)+len(updates) > 0 {
		_, err = g.store.coll.BulkWrite(ctx, append(inserts, updates...))
	}
	return results, err
}

func newDocument(rec *record, b batch) bson.D {
	claims := bson.D{}
	for _, c := range rec.claims {
		claims = append(claims, bson.E{Key: c.id, Value: encodeClaim(c)})
	}
	return bson.D{
		{Key: "_id", Value: rec.name}, {Key: "lockFormat", Value: formatVersion}, {Key: "fenceToken", Value: rec.fenceToken},
		{Key: "updatedAt", Value: rec.now}, {Key: "expiresAt", Value: rec.now.Add(b.longestTTL() + expiryLeap(b))}, {Key: "claims", Value: claims},
	}
}

// difference is the update that takes a document from before to after.
func difference(before, after *record, b batch) (update bson.D) {
	news := after.changeFrom(before)
	if len(news.removed) > 0 {
		var unset bson.D
		for _, id := range news.removed {
			// A claim that had expired can be added again under the same id.
			if after.claims.index(id) < 0 {
				unset = append(unset, bson.E{Key: "claims." + id, Value: ""})
			}
		}
		update = append(update, bson.E{Key: "$unset", Value: append(bson.D{}, unset...)})
	}
	if after.fenceToken != before.fenceToken {
		set := bson.D{{Key: "fenceToken", Value: after.fenceToken}, {Key: "updatedAt", Value: after.now}}
		if latest := after.now.Add(b.longestTTL() + time.Millisecond); before.expiresAt.Before(latest) {
			set = append(set, bson.E{Key: "expiresAt", Value: latest.Add(expiryLeap(b))})
		}
		for _, ref := range news.added {
			set = append(set, bson.E{Key: "claims." + ref.id, Value: encodeClaim(after.claims[after.claims.withToken(ref.token)])})
		}
		update = append(update, bson.E{Key: "$set", Value: set})
	}
	return update
}
