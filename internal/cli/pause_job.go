package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/tenure/tenure/runner"
)

// orOnJob lets a command that acts on a schedule act on the job that --job names instead.
func (a *app) orOnJob(cmd *cobra.Command, do func(ctx context.Context, r *runner.Runner, job string) error, verb string) {
	var job string
	cmd.Flags().StringVar(&job, "job", "", "act on the job with this `name`, and on no schedule")
	_ = cmd.RegisterFlagCompletionFunc("job", a.completing(jobNames))
	takesSchedule, onSchedule := cmd.Args, cmd.RunE
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case !cmd.Flags().Changed("job"):
			return takesSchedule(cmd, args)
		case len(args) > 0:
			return usagef("give a schedule or --job, not both")
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !cmd.Flags().Changed("job") {
			return onSchedule(cmd, args)
		}
		return a.withRunner(func(ctx context.Context, r *runner.Runner) error {
			if err := checkJob(ctx, r, job); err != nil {
				return err
			}
			if err := do(ctx, r, job); err != nil {
				return err
			}
			info, _, err := findJob(ctx, r, job)
			if err != nil {
				return err
			}
			return show(a, info, func() string { return sentence("%s job %s.", verb, job) })
		})
	}
}

func findJob(ctx context.Context, r *runner.Runner, name string) (_ runner.JobInfo, found bool, _ error) {
	jobs, err := r.ListJobs(ctx)
	if i := slices.IndexFunc(jobs, func(job runner.JobInfo) bool { return job.Name == name }); i >= 0 {
		return jobs[i], true, nil
	}
	return runner.JobInfo{Name: name, Nodes: []string{}, Limits: []runner.Limit{}}, false, err
}

// checkJob refuses a name that no node, pause or run has, since a typo would otherwise pause nothing.
func checkJob(ctx context.Context, r *runner.Runner, name string) error {
	if name == "" {
		return usagef("the name of the job is empty")
	}
	if _, found, err := findJob(ctx, r, name); found || err != nil {
		return err
	}
	if page, err := r.ListRuns(ctx, runner.RunFilter{Job: name, Limit: 1}); len(page.Runs) > 0 || err != nil {
		return err
	}
	if known := jobNames(ctx, r); !slices.Contains(known, name) {
		return unknown("job", name, known)
	}
	return nil
}
