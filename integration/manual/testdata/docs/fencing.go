package manual

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/mongolock"
)

type Account struct{ Balance int64 }

var (
	ctx              context.Context
	accounts, ledger *mongo.Collection
	lease            *mongolock.Lease
)
