package manual

import (
	"context"
	"time"

	"github.com/tenure/tenure/runner"
)

type (
	Status struct{ Paid bool }
	Quote  struct{}
	Item   struct{}
	Cart   struct{}
)

func (Cart) With(Item) (Cart, error)

var (
	ctx       context.Context
	r         *runner.Runner
	err       error
	approval  runner.Signal[bool]
	added     runner.Signal[Item]
	child     *runner.ChildRun[Quote]
	shop      *runner.Job[Cart, Cart]
	cart      Cart
	item      Item
	requestID string
)
