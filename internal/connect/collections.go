package connect

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/tenure/tenure/mongolock"
)

// Locks opens a lock collection with the retention that it has already. A Go
// service may have chosen its own, and a client with another is refused.
func Locks(ctx context.Context, coll *mongo.Collection, opts ...mongolock.ClientOption) (*mongolock.Client, error) {
	indexes, _ := coll.Indexes().ListSpecifications(ctx) // mongolock.New reports what is wrong.
	for _, index := range indexes {
		if seconds := index.ExpireAfterSeconds; seconds != nil && *seconds > 0 && !index.KeysDocument.Lookup("expiresAt").IsZero() {
			opts = append(opts, mongolock.WithRetention(time.Duration(*seconds)*time.Second))
		}
	}
	return mongolock.New(ctx, coll, opts...)
}

// Collection returns one of a namespace's collections. As the runner's are, it is
// read and written with majority concern on the primary, whatever the URI says.
func Collection(db *mongo.Database, namespace, name string) *mongo.Collection {
	return db.Collection("tenure_"+namespace+"_"+name, options.Collection().
		SetWriteConcern(writeconcern.Majority()).SetReadConcern(readconcern.Majority()).SetReadPreference(readpref.Primary()))
}
