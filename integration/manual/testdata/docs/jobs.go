package manual

import (
	"context"
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/runner/runnertest"
)

type Order struct{ Cents int }

type Provider interface {
	Charge(ctx context.Context, key string, cents int) (string, error)
	RefundIfCharged(ctx context.Context, key string) (bool, error)
}

var (
	ctx        context.Context
	err        error
	r          *runner.Runner
	db         *mongo.Database
	provider   Provider
	ship       func(context.Context, Order) (string, error)
	child      *runner.ChildRun[string]
	defineJobs func(*runner.Runner) *runner.Job[Order, string]
	approval   runner.Signal[bool]
)
