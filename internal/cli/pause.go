package cli

import (
	"cmp"
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/tenure/tenure/runner"
)

// A switching is what "pause" or "resume" does to a schedule.
type switching struct {
	verb string
	// applies says which schedules --all is for.
	applies func(runner.ScheduleInfo) bool
	do      func(ctx context.Context, r *runner.Runner, name string) error
}

// onSchedules makes cmd a command that acts on the schedule that its argument names, or with --all on all.
func (a *app) onSchedules(cmd *cobra.Command, s switching) *cobra.Command {
	var all bool
	cmd.ValidArgsFunction = a.completing(scheduleNames)
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if all && len(args) > 0 {
			return usagef("name a schedule or give --all, not both")
		} else if all {
			return nil
		}
		return takes(1, 1)(cmd, args)
	}
	cmd.Flags().BoolVar(&all, "all", false, "every schedule of the namespace")
	return a.onNamespace(cmd, func(ctx context.Context, r *runner.Runner, args []string) error {
		if !all {
			info, err := s.apply(ctx, r, args[0])
			if err != nil {
				return scheduleError(ctx, r, args[0], err)
			}
			return show(a, info, func() string { return s.said(info) })
		}
		schedules, err := allSchedules(ctx, r)
		done, text := runner.SchedulePage{Schedules: []runner.ScheduleInfo{}}, ""
		for _, info := range schedules {
			if err == nil && s.applies(info) {
				// Each has a timeout of its own, since there may be thousands.
				one, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
				if info, err = s.apply(one, r, info.Name); err == nil {
					done.Schedules, text = append(done.Schedules, info), text+s.said(info)
				}
				cancel()
			}
		}
		return cmp.Or(err, show(a, done, func() string { return text + sentence("%s %s.", s.verb, count(len(done.Schedules), "schedule")) }))
	})
}

func (s switching) apply(ctx context.Context, r *runner.Runner, name string) (runner.ScheduleInfo, error) {
	if err := s.do(ctx, r, name); err != nil {
		return runner.ScheduleInfo{}, err
	}
	return r.DescribeSchedule(ctx, name)
}

func (s switching) said(info runner.ScheduleInfo) string {
	switch {
	case !info.PausedUntil.IsZero():
		return sentence("%s %s until %s.", s.verb, info.Name, stamp(info.PausedUntil))
	case info.Paused || len(info.Next) == 0:
		return sentence("%s %s.", s.verb, info.Name)
	}
	return sentence("%s %s; its next tick is %s.", s.verb, info.Name, info.Next[0].Format(time.RFC3339))
}

func (a *app) pauseCommand() *cobra.Command {
	var note string
	var length time.Duration
	cmd := &cobra.Command{
		Use:   "pause SCHEDULE|--all",
		Short: "Stop a schedule from firing, or a job's runs from beginning",
		Long: `Stop a schedule from firing until "resume", or for a time, also across restarts.
Runs that have started go on. With --all, a schedule that is paused already stays as it is.
With --job in place of SCHEDULE, no attempt of that job begins, and its runs wait.`,
		Example: `  scheduler pause backup --note "the disk is being replaced"
  scheduler pause --all --for 2h
  scheduler pause --job mail`,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("for") && length == 0 {
				return usagef("--for must be more than 0")
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&note, "note", "", "`text` that tells others why")
	cmd.Flags().DurationVar(&length, "for", 0, "resume after this long, instead of never")
	a.onSchedules(cmd, switching{
		verb: "Paused", applies: func(s runner.ScheduleInfo) bool { return !s.Paused },
		do: func(ctx context.Context, r *runner.Runner, name string) error {
			if length > 0 {
				return r.PauseFor(ctx, name, note, length)
			}
			return r.Pause(ctx, name, note)
		},
	})
	a.orOnJob(cmd, func(ctx context.Context, r *runner.Runner, job string) error { return r.PauseJob(ctx, job, note) }, "Paused")
	cmd.MarkFlagsMutuallyExclusive("job", "all")
	cmd.MarkFlagsMutuallyExclusive("job", "for")
	return cmd
}

func (a *app) resumeCommand() *cobra.Command {
	cmd := a.onSchedules(&cobra.Command{
		Use:   "resume SCHEDULE|--all",
		Short: "Let a paused schedule fire again, or a paused job go on",
		Long:  `Let a paused schedule fire again. The ticks of the pause do not run, unless you "backfill" them.`,
		Example: `  scheduler resume backup
  scheduler resume --job mail`,
	}, switching{
		verb: "Resumed", applies: func(s runner.ScheduleInfo) bool { return s.Paused },
		do: func(ctx context.Context, r *runner.Runner, name string) error { return r.Resume(ctx, name) },
	})
	a.orOnJob(cmd, func(ctx context.Context, r *runner.Runner, job string) error { return r.ResumeJob(ctx, job) }, "Resumed")
	cmd.MarkFlagsMutuallyExclusive("job", "all")
	return cmd
}
