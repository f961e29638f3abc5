package manual

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/tenure/tenure/runner"
)

type (
	In  struct{}
	Out struct{}
)

var (
	ctx                                                  context.Context
	err                                                  error
	r                                                    *runner.Runner
	mail, report, export                                 *runner.Job[In, Out]
	passwordReset, in                                    In
	tenantID, id                                         string
	exportData, sendMail, charge, refund, geocode, route func(context.Context, In) (Out, error)
	resp                                                 *http.Response
	wait                                                 time.Duration
)
