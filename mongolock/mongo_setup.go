package mongolock

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/driver"
)

// prepare checks the collection and its indexes, and creates the TTL index.
func (s *mongoStore) prepare(ctx context.Context, retention time.Duration, logger *slog.Logger) error {
	ctx, cancel := context.WithTimeout(driver.WithoutSession(ctx), retryTime)
	defer cancel()
	indexed, err := false, s.refuseCapped(ctx)
	if err == nil || driver.Unauthorized(err) {
		indexed, err = s.ensureIndex(ctx, retention)
	}
	if (err == nil && !indexed) || driver.Unauthorized(err) {
		// Locks work without the index, for a user who may at least read them.
		if err = s.coll.FindOne(ctx, field("_id", "")).Err(); err == nil || errors.Is(err, mongo.ErrNoDocuments) {
			logger.InfoContext(ctx, "this user may not manage indexes; idle locks are deleted only if an administrator creates the TTL index",
				"collection", s.namespace, "key", "expiresAt", "expireAfterSeconds", int64(retention.Seconds()))
			return nil
		}
	}
	switch {
	case driver.Unauthorized(err):
		return fmt.Errorf("log in as a user who may find, insert, update and remove in it: %w", err)
	case driver.LoginFailed(err):
		return fmt.Errorf("check the user name, the password and authSource: %w", err)
	case transient(err):
		return fmt.Errorf("%w; check the address, and that it is running and has a primary: %w", errUnavailable, err)
	}
	return err
}

func (s *mongoStore) refuseCapped(ctx context.Context) error {
	capped, err := s.coll.Database().ListCollectionSpecifications(ctx, bson.D{{Key: "name", Value: s.coll.Name()}, {Key: "options.capped", Value: true}})
	if len(capped) > 0 {
		return errors.New("it is capped, so new locks would push out ones that are held; use an ordinary collection")
	}
	return err
}

// ensureIndex reports whether the collection is known to have a TTL index.
func (s *mongoStore) ensureIndex(ctx context.Context, retention time.Duration) (bool, error) {
	present, err := driver.ListIndexes(ctx, s.coll)
	if err != nil {
		return false, err
	}
	found := false
	for _, spec := range present {
		if err := checkIndex(spec, retention); err != nil {
			return false, err
		}
		found = found || onlyOn(spec, "expiresAt")
	}
	if found {
		return true, nil
	}
	// The index is partial so that it never deletes a document that is not a lock.
	lacking, err := driver.EnsureIndexes(ctx, s.coll, driver.Index{
		Keys: field("expiresAt", 1), Partial: field("lockFormat", field("$exists", true)), ExpireAfter: driver.Seconds(retention),
	})
	return err == nil && len(lacking) == 0, err
}

func onlyOn(spec driver.Index, key string) bool {
	return len(spec.Keys) == 1 && spec.Keys[0].Key == key
}

// checkIndex refuses an index that would break locking.
func checkIndex(spec driver.Index, retention time.Duration) error {
	switch {
	case spec.Name == "_id_" && spec.Collated():
		return fmt.Errorf("it has the collation %q, under which different names can be one lock; use a collection without a collation", spec.Collation.Locale)
	case spec.Unique && !onlyOn(spec, "_id"):
		return fmt.Errorf("its unique index %q would refuse locks; drop the index, or give locks a collection of their own", spec.Name)
	case spec.ExpireAfter != nil && (onlyOn(spec, "updatedAt") || onlyOn(spec, "revokedAt")):
		return fmt.Errorf("its TTL index %q would delete locks that are held; drop the index", spec.Name)
	case !onlyOn(spec, "expiresAt"):
		return nil
	case spec.ExpireAfter == nil:
		return fmt.Errorf("its index %q on expiresAt is not a TTL index; drop it, and it is made anew", spec.Name)
	case *spec.ExpireAfter != retention.Seconds():
		return fmt.Errorf("its TTL index %q has expireAfterSeconds %.0f, and this client's retention is %.0f seconds; drop the index, or pass the same time to WithRetention",
			spec.Name, *spec.ExpireAfter, retention.Seconds())
	}
	return nil
}
