package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tenure/tenure/internal/connect"
	"github.com/tenure/tenure/internal/cronjobs"
	"github.com/tenure/tenure/internal/crontab"
	"github.com/tenure/tenure/internal/terminal"
	"github.com/tenure/tenure/runner/cron"
)

type checkReport struct {
	Jobs     []checkedJob `json:"jobs"`
	Warnings []finding    `json:"warnings"`
	Errors   []finding    `json:"errors"`
}

type checkedJob struct {
	Name    string      `json:"name"`
	File    string      `json:"file"`
	Line    int         `json:"line"`
	Expr    string      `json:"expr"`
	Zone    string      `json:"zone"`
	User    string      `json:"user,omitempty"`
	Command string      `json:"command"`
	Stdin   string      `json:"stdin,omitempty"`
	After   string      `json:"after,omitempty"`
	Next    []time.Time `json:"next"`
}

type finding struct {
	File    string `json:"file,omitempty"`
	Line    int    `json:"line,omitempty"`
	Message string `json:"message"`
}

func findings(problems []crontab.Problem) []finding {
	return each(problems, func(p crontab.Problem) finding {
		return finding{File: connect.Redact(p.File), Line: p.Line, Message: p.Message}
	})
}

func (a *app) checkCommand() *cobra.Command {
	var from string
	cmd := &cobra.Command{
		Use:   "check FILE...",
		Short: "Check crontabs, and list their jobs with their next ticks",
		Long: `Read crontabs as "run" does, and list their jobs. It executes nothing and needs no
MongoDB. The exit code is 1 if a line is bad; warnings leave it 0.`,
		Example: `  scheduler check crontab
  scheduler check --system /etc/crontab /etc/cron.d`,
		Args: takes(1, -1),
		RunE: func(_ *cobra.Command, paths []string) error {
			config, err := a.crontabConfig()
			if err != nil {
				return err
			}
			after, err := parseTime("--from", cmp.Or(from, "now"), config.Location)
			if err != nil {
				return err
			}
			return a.check(paths, config, after)
		},
	}
	a.crontabFlags(cmd)
	cmd.Flags().StringVar(&from, "from", "", "list the ticks after this `time`, instead of now")
	a.jsonFlag(cmd)
	return cmd
}

func (a *app) check(paths []string, config crontab.Config, after time.Time) error {
	labels, err := a.labelMap()
	if err != nil {
		return err
	}
	table, err := crontab.Load(paths, config)
	var problems []crontab.Problem
	if bad, ok := errors.AsType[*crontab.Error](err); ok {
		table, problems = &crontab.Table{Warnings: bad.Warnings}, bad.Problems
	} else if err != nil {
		return err
	}
	// The files may be meant for another machine, with other users.
	_, refusals, doubts := cronjobs.Prepare(table.Entries, labels)
	for i := range refusals {
		refusals[i].Message = `"scheduler run" would refuse this here: ` + refusals[i].Message
	}
	warnings := slices.Concat(table.Warnings, doubts, refusals)
	report := checkReport{
		Jobs:     each(table.Entries, func(e crontab.Entry) checkedJob { return describeEntry(e, after) }),
		Warnings: findings(warnings), Errors: findings(problems),
	}
	if !a.json {
		for _, w := range warnings {
			w.Message = "warning: " + w.Message
			a.note("%v", w)
		}
	}
	return cmp.Or(show(a, report, report.text), err)
}

func describeEntry(e crontab.Entry, after time.Time) checkedJob {
	job := checkedJob{
		Name: e.Name, File: e.File, Line: e.Line, Expr: cmp.Or(e.Expr, "@reboot"), Zone: e.Location.String(),
		User: e.User, Command: e.Command, Stdin: e.Stdin, After: e.Options.After, Next: []time.Time{},
	}
	if start := e.Options.Start; start.After(after) {
		after = start.Add(-time.Nanosecond)
	}
	for e.Schedule != nil && len(job.Next) < 5 {
		after = e.Schedule.Next(after)
		if end := e.Options.End; !end.IsZero() && after.After(end) || after.Year() > lastYear {
			break
		}
		job.Next = append(job.Next, after)
	}
	return job
}

func (r checkReport) text() string {
	switch {
	case len(r.Errors) > 0:
		return ""
	case len(r.Jobs) == 0:
		return "0 jobs\n"
	}
	table := terminal.Table{{"NAME", "SCHEDULE", "ZONE", "NEXT TICK", "USER", "COMMAND"}}
	for _, j := range r.Jobs {
		next := "never"
		switch {
		case len(j.Next) > 0:
			next = j.Next[0].Format(time.RFC3339)
		case j.Expr == "@reboot":
			next = "at each start"
		case j.After != "":
			next = "after " + j.After
		case j.Expr == crontab.Manual:
			next = "on trigger"
		}
		table.Add(j.Name, j.Expr, j.Zone, next, j.User, j.Command)
	}
	return fmt.Sprintf("%v%s\n", table, count(len(r.Jobs), "job"))
}

const (
	maxTicks = 100_000
	// lastYear is the last that RFC 3339 can write.
	lastYear = 9999
)

func (a *app) nextCommand() *cobra.Command {
	var from string
	var n int
	cmd := &cobra.Command{
		Use:   "next EXPR",
		Short: "Print the next ticks of a cron expression",
		Example: `  scheduler next '*/15 9-17 * * mon-fri'
  scheduler next '30 2 * * *' --tz America/New_York --from 2026-03-07 -n 3`,
		Args:              takes(1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(_ *cobra.Command, args []string) error {
			if n < 1 || n > maxTicks {
				return usagef("-n is %d, and must be from 1 to %d", n, maxTicks)
			}
			zone, err := a.location()
			if err != nil {
				return err
			}
			schedule, err := cron.Parse(args[0], cron.In(zone))
			if err != nil {
				return usageError{err}
			}
			if a.zone == "" {
				zone = schedule.Location()
			}
			tick, err := parseTime("--from", cmp.Or(from, "now"), zone)
			if err != nil {
				return err
			}
			ticks := []string{}
			for range n {
				if tick = schedule.Next(tick).In(zone); tick.Year() > lastYear {
					break
				}
				ticks = append(ticks, tick.Format(time.RFC3339))
			}
			return show(a, map[string][]string{"next": ticks}, func() string { return strings.Join(append(ticks, ""), "\n") })
		},
	}
	a.zoneFlag(cmd)
	cmd.Flags().StringVar(&from, "from", "", "print the ticks after this `time`, instead of now")
	cmd.Flags().IntVarP(&n, "count", "n", 5, "how many ticks to print")
	a.jsonFlag(cmd)
	return cmd
}
