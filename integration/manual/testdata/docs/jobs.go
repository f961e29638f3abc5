package manual

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/runner"
)

type Order struct{ Cents int }

var (
	ctx    context.Context
	r      *runner.Runner
	db     *mongo.Database
	order  *runner.Job[Order, string]
	charge func(ctx context.Context, o Order, key string) (string, error)
	ship   func(ctx context.Context, o Order, receipt string) (string, error)
)
