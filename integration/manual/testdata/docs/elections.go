package manual

import (
	"context"
	"fmt"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/mongolock"
)

var (
	ctx      context.Context
	locks    *mongolock.Client
	election *leader.Election
	serve    func(context.Context, int64) error
)
