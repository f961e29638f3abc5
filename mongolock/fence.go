package mongolock

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/driver"
)

func fenced(why error) error { return fmt.Errorf("%w: %w", ErrFenced, why) }

// An UpdateOption configures [Update].
type UpdateOption func(*updateConfig)

type updateConfig struct{ field string }

// WithFenceField names the top-level field in which [Update] keeps the token.
// The default is "fenceToken".
func WithFenceField(name string) UpdateOption { return func(c *updateConfig) { c.field = name } }

// Update reads the document that filter matches, calls change with it, and
// applies the update that change returns, such as {"$set": ...}, unless a later
// holder of the lock has read the document meanwhile. If change returns an
// error or an empty update, the document gets only the token. The update must
// leave the token's field as it is.
//
// It stamps the lease's token on the document as it reads, and writes only
// where the stamp is still its own. A holder whose lease is over gets
// [ErrFenced] and has changed nothing. If no document matches, the error is
// [mongo.ErrNoDocuments]. After any other error from the server, the update may
// or may not have been applied, and may yet be until a later holder reads the
// document. So acquire the lock anew before trying again.
//
// All writers of a document must use Update, under the same lock name. Those
// with the same token are not kept from each other: goroutines that share a
// lease, and the giver and the adopter of a hand-over.
func Update[T any, F, U bson.M | bson.D](ctx context.Context, lease *Lease, coll *mongo.Collection, filter F, change func(doc T) (U, error), opts ...UpdateOption) error {
	cfg := updateConfig{field: "fenceToken"}
	applyOptions(&cfg, opts)
	if lease == nil || coll == nil || len(filter) == 0 || change == nil {
		return invalid("Update needs a lease, a collection, a filter and a function")
	}
	fail := func(err error) error { return failed("update under", lease.Name(), err) }
	if f := cfg.field; f == "" || f == "_id" || strings.ContainsAny(f, ".$\x00") {
		return fail(invalid("the fence field is %q; give a plain field name other than _id", f))
	}
	if err := lease.Err(); err != nil {
		return fail(fenced(err))
	}

	coll = coll.Clone(durable())
	found := coll.FindOneAndUpdate(ctx, filter, field("$max", field(cfg.field, lease.Token())),
		options.FindOneAndUpdate().SetReturnDocument(options.After))
	raw, err := found.Raw()
	if err != nil {
		return fail(fencedIfOver(lease, err))
	}
	switch stamp, ok := raw.Lookup(cfg.field).AsInt64OK(); {
	case !ok:
		return fail(fmt.Errorf("the document's field %q is not a token; choose another with WithFenceField", cfg.field))
	case stamp != lease.Token():
		return fail(fenced(fmt.Errorf("the document has token %d, and this lease has %d", stamp, lease.Token())))
	}
	var doc T
	if err := found.Decode(&doc); err != nil {
		return fail(err)
	}
	update, err := change(doc)
	if err != nil || len(update) == 0 {
		return err
	}
	if err := lease.Err(); err != nil {
		return fail(fenced(err))
	}
	return fail(updateIfStamped(ctx, lease, coll, raw.Lookup("_id"), bson.E{Key: cfg.field, Value: lease.Token()}, update))
}

// fencedIfOver explains the failure of a step that changed none of the caller's
// data. What else a stale holder runs into may be its successor's doing.
func fencedIfOver(lease *Lease, err error) error {
	if over := lease.Err(); over != nil {
		return fenced(over)
	}
	return err
}

func updateIfStamped[U bson.M | bson.D](ctx context.Context, lease *Lease, coll *mongo.Collection, id bson.RawValue, stamp bson.E, update U) error {
	byID := field("_id", field("$eq", id))
	res, err := coll.UpdateOne(ctx, append(byID, stamp), update)
	if err != nil || res.MatchedCount > 0 {
		return err
	}
	if err := coll.FindOne(ctx, byID).Err(); err != nil {
		return fencedIfOver(lease, err)
	}
	return fenced(errors.New("a later holder has read the document"))
}

// A TransactionOption configures [Lease.Transaction].
type TransactionOption func(*transactionConfig)

type transactionConfig struct {
	client *mongo.Client
	held   func() bool // whether the lease is valid
}

// WithMongoClient runs the transaction on client, which must be connected to
// the same deployment as the locks. The default is the lock collection's client.
func WithMongoClient(client *mongo.Client) TransactionOption {
	return func(c *transactionConfig) { c.client = client }
}

// Transaction runs fn in a MongoDB transaction that cannot commit after that
// of a later holder of the lock. A holder whose lease is over gets [ErrFenced]
// and has changed nothing. It needs a replica set or a sharded cluster.
//
// fn must do its reading as well as its writing with the context that it is
// given, on collections of the transaction's client (see [WithMongoClient]). It
// is called again after a conflict, so it must have no other effects. It must
// return the server's errors, as each of them aborts the transaction.
//
// Transaction stops soon after ctx or the lease ends. If a commit is under way
// by then, the error says that its outcome is unknown, and is not ErrFenced.
//
// If a holder dies or freezes inside fn, its successor's Transaction aborts the
// one that it left open. That works if both log in as the same MongoDB user and
// the server has killSessions. Otherwise the successor waits until MongoDB aborts
// it, which takes 60 to 90 seconds by default.
//
// On an in-memory client fn is just called, between two checks of the lease.
func (l *Lease) Transaction(ctx context.Context, fn func(ctx context.Context) error, opts ...TransactionOption) error {
	cfg := transactionConfig{held: func() bool { return l.Err() == nil }}
	applyOptions(&cfg, opts)
	fail := func(err error) error { return failed("transaction under", l.Name(), err) }
	if fn == nil {
		return fail(invalid("the function is nil"))
	}
	if session := mongo.SessionFromContext(ctx); session != nil && session.TransactionRunning() {
		return fail(invalid("the context is already in a transaction, and transactions do not nest"))
	}
	l.hold.countTransaction(1)
	defer l.hold.countTransaction(-1)
	if err := l.Err(); err != nil {
		return fail(fenced(err))
	}
	ctx, cancel := l.bind(driver.WithoutSession(ctx))
	defer cancel()
	err := l.hold.client.store.transact(ctx, l.hold.claimRef, cfg, func(ctx context.Context) error {
		err := fn(ctx)
		if over := l.Err(); over != nil {
			return fenced(over)
		}
		return err
	})
	if refused, ok := errors.AsType[refusal](err); ok {
		// The server knows before a renewal would tell.
		unlock := l.hold.lock()
		l.hold.lose(refused.error)
		unlock()
	}
	if errors.Is(err, mongo.ErrWrongClient) {
		err = fmt.Errorf("%w; pass the client of the function's collections to WithMongoClient", err)
	}
	// A commit that failed may still have been applied, so it is not called fenced.
	if err != nil && !errors.Is(err, driver.ErrCommitUnknown) {
		err = fencedIfOver(l, err)
	}
	return fail(err)
}
