package manual

import (
	"context"

	"github.com/tenure/tenure/runner"
)

type (
	Customer struct{}
	Receipt  struct{}
	Out      struct{}
)

var (
	ctx            context.Context
	invoice        *runner.Job[Customer, Receipt]
	customer, next Customer
	customers      []Customer
	id             string
)
