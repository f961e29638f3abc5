package manual

import (
	"context"
	"errors"
	"time"

	"github.com/tenure/tenure/runner"
)

var (
	ctx                context.Context
	r                  *runner.Runner
	errDeclined        error
	refund             *runner.Job[string, bool]
	charge, placeOrder func(context.Context, string) (string, error)
	askForAnotherCard  func(context.Context) (string, error)
	post               func(context.Context, string, runner.State) error
)
