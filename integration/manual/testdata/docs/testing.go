package manual

import (
	"context"
	"errors"
	"time"

	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/runner/runnertest"
)

type (
	Order    struct{ Cents int }
	Customer struct{}
	Receipt  struct{}
)

var (
	ctx        context.Context
	approval   runner.Signal[bool]
	codec      runner.Codec
	defineJobs func(*runner.Runner) *runner.Job[Order, string]
)
