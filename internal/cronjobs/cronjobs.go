// Package cronjobs makes the entries of a crontab into jobs of a runner.
//
// Each entry is a job and a declared schedule of the entry's name. Neither the
// command nor its environment is stored: they may hold secrets, and whoever can
// write to the database must not be able to choose what a replica executes.
package cronjobs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/child"
	"github.com/tenure/tenure/internal/crontab"
	"github.com/tenure/tenure/internal/output"
	"github.com/tenure/tenure/internal/runneropt"
	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/runner"
)

// A Job is an entry that this process is able to execute.
type Job struct {
	crontab.Entry
	user *child.User // nil without a user field
}

// placedOn reports whether a replica with the labels executes the entry.
func (j Job) placedOn(labels map[string]string) bool {
	for key, value := range j.Options.On {
		if labels[key] != value {
			return false
		}
	}
	return true
}

func (j Job) leaderOnly() bool {
	return cmp.Or(j.Options.Node, crontab.NodeLeader) == crontab.NodeLeader
}

// Prepare finds the users of the entries that are placed on a replica with the
// labels. The problems are the users that this process cannot act as, and the
// warnings the shells and files that it cannot find, each at its first entry.
func Prepare(entries []crontab.Entry, labels map[string]string) (jobs []Job, problems, warnings []crontab.Problem) {
	users, shells, files := map[string]*child.User{"": nil}, map[string]bool{}, map[string]bool{"": true}
	for _, e := range entries {
		if j := (Job{Entry: e}); !j.placedOn(labels) {
			jobs = append(jobs, j)
			continue
		}
		if path := e.Options.EnvFile; !files[path] {
			files[path] = true
			if _, err := crontab.ReadVariables(path); err != nil {
				warnings = append(warnings, crontab.Problem{Position: e.Position, Message: fmt.Sprintf("the command will fail for its env-file: %v", err)})
			}
		}
		if _, seen := users[e.User]; !seen {
			var err error
			if users[e.User], err = child.LookupUser(e.User); err != nil {
				problems = append(problems, crontab.Problem{Position: e.Position, Message: err.Error()})
			}
		}
		if filepath.IsAbs(e.Shell) && !shells[e.Shell] {
			shells[e.Shell] = true
			if _, err := exec.LookPath(e.Shell); err != nil {
				message := fmt.Sprintf("SHELL %.100q is no program on this machine, so the command will fail", e.Shell)
				warnings = append(warnings, crontab.Problem{Position: e.Position, Message: message})
			}
		}
		jobs = append(jobs, Job{Entry: e, user: users[e.User]})
	}
	if len(problems) > 0 {
		jobs = nil // They would run as the wrong user.
	}
	return jobs, problems, warnings
}

// Config is the settings of an [Executor].
type Config struct {
	Log *slog.Logger
	// Env is the environment that commands start from. It must not be nil.
	Env []string
	// KillAfter is the time from SIGTERM to SIGKILL.
	KillAfter time.Duration
	// Kill, when closed, kills every command at once.
	Kill <-chan struct{}
	// Labels are the replica's, which the option "on" matches.
	Labels map[string]string
	// Sendmail is the program that mails output, or empty.
	Sendmail string

	// Output keeps whole outputs, for at least Retention. It may be nil.
	Output    *output.Store
	Retention time.Duration
	// Locks returns the client that takes entries' locks, each with the TTL.
	Locks func(context.Context) (*mongolock.Client, error)
	TTL   time.Duration
}

// An Executor executes the commands of one replica.
type Executor struct {
	Config
	// lingering bounds what goes on after a command: pings, mail and the last writes.
	lingering, resigning context.Context
	giveUp, resign       context.CancelFunc
	reboots, background  sync.WaitGroup
}

// New returns an executor, which must be waited for.
func New(config Config) *Executor {
	x := &Executor{Config: config}
	x.lingering, x.giveUp = context.WithCancel(context.Background())
	x.resigning, x.resign = context.WithCancel(context.Background())
	return x
}

// Resign stops the commands that need the lead, now and from now on.
func (x *Executor) Resign() { x.resign() }

// RunnerOptions returns what a runner needs to have the executor's jobs.
func (x *Executor) RunnerOptions() []runner.Option {
	// How long package child waits for a process that SIGKILL does not end, and a little more.
	const unkillable = 6 * time.Second
	return []runner.Option{
		// The runner must not settle an attempt whose command may be alive.
		runner.WithStopTimeout(x.KillAfter + unkillable + lastWrite),
		// As in cron, one entry never waits for another.
		runner.WithConcurrency(10_000),
		runneropt.NodeLabels[runner.Option](x.Labels),
	}
}

