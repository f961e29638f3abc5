package manual

import (
	"context"
	"log/slog"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/mongolock"
)

var (
	ctx context.Context
	db  *mongo.Database
)
