package cli

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/internal/cronjobs"
	"github.com/tenure/tenure/internal/crontab"
	"github.com/tenure/tenure/internal/terminal"
	"github.com/tenure/tenure/runner"
)

type statusReport struct {
	Namespace string `json:"namespace"`
	// Leader is the leader's name, or nil.
	Leader    *string               `json:"leader"`
	Nodes     []runner.NodeInfo     `json:"nodes"`
	Schedules []runner.ScheduleInfo `json:"schedules"`
	// Differences has the jobs whose commands differ between replicas.
	Differences map[string]string `json:"differences,omitempty"`
}

func (a *app) statusCommand() *cobra.Command {
	return a.onNamespace(&cobra.Command{
		Use:   "status [SCHEDULE...]",
		Short: "Show the leader, the replicas, and each schedule's last and next run",
		Example: `  scheduler status
  scheduler status backup --json`,
		ValidArgsFunction: a.completing(scheduleNames),
	}, a.status)
}

func (a *app) status(ctx context.Context, r *runner.Runner, names []string) error {
	nodes, err := r.Nodes(ctx)
	if err != nil {
		return err
	}
	schedules, err := describeSchedules(ctx, r, names)
	if err != nil {
		return err
	}
	report := statusReport{Namespace: a.namespace, Nodes: listed(nodes), Schedules: listed(schedules)}
	if i := slices.IndexFunc(nodes, func(n runner.NodeInfo) bool { return n.Leader }); i >= 0 {
		report.Leader = &nodes[i].Name
	}
	report.Differences = cronjobs.Differences(nodes)
	return show(a, report, report.text)
}

// describeSchedules returns the named schedules, or without names all, with their last runs.
func describeSchedules(ctx context.Context, r *runner.Runner, names []string) ([]runner.ScheduleInfo, error) {
	if len(names) == 0 {
		return listSchedules(ctx, r, runner.ScheduleFilter{LastRuns: true})
	}
	schedules := make([]runner.ScheduleInfo, len(names))
	var reads errgroup.Group
	reads.SetLimit(16)
	for i, name := range names {
		reads.Go(func() (err error) {
			schedules[i], err = r.DescribeSchedule(ctx, name)
			return scheduleError(ctx, r, name, err)
		})
	}
	return schedules, reads.Wait()
}

func (r statusReport) text() string {
	text := sentence("Namespace %s has no leader, so no schedule fires.", r.Namespace)
	nodes := terminal.Table{{"REPLICA", "ROLE", "RUNNING", "JOBS", "STARTED", "SEEN", "LABELS"}}
	format := math.MaxInt // that the leader reads
	for _, n := range r.Nodes {
		role := "follower"
		if n.Leader {
			role, format = "leader", n.Format
			text = sentence("Namespace %s is led by %s, since %s (term %d).", r.Namespace, n.Name, stamp(n.LeaderSince), n.Term)
		}
		if n.Draining {
			role += ", draining"
		}
		var labels []string
		for _, key := range slices.Sorted(maps.Keys(n.Labels)) {
			labels = append(labels, key+"="+n.Labels[key])
		}
		nodes.Add(n.Name, role, strconv.Itoa(n.Running), strconv.Itoa(len(n.Jobs)), relative(n.StartedAt), relative(n.SeenAt), strings.Join(labels, ","))
	}
	if len(r.Nodes) > 0 {
		text += "\n" + nodes.String()
	}
	for _, job := range slices.Sorted(maps.Keys(r.Differences)) {
		text += "\n" + sentence("The command of %s differs between replicas: %s.", job, r.Differences[job])
	}
	if len(r.Schedules) == 0 {
		return text + "\nThere are no schedules.\n"
	}
	schedules := terminal.Table{{"SCHEDULE", "JOB", "WHEN", "STATE", "LAST RUN", "NEXT TICK", "WAITING", "SKIPPED", "DROPPED", "NOTE"}}
	for _, s := range r.Schedules {
		job, when, last, next := s.Job, s.Expr, "none", "none"
		if job == s.Name {
			job = ""
		}
		if s.Zone != "UTC" {
			when += " " + s.Zone
		}
		if len(s.LastRuns) > 0 {
			last = fmt.Sprint(s.LastRuns[0].State, " ", relative(lastChange(s.LastRuns[0])))
		}
		if len(s.Next) > 0 {
			next = fmt.Sprintf("%s (%s)", s.Next[0].Format(time.RFC3339), relative(s.Next[0]))
		}
		if s.Format > format {
			s.Note = "does not fire: the leader's release is too old to read it"
		}
		schedules.Add(s.Name, job, when, scheduleState(s), last, next, number(s.Waiting), number(s.Skipped), number(s.Dropped), brief(s.Note))
	}
	return text + "\n" + schedules.String()
}

func lastChange(run runner.RunInfo) time.Time {
	return slices.MaxFunc([]time.Time{run.CreatedAt, run.StartedAt, run.EndedAt}, time.Time.Compare)
}

func scheduleState(s runner.ScheduleInfo) string {
	switch {
	case s.Dormant:
		return "dormant"
	case !s.PausedUntil.IsZero():
		return "paused until " + stamp(s.PausedUntil)
	case s.Paused:
		return "paused"
	case s.Overdue >= 2*time.Second: // Every tick is overdue for the moment that it takes to fire.
		return "overdue " + span(s.Overdue.Round(time.Second))
	case s.Expr == crontab.Manual:
		return "manual"
	case len(s.Next) == 0:
		return "ended"
	}
	return "active"
}
