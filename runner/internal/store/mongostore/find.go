package mongostore

import (
	"context"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/runner/internal/store"
)

// batchSize spares a round trip: by default the first reply stops at 101 documents.
const batchSize = 10_000

// findAll decodes everything that a query finds.
func findAll[T any](ctx context.Context, coll *mongo.Collection, filter bson.M, opts *options.FindOptionsBuilder) ([]T, error) {
	ctx = driver.WithoutSession(ctx)
	cursor, err := coll.Find(ctx, filter, opts.SetBatchSize(batchSize))
	if err != nil {
		return nil, err
	}
	var docs []T
	err = cursor.All(ctx, &docs)
	return docs, err
}

// findOne decodes the document that filter names.
func findOne[T any](ctx context.Context, coll *mongo.Collection, filter bson.D, what, id string, opts ...options.Lister[options.FindOneOptions]) (*T, error) {
	raw, err := coll.FindOne(driver.WithoutSession(ctx), filter, opts...).Raw()
	if errors.Is(err, mongo.ErrNoDocuments) {
		return nil, store.ErrNotFound
	} else if err != nil {
		return nil, err
	}
	return decode[T](raw, what, id)
}

// decode looks at the format first, since a newer document may not fit T.
func decode[T any](raw bson.Raw, what, id string) (*T, error) {
	format, _ := raw.Lookup("v").AsInt64OK()
	if err := store.CheckFormat(what, id, int(format)); err != nil {
		return nil, err
	}
	doc := new(T)
	if err := bson.Unmarshal(raw, doc); err != nil {
		return nil, fmt.Errorf("%w: %s %q: %w", store.ErrUnreadable, what, id, err)
	}
	return doc, nil
}

// findReadable is findAll for work in bulk, where one damaged document must not hold up the rest.
// It returns those that it can read, and an ErrUnreadable, for PassedOver, if there were others.
func findReadable[T any](ctx context.Context, coll *mongo.Collection, filter bson.M, opts *options.FindOptionsBuilder, what string) ([]*T, error) {
	raws, err := findAll[bson.Raw](ctx, coll, filter, opts)
	if err != nil {
		return nil, err
	}
	return decodeReadable[T](raws, what)
}

func decodeReadable[T any](raws []bson.Raw, what string) ([]*T, error) {
	docs := make([]*T, 0, len(raws))
	var damaged store.PassedOverError
	for _, raw := range raws {
		id, _ := raw.Lookup("_id").StringValueOK()
		if doc, err := decode[T](raw, what, id); err != nil {
			damaged = store.PassedOverError{Err: err, IDs: append(damaged.IDs, id)}
		} else {
			docs = append(docs, doc)
		}
	}
	if damaged.Err != nil {
		return docs, damaged
	}
	return docs, nil
}

func in[T any](values []T) bson.M { return bson.M{"$in": append([]T{}, values...)} }

// aggregate decodes everything that a pipeline gives. With the hint "" the server chooses the index.
func aggregate[T any](ctx context.Context, coll *mongo.Collection, hint string, pipeline ...bson.M) ([]T, error) {
	ctx = driver.WithoutSession(ctx)
	opts := options.Aggregate().SetBatchSize(batchSize)
	if hint != "" {
		opts.SetHint(hint)
	}
	cursor, err := coll.Aggregate(ctx, pipeline, opts)
	if err != nil {
		return nil, err
	}
	var docs []T
	err = cursor.All(ctx, &docs)
	return docs, err
}

// codeBadHint is the answer to a hint of an index that is listed, but still being built.
const codeBadHint = 2

// hinted calls query with the index as its hint. Until that is built, the server does what it can without.
func hinted[T any](index string, query func(hint string) ([]T, error)) ([]T, error) {
	docs, err := query(index)
	if index != "" && driver.HasCode(err, codeBadHint) {
		return query("")
	}
	return docs, err
}

func ascending(fields ...string) bson.D {
	keys := make(bson.D, len(fields))
	for i, field := range fields {
		keys[i] = bson.E{Key: field, Value: 1}
	}
	return keys
}
