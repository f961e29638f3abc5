package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/runner/cron"
)

// onSchedule makes cmd a command that acts on the schedule that its argument names.
func (a *app) onSchedule(cmd *cobra.Command, do func(ctx context.Context, r *runner.Runner, name string) error) *cobra.Command {
	cmd.Args, cmd.ValidArgsFunction = takes(1, 1), a.completing(scheduleNames)
	return a.onNamespace(cmd, func(ctx context.Context, r *runner.Runner, args []string) error {
		return scheduleError(ctx, r, args[0], do(ctx, r, args[0]))
	})
}

// onRun makes cmd a command that acts on the run that its argument names, and
// then reports on it. do returns the run's id.
func (a *app) onRun(cmd *cobra.Command, do func(ctx context.Context, r *runner.Runner, name string) (string, error), said func(runner.RunInfo) string) *cobra.Command {
	cmd.Args, cmd.ValidArgsFunction = takes(1, 1), a.completing(runIDs)
	return a.onNamespace(cmd, func(ctx context.Context, r *runner.Runner, args []string) error {
		id, err := do(ctx, r, args[0])
		if err != nil {
			return runError(ctx, r, args[0], err)
		}
		run, err := r.DescribeRun(ctx, id)
		if err != nil {
			return err
		}
		return show(a, run.RunInfo, func() string { return sentence(said(run.RunInfo), run.ID) })
	})
}

func (a *app) triggerCommand() *cobra.Command {
	var wait bool
	cmd := a.onSchedule(&cobra.Command{
		Use:   "trigger SCHEDULE",
		Short: "Start a run of a schedule now, and print its id",
		Long: `Start a run of a schedule now, even if it is paused, and print the run's id.
Unless the schedule allows overlap, this fails while another run is unfinished.`,
		Example: `  scheduler trigger backup
  scheduler trigger backup --wait && echo "it succeeded"`,
	}, func(ctx context.Context, r *runner.Runner, name string) error { return a.trigger(ctx, r, name, wait) })
	cmd.Flags().BoolVar(&wait, "wait", false, "wait for the run to end, and exit with 1 unless it succeeded")
	return cmd
}

func (a *app) trigger(ctx context.Context, r *runner.Runner, name string, wait bool) error {
	id, err := r.Trigger(ctx, name)
	if err != nil {
		return err
	}
	if !a.json {
		fmt.Fprint(a.stdout, sentence("%s", id))
	}
	if nodes, err := r.Nodes(ctx); err == nil && len(nodes) == 0 {
		a.note("No replica is running; the run waits for one.")
	}
	run, err := r.DescribeRun(ctx, id)
	if wait && err == nil {
		ctx = context.WithoutCancel(ctx)
		_, err = runner.Remote[json.RawMessage, json.RawMessage](r, run.Job).Get(id).Result(ctx)
		if _, failed := errors.AsType[*runner.Failure](err); failed || err == nil {
			run, err = r.DescribeRun(ctx, id)
		}
	}
	if err == nil {
		err = show(a, run.RunInfo, func() string { return "" })
	}
	if err == nil && wait && run.State != runner.StateSucceeded {
		return fmt.Errorf("run %s ended as %s (%s); see 'scheduler logs %[1]s'", id, run.State, failureText(run.Failure))
	}
	return err
}

type backfillReport struct {
	Schedule string    `json:"schedule"`
	From     time.Time `json:"from"`
	Through  time.Time `json:"through"`
	Ticks    int       `json:"ticks"`
}

func (a *app) backfillCommand() *cobra.Command {
	var from, through string
	cmd := a.onSchedule(&cobra.Command{
		Use:   "backfill SCHEDULE --from TIME",
		Short: "Run a schedule's past ticks",
		Long: `Run those ticks of a span that have no run, up to 1000 of them. A time without an
offset is in the schedule's zone, and a date as --through includes that whole day.`,
		Example: `  scheduler backfill report --from 2026-03-01 --through 2026-03-07
  scheduler backfill report --from 6h`,
	}, func(ctx context.Context, r *runner.Runner, name string) error {
		s, err := r.DescribeSchedule(ctx, name)
		if err != nil {
			return err
		}
		zone, err := cron.LoadLocation(s.Zone)
		if err != nil {
			return err
		}
		report := backfillReport{Schedule: name}
		if report.From, report.Through, err = parseSpan(from, through, zone); err != nil {
			return err
		}
		if report.Ticks, err = r.Backfill(ctx, name, report.From, report.Through); err != nil {
			return err
		}
		return show(a, report, func() string {
			return sentence("Queued %s of %s, from %s through %s.", count(report.Ticks, "tick"), name,
				report.From.In(zone).Format(time.RFC3339), report.Through.In(zone).Format(time.RFC3339))
		})
	})
	cmd.Flags().StringVar(&from, "from", "", "the `time` at which the span begins")
	cmd.Flags().StringVar(&through, "through", "now", "the `time` at which it ends")
	_ = cmd.MarkFlagRequired("from")
	return cmd
}

