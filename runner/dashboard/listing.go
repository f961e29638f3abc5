package dashboard

import (
	"context"
	"time"

	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/runner/internal/search"
)

// scan lists runs at a bounded cost, so its page can be short and yet have a Next.
func (d *dashboard) scan(ctx context.Context, filter runner.RunFilter) (runner.RunPage, error) {
	search.Of(&filter).ScanLimit = maxScanned
	return d.runner.ListRuns(ctx, filter)
}

// failedToday returns runs that have failed in the last 24 hours, the last to end first.
func (d *dashboard) failedToday(ctx context.Context, limit int) ([]runner.RunInfo, error) {
	filter := runner.RunFilter{EndedSince: time.Now().Add(-24 * time.Hour), Limit: limit}
	search.Of(&filter).LastFailures = true
	found, err := d.runner.ListRuns(ctx, filter)
	return found.Runs, err
}
