package cli

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tenure/tenure/internal/terminal"
	"github.com/tenure/tenure/runner"
)

func (a *app) runsCommand() *cobra.Command {
	var f *filterFlags
	var limit int
	var counting bool
	cmd := a.onNamespace(&cobra.Command{
		Use:   "runs [JOB]",
		Short: "List runs, newest first, or count them",
		Example: `  scheduler runs backup
  scheduler runs --state failed --since 24h
  scheduler runs --label tenant=acme --count`,
		Args:              takes(0, 1),
		ValidArgsFunction: a.completing(jobNames),
		PreRunE: func(_ *cobra.Command, args []string) error {
			if limit < 1 || limit > 1000 {
				return usagef("--limit is %d, and must be from 1 to 1000; get more with --cursor", limit)
			}
			f.Job = strings.Join(args, "")
			return f.parse()
		},
	}, func(ctx context.Context, r *runner.Runner, _ []string) error {
		if counting {
			return a.countRuns(ctx, r, f.RunFilter)
		}
		f.Limit = limit
		return a.runs(ctx, r, f.RunFilter)
	})
	f = a.filterFlags(cmd, false)
	cmd.Flags().IntVarP(&limit, "limit", "n", 20, "how many runs to list, up to 1000")
	cmd.Flags().StringVar(&f.Cursor, "cursor", "", "go on from an earlier page's `cursor`")
	cmd.Flags().BoolVar(&counting, "count", false, "count the runs by job and state, instead of listing them")
	cmd.MarkFlagsMutuallyExclusive("count", "limit")
	cmd.MarkFlagsMutuallyExclusive("count", "cursor")
	return cmd
}

func (a *app) runs(ctx context.Context, r *runner.Runner, filter runner.RunFilter) error {
	page, err := r.ListRuns(ctx, filter)
	if err == nil && len(page.Runs) == 0 {
		err = checkNames(ctx, r, filter)
	}
	if err != nil {
		return err
	}
	page.Runs = listed(page.Runs)
	err = show(a, page, func() string {
		if len(page.Runs) == 0 {
			return "No runs.\n"
		}
		table := terminal.Table{{"RUN", "JOB", "STATE", "ATTEMPT", "NODE", "STARTED", "TOOK", "DETAIL"}}
		for _, run := range page.Runs {
			table.Add(run.ID, run.Job, string(run.State), strconv.Itoa(run.Attempt), run.Node, stamp(run.StartedAt), took(run.StartedAt, run.EndedAt), brief(detail(run)))
		}
		return table.String()
	})
	if page.Next != "" && !a.json {
		a.note("There are more: add --cursor %s", page.Next)
	}
	return err
}

// checkNames tells a filter that matches nothing from one with a misspelt name.
func checkNames(ctx context.Context, r *runner.Runner, filter runner.RunFilter) error {
	check := func(kind, name string, alone runner.RunFilter, list lister) error {
		if name == "" {
			return nil
		}
		if page, err := r.ListRuns(ctx, alone); err != nil || len(page.Runs) > 0 {
			return err
		}
		if known := list(ctx, r); !slices.Contains(known, name) {
			return unknown(kind, name, known)
		}
		return nil
	}
	return errors.Join(
		check("job", filter.Job, runner.RunFilter{Job: filter.Job, Limit: 1}, jobNames),
		check("schedule", filter.Schedule, runner.RunFilter{Schedule: filter.Schedule, Limit: 1}, scheduleNames))
}

// detail says why a run failed, or what it waits for.
func detail(run runner.RunInfo) string {
	switch {
	case run.Failure != nil:
		return failureText(run.Failure)
	case !run.EndedAt.IsZero():
		return ""
	case run.CancelRequested:
		return "cancelling"
	case run.State != runner.StateRunning && !run.DueAt.IsZero():
		return "due " + relative(run.DueAt)
	}
	return ""
}

func failureText(f *runner.Failure) string {
	if f == nil {
		return ""
	}
	return f.Code + ": " + f.Message
}
