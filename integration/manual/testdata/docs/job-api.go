package manual

import (
	"context"

	"github.com/tenure/tenure/runner"
)

var r *runner.Runner
