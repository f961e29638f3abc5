package cronjobs

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/internal/runneropt"
	"github.com/tenure/tenure/runner"
)

// chained returns work that, when it has succeeded, gives each follower a tick.
// That comes before the success is stored, so that no crash leaves a success
// without its followers. The run's id keeps a repeat from adding a second tick.
func (x *Executor) chained(r *runner.Runner, followers []string, do work) work {
	return func(ctx context.Context, at runner.Attempt, stdin string) error {
		if err := do(ctx, at, stdin); err != nil {
			return err
		}
		// A command that finished just as it was told to stop has still succeeded.
		writing, cancel := context.WithCancel(context.WithoutCancel(ctx))
		defer cancel()
		defer context.AfterFunc(ctx, func() { time.AfterFunc(lastWrite, cancel) })()
		for _, name := range followers {
			switch err := addTick(writing, r, name, at); {
			case errors.Is(err, runner.ErrNotFound), errors.Is(err, runner.ErrInvalid):
				x.Log.Warn("an entry does not follow this run, because the leader's crontab lacks it", "job", name, "run", at.RunID)
			case err != nil:
				return runner.Permanent(fmt.Errorf("the command succeeded, but what follows it cannot be started: %w", err))
			}
		}
		return nil
	}
}

func addTick(ctx context.Context, r *runner.Runner, follower string, at runner.Attempt) error {
	const timeout = 10 * time.Second
	if at.Tick.IsZero() { // A Go program can start the job outside its schedule.
		at.Tick = time.Now()
	}
	for pauses := 0; ; pauses++ {
		try, cancel := context.WithTimeout(ctx, timeout)
		_, err := r.Trigger(try, follower, runneropt.QueueTick[runner.TriggerOption](at.RunID, at.Tick))
		cancel()
		if !driver.Transient(err) || !driver.Sleep(ctx, driver.Backoff(pauses, time.Second)) {
			return err
		}
	}
}