// Declare replaces the jobs and schedules of r. If it fails, the old ones stay.
func (x *Executor) Declare(r *runner.Runner, jobs []Job) error {
	return r.Reload(func() error {
		followers := map[string][]string{}
		for _, j := range jobs {
			followers[j.Options.After] = append(followers[j.Options.After], j.Name)
		}
		var errs []error
		for _, j := range jobs {
			if j.Reboot {
				continue
			}
			if err := x.declare(r, j, followers[j.Name]); err != nil {
				errs = append(errs, fmt.Errorf("%v: %w", j.Position, err))
			}
		}
		return errors.Join(errs...)
	})
}

// work is what an attempt at an entry does. stdin is the run's input, as a command reads it.
type work func(ctx context.Context, at runner.Attempt, stdin string) error

// declare declares the entry's schedule on every replica, since any may lead,
// and defines its job on those that are to execute it.
func (x *Executor) declare(r *runner.Runner, j Job, followers []string) (err error) {
	here, all := j.placedOn(x.Labels), j.Options.Node == crontab.NodeAll
	define := func(do work, opts ...runner.JobOption) {
		do = x.reported(j, x.chained(r, followers, do))
		_, err = runner.Define(r, j.Name, func(ctx context.Context, input json.RawMessage) (struct{}, error) {
			at, _ := runner.Current(ctx)
			return struct{}{}, do(ctx, at, stdinOf(input))
		}, append(opts, runneropt.Version[runner.JobOption](j.version()))...)
	}
	switch {
	case all:
		define(func(ctx context.Context, _ runner.Attempt, stdin string) error {
			return x.everywhere(ctx, r, j, stdin != "")
		}, runner.WithRetry(runner.RetryPolicy{MaxAttempts: 10}))
	case here:
		define(func(ctx context.Context, at runner.Attempt, stdin string) error {
			return x.attempt(ctx, j, tick{Time: at.Tick, Token: at.Token}, stdin)
		}, jobOptions(j.Options)...)
	}
	if all && here && err == nil {
		_, err = runner.Define(r, ownJob(j.Name, r.Node()), func(ctx context.Context, t tick) (struct{}, error) {
			stdin, err := sharedInput(ctx, r, t)
			if err == nil {
				err = x.attempt(ctx, j, t, stdin)
			}
			return struct{}{}, err
		}, jobOptions(j.Options)...)
	}
	if err != nil {
		return err
	}
	return runner.Remote[struct{}, struct{}](r, j.Name).Schedule(j.Name, j.Expr, struct{}{}, scheduleOptions(j)...)
}

func jobOptions(o crontab.Options) []runner.JobOption {
	opts := []runner.JobOption{
		runner.WithoutResume(),
		// Without jitter, which could only make a delay shorter than the one asked for.
		runner.WithRetry(runner.RetryPolicy{MaxAttempts: o.Retries + 1, FirstDelay: o.RetryDelay, Jitter: -1}),
		runner.WithAttemptTimeout(o.Timeout),
	}
	if o.Outage == crontab.OutageFinish {
		opts = append(opts, runneropt.OutlastLease[runner.JobOption]())
	}
	return opts
}

func scheduleOptions(e Job) []runner.ScheduleOption {
	o := e.Options
	opts := []runner.ScheduleOption{
		runner.WithZone(e.Location), runner.WithCatchUpWindow(o.CatchupWindow), runner.WithJitter(o.Jitter),
		runner.WithStart(o.Start), runner.WithEnd(o.End),
	}
	if o.Overlap != "" {
		opts = append(opts, runner.WithOverlap(runner.Overlap(o.Overlap)))
	}
	if o.Catchup != "" {
		opts = append(opts, runner.WithCatchUp(runner.CatchUp(o.Catchup)))
	}
	if o.PauseOnFailure {
		opts = append(opts, runner.PauseOnFailure())
	}
	if !e.leaderOnly() {
		opts = append(opts, runner.OnAnyNode())
	}
	return opts
}

// StartReboots starts the @reboot entries among jobs, which are stopped when
// ctx ends. They belong to this replica alone, and so have no runs.
func (x *Executor) StartReboots(ctx context.Context, node string, jobs []Job) {
	for _, j := range jobs {
		if j.Reboot && j.placedOn(x.Labels) {
			x.reboots.Go(func() { x.reboot(ctx, node, j) })
		}
	}
}

// Wait waits for the @reboot commands, and a little for pings, mail and the last
// writes of output. Call it when the runner has stopped.
func (x *Executor) Wait() {
	x.reboots.Wait()
	defer time.AfterFunc(2*lastWrite, x.giveUp).Stop()
	x.background.Wait()
}
