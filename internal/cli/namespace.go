package cli

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/cobra"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/connect"
	"github.com/tenure/tenure/runner"
)

// patience bounds a command's work in MongoDB, which may freeze after it has answered once.
const patience = time.Minute

func (a *app) withDatabase(do func(ctx context.Context, db *mongo.Database) error) error {
	if err := a.resolveURI(); err != nil {
		return err
	}
	db, err := connect.Open(context.Background(), a.uri, a.connectTimeout)
	if err != nil {
		return err
	}
	defer connect.Close(db)
	a.db = db
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return do(ctx, db)
}

var runsCollection = regexp.MustCompile(`^tenure_([\w-]+)_runs$`)

// withRunner opens the namespace if it exists. Opening another would create it.
func (a *app) withRunner(do func(ctx context.Context, r *runner.Runner) error) error {
	return a.withDatabase(func(ctx context.Context, db *mongo.Database) error {
		collections, known, err := connect.Collections(ctx, db)
		if err != nil {
			return err
		}
		var namespaces []string
		for _, name := range collections {
			if match := runsCollection.FindStringSubmatch(name); match != nil {
				namespaces = append(namespaces, match[1])
			}
		}
		switch {
		case known && len(namespaces) == 0:
			return fmt.Errorf("no replica has ever run in database %q; start one, or check the database in the URI", db.Name())
		case known && !slices.Contains(namespaces, a.namespace):
			return unknown("namespace", a.namespace, namespaces)
		}
		r, err := runner.New(ctx, db, runner.WithNamespace(a.namespace))
		if err != nil {
			return err
		}
		return do(ctx, r)
	})
}

// onNamespace makes cmd a command that works on a namespace's jobs.
func (a *app) onNamespace(cmd *cobra.Command, do func(ctx context.Context, r *runner.Runner, args []string) error) *cobra.Command {
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		return a.withRunner(func(ctx context.Context, r *runner.Runner) error { return do(ctx, r, args) })
	}
	a.databaseFlags(cmd)
	a.namespaceFlag(cmd)
	a.jsonFlag(cmd)
	return cmd
}

// A lister returns the names of one kind of thing, as far as it can find out.
type lister func(ctx context.Context, r *runner.Runner) []string

// completing lets the shell complete a command's argument from the database.
func (a *app) completing(list lister) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
		if readEnvironment(cmd.Flags()) == nil {
			_ = a.withRunner(func(ctx context.Context, r *runner.Runner) error { // A shell has no place for an error.
				names = slices.DeleteFunc(list(ctx, r), func(name string) bool { return !strings.HasPrefix(name, prefix) })
				return nil
			})
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

func allSchedules(ctx context.Context, r *runner.Runner) ([]runner.ScheduleInfo, error) {
	return listSchedules(ctx, r, runner.ScheduleFilter{})
}

// listSchedules returns every page.
func listSchedules(ctx context.Context, r *runner.Runner, filter runner.ScheduleFilter) ([]runner.ScheduleInfo, error) {
	var all []runner.ScheduleInfo
	for filter.Limit = 1000; ; {
		page, err := r.ListSchedules(ctx, filter)
		all = append(all, page.Schedules...)
		if filter.Cursor = page.Next; err != nil || page.Next == "" {
			return all, err
		}
	}
}

func scheduleNames(ctx context.Context, r *runner.Runner) []string {
	schedules, _ := allSchedules(ctx, r)
	return each(schedules, func(s runner.ScheduleInfo) string { return s.Name })
}

func recentRuns(ctx context.Context, r *runner.Runner, schedule string) []runner.RunInfo {
	page, _ := r.ListRuns(ctx, runner.RunFilter{Schedule: schedule, Limit: 1000})
	return page.Runs
}

func idsOf(runs []runner.RunInfo) []string {
	return each(runs, func(run runner.RunInfo) string { return run.ID })
}

func runIDs(ctx context.Context, r *runner.Runner) []string { return idsOf(recentRuns(ctx, r, "")) }

func jobNames(ctx context.Context, r *runner.Runner) []string {
	schedules, _ := allSchedules(ctx, r)
	names := each(schedules, func(s runner.ScheduleInfo) string { return s.Job })
	nodes, _ := r.Nodes(ctx)
	for _, node := range nodes {
		names = append(names, node.Jobs...)
	}
	for _, run := range recentRuns(ctx, r, "") {
		names = append(names, run.Job)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func jobAndScheduleNames(ctx context.Context, r *runner.Runner) []string {
	return append(jobNames(ctx, r), scheduleNames(ctx, r)...)
}

// scheduleError names the nearest schedule if err is that there is none of the name.
func scheduleError(ctx context.Context, r *runner.Runner, name string, err error) error {
	if errors.Is(err, runner.ErrNotFound) {
		return unknown("schedule", name, scheduleNames(ctx, r))
	}
	return err
}

// runError does the same for a run, whose id often begins with its schedule's name.
func runError(ctx context.Context, r *runner.Runner, id string, err error) error {
	if !errors.Is(err, runner.ErrNotFound) {
		return err
	}
	schedule, _, _ := strings.Cut(id, "@")
	jobs := jobAndScheduleNames(ctx, r)
	if slices.Contains(jobs, id) {
		return fmt.Errorf("%q is a job, not a run; 'scheduler runs %[1]s' lists its runs", id)
	}
	// A run of another job is no suggestion: it would be cancelled or retried by mistake.
	if own := recentRuns(ctx, r, schedule); len(own) > 0 && schedule != id {
		return unknown("run", id, idsOf(own))
	}
	unscheduled := slices.DeleteFunc(recentRuns(ctx, r, ""), func(run runner.RunInfo) bool { return run.Schedule != "" })
	return unknown("run or job", id, append(jobs, idsOf(unscheduled)...))
}

// unknown says that there is no such thing, and which of the known is nearest.
func unknown(kind, name string, known []string) error {
	if len(known) == 0 {
		return fmt.Errorf("no %s %.300q: there is none at all", kind, name)
	}
	return fmt.Errorf("no %s %.300q; the nearest is %q", kind, name, nearest(name, known))
}

// nearest prefers a name that begins with what was typed, since a derived name
// ends in a hash that nobody remembers. Of equals it takes the first.
func nearest(typed string, known []string) string {
	typed = strings.ToLower(fmt.Sprintf("%.300s", typed))
	best, least := "", -1
	for _, name := range known {
		folded := strings.ToLower(name)
		head := fmt.Sprintf("%.*s", len([]rune(typed)), folded)
		distance := 4*levenshtein.ComputeDistance(typed, head) + min(levenshtein.ComputeDistance(typed, folded), 3)
		if least < 0 || distance < least {
			best, least = name, distance
		}
	}
	return best
}
