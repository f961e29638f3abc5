package metrics_test

import (
	"testing"
	"time"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

func TestTheBacklogIsAJobsDueRuns(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	r := must(runner.New(t.Context(), db))
	mail, later := runner.Remote[int, int](r, "mail"), runner.WithDelay(time.Hour)
	must(mail.Start(t.Context(), 0, runner.WithLabels(map[string]string{"tenant": "a"})))
	must(mail.StartMany(t.Context(), make([]runner.Request[int], 1500)))
	must(mail.Start(t.Context(), 0, later))
	must(runner.Remote[int, int](r, "report").Start(t.Context(), 0, later))
	got := await(t, watch(t, db), map[string]float64{"job_backlog_runs mail": 1501, "job_backlog_age_seconds mail": 0.5})
	if runs, has := got["job_backlog_runs report"]; has {
		t.Errorf("a job with nothing due has a backlog of %v", runs)
	}
}
