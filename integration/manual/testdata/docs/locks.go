package manual

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/mongolock"
)

var (
	ctx         context.Context
	db          *mongo.Database
	locks       *mongolock.Client
	lease       *mongolock.Lease
	charge      func(context.Context, int64) error
	buildReport func(context.Context) error
)
