package runnertest

import (
	"context"
	"fmt"

	"github.com/google/uuid"

	"github.com/tenure/tenure/runner"
)

// Mock makes fn execute in place of the job with the name, whether the kit's runner has that job or
// only names it with [runner.Remote]. It is for the children, compensations and hooks of a job under
// test. An error of fn fails its run at once. A later Mock of the name replaces this one.
func Mock[In, Out any](k *Kit, job string, fn func(ctx context.Context, in In) (Out, error)) error {
	alias := "mock-" + uuid.NewString()
	if _, err := runner.Define(k.runner, alias, fn, runner.WithRetry(runner.RetryPolicy{MaxAttempts: 1})); err != nil {
		return fmt.Errorf("mock job %.140q: %w", job, err)
	}
	k.driver.mock(job, k.driver.catalog().Jobs[alias])
	return nil
}
