package manual

import (
	"context"
	"time"

	"github.com/tenure/tenure/runner"
)

type Record struct{ ID string }

var (
	ctx                  context.Context
	err                  error
	r                    *runner.Runner
	sync, reindex, mail  *runner.Job[Record, bool]
	account, document, m Record
	outage               time.Time
)
