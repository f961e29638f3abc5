package manual

import (
	"context"

	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/semaphore"
)

var (
	ctx         context.Context
	locks       *mongolock.Client
	callGateway func(context.Context) error
)
