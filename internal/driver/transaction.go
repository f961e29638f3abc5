package driver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
)

// ErrCommitUnknown means that nobody can tell whether a transaction was committed.
var ErrCommitUnknown = errors.New("it may have been committed, or not")

var errEndedByFn = errors.New("the function committed or aborted the transaction itself; return nil to commit, or an error to abort")

const (
	abortTimeout = 2 * time.Second

	// commitTimeout is long because the server aborts a large commit that runs out of time.
	commitTimeout = 7 * time.Second
)

// Transact calls fn once, in a snapshot transaction on session, and commits it
// with majority concern. After nil the transaction is committed. After an error
// it is not and never will be, unless the error matches [ErrCommitUnknown].
//
// The commit is repeated until the server says how the transaction ended, giveUp
// has passed, or ctx has ended. The driver's WithTransaction would commit and
// abort without a deadline, and take the label TransientTransactionError as proof
// of an abort, though the driver also puts it on errors of its own.
func Transact(ctx context.Context, session *mongo.Session, giveUp time.Time, fn func(context.Context) error) error {
	opts := options.Transaction().
		SetReadConcern(readconcern.Snapshot()).SetWriteConcern(writeconcern.Majority()).SetReadPreference(readpref.Primary())
	if err := session.StartTransaction(opts); err != nil {
		return err
	}
	ctx = mongo.NewSessionContext(ctx, session)
	committing := false
	defer func() {
		if !committing && session.TransactionRunning() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
			defer cancel()
			_ = session.AbortTransaction(ctx) // Failing that, the next one on the session aborts it.
		}
	}()
	switch err := fn(ctx); {
	case !session.TransactionRunning():
		return fmt.Errorf("%w: %w", ErrCommitUnknown, errors.Join(errEndedByFn, err))
	case err != nil:
		return err
	case ctx.Err() != nil:
		return Ended(ctx)
	}
	committing = true
	return commit(ctx, session, giveUp)
}

func commit(ctx context.Context, session *mongo.Session, giveUp time.Time) error {
	for n := 0; ; n++ {
		attempt, cancel := Outliving(ctx, context.WithoutCancel(ctx), commitTimeout+time.Duration(min(n, 6))*time.Second/2)
		err := session.CommitTransaction(attempt)
		cancel()
		// Any other error may be about this attempt only, after an earlier one
		// that committed. The server leaves the label out if a failover could
		// still bring the transaction back.
		aborted := HasCode(err, codeNoSuchTransaction) && hasLabel(err, labelTransientTransaction)
		switch {
		case err == nil, aborted:
			return err
		case ctx.Err() == nil && (!Transient(err) || time.Now().After(giveUp)):
			return fmt.Errorf("%w: %w", ErrCommitUnknown, err)
		case !Sleep(ctx, Backoff(n, 500*time.Millisecond)) || ctx.Err() != nil:
			return fmt.Errorf("%w: %w (last attempt: %v)", ErrCommitUnknown, Ended(ctx), err) //nolint:errorlint // The context is the cause.
		}
	}
}

// Repeatable reports whether a transaction for which [Transact] returned err
// was not committed, for a reason that a new one may not meet: a conflict, a
// failover, overload or a network fault.
func Repeatable(err error) bool {
	return !errors.Is(err, ErrCommitUnknown) && (hasLabel(err, labelTransientTransaction) || overloaded(err))
}

// A SessionID names a session to other clients. It can be stored in a document.
type SessionID = bson.Binary

// IDOf returns the id of session.
func IDOf(session *mongo.Session) SessionID {
	subtype, data := session.ID().Lookup("id").Binary()
	return SessionID{Subtype: subtype, Data: slices.Clone(data)}
}

// KillSessions aborts the open transactions of the sessions, and interrupts
// their commands. It needs no privilege, and works through a mongos. It does
// nothing, and says nothing, about the sessions of another user than client's.
// Where the command is not to be had, the error is [Unsupported].
//
// A session that has been ended goes back to its client's pool, and keeps its
// id. So whoever tells others an id must not end that session while they may
// still kill it, or they would strike the application's own commands.
func KillSessions(ctx context.Context, client *mongo.Client, ids ...SessionID) error {
	if len(ids) == 0 {
		return nil // To the server an empty list means all of the user's sessions.
	}
	sessions := make([]bson.D, len(ids))
	for i, id := range ids {
		sessions[i] = bson.D{{Key: "id", Value: id}}
	}
	return client.Database("admin").RunCommand(WithoutSession(ctx), bson.D{{Key: "killSessions", Value: sessions}}).Err()
}
