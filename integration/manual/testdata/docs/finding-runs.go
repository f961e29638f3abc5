package manual

import (
	"context"
	"time"

	"github.com/tenure/tenure/runner"
)

type Record struct{ ID string }

var (
	ctx                        context.Context
	r                          *runner.Runner
	syncAccount, reindex, mail *runner.Job[Record, bool]
	account, document, m       Record
	outage                     time.Time
)
