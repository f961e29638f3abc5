package service

import (
	"context"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
)

// format is the version of the documents. Raise it with a change that older code would misread.
const format = 1

type store struct{ payments, accounts, ledger, outbox *mongo.Collection }

func openStore(ctx context.Context, db *mongo.Database) (store, error) {
	// Whatever the URI says, no client is told what a failover could take back.
	db = db.Client().Database(db.Name(), options.Database().
		SetReadConcern(readconcern.Majority()).SetWriteConcern(writeconcern.Majority()).SetReadPreference(readpref.Primary()))

	var stored struct{ Version int }
	err := db.Collection("meta").FindOneAndUpdate(ctx, bson.M{"_id": "format"}, bson.M{"$max": bson.M{"version": format}},
		options.FindOneAndUpdate().SetUpsert(true).SetReturnDocument(options.After)).Decode(&stored)
	if err != nil {
		return store{}, err
	}
	if stored.Version > format {
		return store{}, fmt.Errorf("they have format %d, and this program knows %d; upgrade it", stored.Version, format)
	}

	s := store{db.Collection("payments"), db.Collection("accounts"), db.Collection("ledger"), db.Collection("outbox")}
	index := func(coll *mongo.Collection, keys ...bson.E) error {
		_, err := coll.Indexes().CreateOne(ctx, mongo.IndexModel{Keys: bson.D(keys)})
		const existsUnderAnotherName = 85
		if refusal, ok := errors.AsType[mongo.ServerError](err); ok && refusal.HasErrorCode(existsUnderAnotherName) {
			return nil
		}
		return err
	}
	by := func(field string) bson.E { return bson.E{Key: field, Value: 1} }
	return s, errors.Join(index(s.payments, by("status"), by("createdAt")), index(s.ledger, by("kind"), by("at")), index(s.outbox, by("due")))
}

// get fails with mongo.ErrNoDocuments if there is no such document.
func get[T any](ctx context.Context, coll *mongo.Collection, id string) (T, error) {
	var doc T
	err := coll.FindOne(ctx, bson.M{"_id": id}).Decode(&doc)
	return doc, err
}

func find[T any](ctx context.Context, coll *mongo.Collection, filter bson.M, opts ...options.Lister[options.FindOptions]) ([]T, error) {
	cursor, err := coll.Find(ctx, filter, opts...)
	if err != nil {
		return nil, err
	}
	var docs []T
	err = cursor.All(ctx, &docs)
	return docs, err
}
