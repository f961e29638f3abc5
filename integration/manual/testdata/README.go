package manual

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/semaphore"
)

type Account struct{ Balance int64 }

var (
	ctx          context.Context
	db           *mongo.Database
	accounts     *mongo.Collection
	locks        *mongolock.Client
	publish      func(context.Context, int64) error
	callProvider func(context.Context) error
	charge       func(ctx context.Context, customer, key string) (string, error)
)
