package cli

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tenure/tenure/internal/terminal"
	"github.com/tenure/tenure/runner"
)

// filterFlags are the flags that select runs.
type filterFlags struct {
	runner.RunFilter
	flags                                *pflag.FlagSet
	states, labels                       []string
	since, until, endedSince, endedUntil string
}

func stateNames() []string {
	return []string{"pending", "running", "waiting", "succeeded", "failed", "cancelled"}
}

// filterFlags gives cmd the flags, with --job if it does not take the job as an argument.
func (a *app) filterFlags(cmd *cobra.Command, withJob bool) *filterFlags {
	f := &filterFlags{flags: pflag.NewFlagSet("", pflag.ContinueOnError)}
	if withJob {
		f.flags.StringVar(&f.Job, "job", "", "only the runs of the job with this `name`")
	}
	f.flags.StringVar(&f.Schedule, "schedule", "", "only the runs of the schedule with this `name`")
	f.flags.StringSliceVar(&f.states, "state", nil, "only runs in these `states`: "+strings.Join(stateNames(), ", "))
	f.flags.StringArrayVar(&f.labels, "label", nil, "only runs with this label, as `name=value`; may be repeated")
	f.flags.StringVar(&f.Key, "key", "", "only runs that were started with this `key`")
	f.flags.StringVar(&f.IDPrefix, "id-prefix", "", "only runs whose id begins with this `text`")
	f.flags.StringVar(&f.Parent, "parent", "", "only the children of the run with this `id`")
	f.flags.StringVar(&f.FailureCode, "code", "", "only runs whose failure has this `code`")
	f.flags.StringVar(&f.since, "since", "", "only runs created at or after this `time`, such as 2027-01-31 or 24h")
	f.flags.StringVar(&f.until, "until", "", "only runs created before this `time`")
	f.flags.StringVar(&f.endedSince, "ended-since", "", "only runs that ended at or after this `time`")
	f.flags.StringVar(&f.endedUntil, "ended-until", "", "only runs that ended before this `time`")
	cmd.Flags().AddFlagSet(f.flags)
	completeWith(cmd, "state", stateNames()...)
	_ = cmd.RegisterFlagCompletionFunc("schedule", a.completing(scheduleNames))
	if withJob {
		_ = cmd.RegisterFlagCompletionFunc("job", a.completing(jobNames))
	}
	return f
}

// given returns the flags that the command line has.
func (f *filterFlags) given() (flags []*pflag.Flag) {
	f.flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			flags = append(flags, flag)
		}
	})
	return flags
}

// parse completes the RunFilter.
func (f *filterFlags) parse() (err error) {
	for _, state := range f.states {
		if !slices.Contains(stateNames(), state) {
			return usagef("--state is %.60q; use one of %s", state, strings.Join(stateNames(), ", "))
		}
		f.States = append(f.States, runner.State(state))
	}
	if f.Labels, err = parseLabels(f.labels); err != nil {
		return err
	}
	for _, t := range []struct {
		flag, text string
		into       *time.Time
	}{
		{"--since", f.since, &f.Since}, {"--until", f.until, &f.Until},
		{"--ended-since", f.endedSince, &f.EndedSince}, {"--ended-until", f.endedUntil, &f.EndedUntil},
	} {
		if t.text != "" && err == nil {
			*t.into, err = parseTime(t.flag, t.text, time.UTC)
		}
	}
	return err
}

// parseLabels reads the values of --label for a run.
func parseLabels(pairs []string) (map[string]string, error) {
	labels := map[string]string{}
	for _, pair := range pairs {
		name, value, ok := strings.Cut(pair, "=")
		if _, twice := labels[name]; !ok || twice {
			return nil, usagef("--label is %.60q; write name=value, and each name once", pair)
		}
		labels[name] = value
	}
	return labels, nil
}

type changeReport struct {
	Runs int `json:"runs"`
}

// orOnMany lets a command that acts on one run take a filter in its place. said has a %s for the count.
func (a *app) orOnMany(cmd *cobra.Command, do func(context.Context, *runner.Runner, runner.RunFilter) (int, error), said string) *cobra.Command {
	f, takesOne, onOne := a.filterFlags(cmd, true), cmd.Args, cmd.RunE
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		for _, flag := range f.given() {
			switch value := flag.Value.String(); {
			case len(args) > 0:
				return usagef("--%s selects runs, so it does not go with a run's id", flag.Name)
			case value == "" || value == "[]": // An unset variable of a script must not widen the filter.
				return usagef("--%s is empty", flag.Name)
			}
		}
		if len(f.given()) == 0 {
			return takesOne(cmd, args)
		}
		return f.parse()
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return onOne(cmd, args)
		}
		return a.withRunner(func(ctx context.Context, r *runner.Runner) error {
			n, err := do(context.WithoutCancel(ctx), r, f.RunFilter) // Many runs take longer than one command may.
			if err != nil {
				return fmt.Errorf("after %s: %w", count(n, "run"), err)
			}
			if n == 0 {
				if err := checkNames(ctx, r, f.RunFilter); err != nil {
					return err
				}
			}
			return show(a, changeReport{n}, func() string { return sentence(said, count(n, "run")) })
		})
	}
	return cmd
}

type countReport struct {
	Counts []runner.RunCount `json:"counts"`
}

func (a *app) countRuns(ctx context.Context, r *runner.Runner, filter runner.RunFilter) error {
	counts, err := r.CountRuns(ctx, filter)
	if err == nil && len(counts) == 0 {
		err = checkNames(ctx, r, filter)
	}
	if err != nil {
		return err
	}
	return show(a, countReport{counts}, func() string {
		if len(counts) == 0 {
			return "No runs.\n"
		}
		table := terminal.Table{{"JOB", "STATE", "RUNS"}}
		for _, c := range counts {
			table.Add(c.Job, string(c.State), strconv.Itoa(c.Runs))
		}
		return table.String()
	})
}
