package manual

import (
	"context"
	"time"

	"github.com/tenure/tenure/runner"
)

type (
	Item        struct{ ID string }
	Reservation struct{}
	Out         struct{}
)

var (
	ctx     context.Context
	items   []Item
	child   *runner.ChildRun[Out]
	reserve func(ctx context.Context, item Item, key string) (Reservation, error)
)
