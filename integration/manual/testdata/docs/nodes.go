package manual

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/runner"
)

var (
	ctx        context.Context
	db         *mongo.Database
	placeOrder func(context.Context, string) (string, error)
)
