package manual

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/runner/runnertest"
)

type (
	Status   struct{ Paid bool }
	Item     struct{}
	Cart     struct{}
	Out      struct{}
	Customer struct{}
	Receipt  struct{}
)

func (Cart) With(Item) (Cart, error)

var (
	ctx                      context.Context
	err                      error
	r                        *runner.Runner
	db                       *mongo.Database
	approve                  runner.Signal[string]
	added                    runner.Signal[Item]
	by, quote, id, requestID string
	child                    *runner.ChildRun[string]
	cart                     *runner.Job[Cart, Out]
	item                     Item
	next                     Cart
	invoice                  *runner.Job[Customer, Receipt]
	customers                []Customer
	fn                       func(context.Context, Cart) (Out, error)
	codec                    runner.Codec
	auth                     interface {
		Tenant(context.Context) string
		WithTenant(context.Context, string) context.Context
	}
)