// parseSpan returns the first and the last instant of a span.
func parseSpan(from, through string, zone *time.Location) (first, last time.Time, err error) {
	if first, err = parseTime("--from", from, zone); err != nil {
		return first, last, err
	}
	if day, err := time.Parse(time.DateOnly, strings.TrimSpace(through)); err == nil {
		return first, startOfDay(day.AddDate(0, 0, 1), zone).Add(-time.Second), nil
	}
	last, err = parseTime("--through", through, zone)
	return first, last, err
}

// cancel cancels the run with the id, or else the one unfinished run of the job or schedule with the name.
func cancel(ctx context.Context, r *runner.Runner, name string) (string, error) {
	missing := r.Cancel(ctx, name)
	if !errors.Is(missing, runner.ErrNotFound) || name == "" {
		return name, missing
	}
	unfinished := []runner.State{runner.StatePending, runner.StateRunning, runner.StateWaiting}
	for _, filter := range []runner.RunFilter{{Job: name}, {Schedule: name}} {
		filter.States, filter.Limit = unfinished, 5
		switch page, err := r.ListRuns(ctx, filter); {
		case err != nil:
			return "", err
		case len(page.Runs) == 1:
			return page.Runs[0].ID, r.Cancel(ctx, page.Runs[0].ID)
		case len(page.Runs) > 1:
			return "", fmt.Errorf("%q has several unfinished runs; name one, such as %s", name, strings.Join(idsOf(page.Runs), " or "))
		}
	}
	if slices.Contains(jobAndScheduleNames(ctx, r), name) {
		return "", fmt.Errorf("%q has no unfinished run", name)
	}
	return "", missing
}

func (a *app) cancelCommand() *cobra.Command {
	cmd := a.onRun(&cobra.Command{
		Use:   "cancel RUN|JOB",
		Short: "Stop a run, or all that a filter selects",
		Long: `Stop a run, or a job's unfinished run, without waiting for it. A command gets
SIGTERM, then SIGKILL, and is not retried. With flags that select runs in place of
the argument, stop all of those that are unfinished.`,
		Example: `  scheduler cancel backup
  scheduler cancel backup@2027-01-31T01:30:00Z
  scheduler cancel --job newsletter --state pending`,
	}, cancel, func(run runner.RunInfo) string {
		if run.State == runner.StateCancelled {
			return "Cancelled %s."
		}
		return "Asked %s to stop."
	})
	return a.orOnMany(cmd, func(ctx context.Context, r *runner.Runner, filter runner.RunFilter) (int, error) {
		return r.CancelMany(ctx, filter)
	}, "Cancelled %s.")
}

func (a *app) retryCommand() *cobra.Command {
	retry := func(ctx context.Context, r *runner.Runner, id string) (string, error) { return id, r.Retry(ctx, id) }
	cmd := a.onRun(&cobra.Command{
		Use:   "retry RUN",
		Short: "Give a failed or cancelled run new attempts, or all that a filter selects",
		Long: `Give a failed or cancelled run a new set of attempts. A Go job's finished steps keep their results.
With flags that select runs in place of RUN, retry all of those that can be.`,
		Example: `  scheduler retry backup@2027-01-31T01:30:00Z
  scheduler retry --state failed --code timeout --ended-since 2h`,
	}, retry, func(runner.RunInfo) string { return "Retrying %s." })
	return a.orOnMany(cmd, func(ctx context.Context, r *runner.Runner, filter runner.RunFilter) (int, error) {
		return r.RetryMany(ctx, filter)
	}, "Retrying %s.")
}
