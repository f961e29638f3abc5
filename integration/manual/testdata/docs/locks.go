package manual

import (
	"context"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/mongolock"
)

type Account struct{ Balance int64 }

var (
	ctx              context.Context
	db               *mongo.Database
	accounts, ledger *mongo.Collection
	locks            *mongolock.Client
	lease            *mongolock.Lease
	charge           func(context.Context, int64) error
)
