package metrics

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/internal/cronjobs"
	"github.com/tenure/tenure/runner"
)

// What one survey may cost. Prometheus gives a scrape ten seconds.
const (
	firstTimeout  = 3 * time.Second
	surveyTimeout = 8 * time.Second

	pageSize         = 1000
	maxSchedulePages = 50
	maxRunPages      = 4 // for each state
	maxVerdicts      = 200
	maxJobs          = 1000
)

// A survey is how a namespace stands. It goes by job, of which there are as many as someone has
// written, and never by schedule or run, of which there may be one for each customer.
type survey struct {
	led                     bool
	nodes                   int
	active, paused, dormant int
	jobs                    map[string]*job
	partial                 bool
}

type job struct {
	// current is false for a job that no node has and no schedule fires. It cannot succeed again,
	// and so does not count as failing.
	current bool
	// A job is dormant if one of its schedules is, while a follower has the job and the leader does
	// not. An entry that was taken out of every crontab leaves a dormant schedule too, and is no trouble.
	onFollower, onLeader, dormant bool

	failing            bool
	lastFailure        time.Time
	overdue, running   time.Duration
	skipped, dropped   int64
	scheduled, differs bool
	backlog            runner.Backlog
}

func takeSurvey(ctx context.Context, r *runner.Runner) (*survey, error) {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	s := &survey{jobs: map[string]*job{}}
	if err := s.readNodes(ctx, r); err != nil {
		return nil, err
	}
	for _, read := range []func(context.Context, *runner.Runner) error{s.readSchedules, s.readFailures, s.readUnfinished, s.readBacklogs} {
		if err := read(ctx, r); err != nil {
			return nil, err
		}
	}
	if names := s.worstFirst(); len(names) > maxJobs {
		s.partial = true
		for _, name := range names[maxJobs:] {
			delete(s.jobs, name)
		}
	}
	return s, nil
}

func (s *survey) job(name string) *job {
	if s.jobs[name] == nil {
		s.jobs[name] = &job{}
	}
	return s.jobs[name]
}

// worstFirst orders the jobs so that a limit cuts off the healthy ones.
func (s *survey) worstFirst() []string {
	return slices.SortedFunc(maps.Keys(s.jobs), func(x, y string) int {
		a, b := s.jobs[x], s.jobs[y]
		return cmp.Or(cmp.Compare(oneIf(b.failing), oneIf(a.failing)), cmp.Compare(oneIf(b.dormant), oneIf(a.dormant)),
			cmp.Compare(b.overdue, a.overdue), cmp.Compare(b.running, a.running), b.lastFailure.Compare(a.lastFailure), cmp.Compare(x, y))
	})
}

// readNodes comes first and has little time, so that a scrape is quick when MongoDB is away.
func (s *survey) readNodes(ctx context.Context, r *runner.Runner) error {
	ctx, cancel := context.WithTimeout(ctx, firstTimeout)
	defer cancel()
	nodes, err := r.Nodes(ctx)
	s.nodes = len(nodes)
	for name := range cronjobs.Differences(nodes) {
		s.job(name).differs = true
	}
	for _, node := range nodes {
		s.led = s.led || node.Leader
		for _, name := range node.Jobs {
			j := s.job(name)
			j.current, j.onFollower, j.onLeader = true, j.onFollower || !node.Leader, j.onLeader || node.Leader
		}
	}
	return err
}

func (s *survey) readSchedules(ctx context.Context, r *runner.Runner) error {
	// They get half of the time, so that a great many do not cost the rest of the survey.
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout/2)
	defer cancel()
	filter := runner.ScheduleFilter{Limit: pageSize}
	for pages := range maxSchedulePages {
		page, err := r.ListSchedules(ctx, filter)
		if pages > 0 && errors.Is(err, context.DeadlineExceeded) {
			break
		} else if err != nil {
			return err
		}
		for _, schedule := range page.Schedules {
			switch {
			case schedule.Dormant:
				s.dormant++
				if j := s.jobs[schedule.Job]; j != nil && j.onFollower && !j.onLeader {
					j.dormant = true
				}
				continue
			case schedule.Paused:
				s.paused++
			default:
				s.active++
			}
			j := s.job(schedule.Job)
			j.current, j.overdue, j.skipped = true, max(j.overdue, schedule.Overdue), j.skipped+schedule.Skipped
			j.scheduled, j.dropped = true, j.dropped+schedule.Dropped
		}
		if filter.Cursor = page.Next; page.Next == "" {
			return nil
		}
	}
	s.partial = true
	return nil
}

// readFailures needs one query while nothing fails, and one more for each job that has.
func (s *survey) readFailures(ctx context.Context, r *runner.Runner) error {
	failed, err := r.ListRuns(ctx, runner.RunFilter{States: []runner.State{runner.StateFailed}, Limit: pageSize})
	if err != nil {
		return err
	}
	for _, run := range failed.Runs {
		j := s.job(run.Job)
		j.failedAt(run.EndedAt)
		j.failing = j.current // until it is seen to have succeeded since
	}
	// One job that fails all the time can fill the page. Then every job is a suspect.
	suspects := slices.DeleteFunc(s.worstFirst(), func(name string) bool {
		return !s.jobs[name].current || !s.jobs[name].failing && failed.Next == ""
	})
	if len(suspects) > maxVerdicts {
		suspects, s.partial = suspects[:maxVerdicts], true
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(4)
	for _, name := range suspects {
		group.Go(func() error {
			last, err := r.ListRuns(ctx, runner.RunFilter{Job: name, States: []runner.State{runner.StateSucceeded, runner.StateFailed}, Limit: 1})
			j := s.jobs[name]
			if j.failing = len(last.Runs) > 0 && last.Runs[0].State == runner.StateFailed; j.failing {
				j.failedAt(last.Runs[0].EndedAt)
			}
			return err
		})
	}
	return group.Wait()
}

func (j *job) failedAt(t time.Time) {
	if t.After(j.lastFailure) {
		j.lastFailure = t
	}
}

func (s *survey) readBacklogs(ctx context.Context, r *runner.Runner) error {
	backlogs, err := r.Backlogs(ctx)
	for _, backlog := range backlogs {
		j := s.job(backlog.Job)
		j.backlog, j.overdue = backlog, max(j.overdue, backlog.Age)
	}
	return err
}

func (s *survey) readUnfinished(ctx context.Context, r *runner.Runner) error {
	for _, state := range []runner.State{runner.StateRunning, runner.StatePending, runner.StateWaiting} {
		filter := runner.RunFilter{States: []runner.State{state}, Limit: pageSize}
		for range maxRunPages {
			now := time.Now()
			page, err := r.ListRuns(ctx, filter)
			if err != nil {
				return err
			}
			for _, run := range page.Runs {
				if j := s.job(run.Job); state == runner.StateRunning {
					j.running = max(j.running, now.Sub(run.AttemptStartedAt))
				} else if !run.DueAt.IsZero() {
					j.overdue = max(j.overdue, now.Sub(run.DueAt))
				}
			}
			if page.Next == "" {
				break
			}
			// Runs come newest first, and trouble is among the oldest. So the next page is not the
			// adjacent one, but a sample from further back.
			age := now.Sub(page.Runs[len(page.Runs)-1].CreatedAt)
			filter.Until, s.partial = now.Add(-max(4*age, time.Minute)), true
		}
	}
	return nil
}
