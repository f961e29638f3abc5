package manual

import (
	"context"
	"time"

	"github.com/tenure/tenure/runner"
)

type Region struct{ Name string }

var (
	ctx      context.Context
	err      error
	r        *runner.Runner
	report   *runner.Job[Region, bool]
	bill     *runner.Job[string, bool]
	berlin   *time.Location
	customer struct{ ID string }
)
