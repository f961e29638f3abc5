package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/tenure/tenure/internal/terminal"
	"github.com/tenure/tenure/runner"
)

// readingJSON gives cmd a flag that takes JSON, or - for standard input. It is
// read before the command connects, since a pipe may be slow.
func readingJSON(cmd *cobra.Command, flag, usage string, into *json.RawMessage) {
	const most = 1 << 20
	text := cmd.Flags().String(flag, "null", usage+", as `JSON`; - reads it from standard input")
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		data := []byte(*text)
		if *text == "-" {
			if data, err = io.ReadAll(io.LimitReader(os.Stdin, most+1)); err != nil {
				return fmt.Errorf("--%s: %w", flag, err)
			}
		}
		if len(data) > most {
			return usagef("--%s is too large; the limit is 256 KiB", flag)
		}
		if err := json.Unmarshal(data, into); err != nil {
			return usagef("--%s is not JSON: %w; text needs double quotes", flag, err)
		}
		return run(cmd, args)
	}
}

// startFlags are the options of a run.
type startFlags struct {
	id, key, unique string
	priority        int
	delay           time.Duration
	labels          []string
}

func (s startFlags) options(given func(flag string) bool) ([]runner.StartOption, error) {
	labels, err := parseLabels(s.labels)
	if err != nil {
		return nil, err
	}
	opts := []runner.StartOption{runner.WithDelay(s.delay), runner.WithPriority(s.priority), runner.WithLabels(labels)}
	// An unset shell variable must be refused, and not start a second run.
	for flag, opt := range map[string]runner.StartOption{"id": runner.WithID(s.id), "key": runner.WithKey(s.key), "unique": runner.WithUnique(s.unique)} {
		if given(flag) {
			opts = append(opts, opt)
		}
	}
	return opts, nil
}

func (a *app) startCommand() *cobra.Command {
	var flags startFlags
	var input json.RawMessage
	var wait bool
	cmd := &cobra.Command{
		Use:   "start JOB",
		Short: "Start a run of a job with an input, and print its id",
		Long: `Start a run of a Go job or of a crontab's entry, and print the run's id. A command
gets the input on standard input. The run is outside any schedule, so no overlap
policy holds it back. With --id it is safe to repeat.`,
		Example: `  scheduler start mail --id m1 --input '{"to": "ada@example.com"}'
  scheduler start report --input - --wait <request.json`,
		Args: takes(1, 1), ValidArgsFunction: a.completing(jobNames),
	}
	a.onNamespace(cmd, func(ctx context.Context, r *runner.Runner, args []string) error {
		opts, err := flags.options(cmd.Flags().Changed)
		if err == nil {
			err = checkJob(ctx, r, args[0])
		}
		if err != nil {
			return err
		}
		run, err := runner.Remote[json.RawMessage, json.RawMessage](r, args[0]).Start(ctx, input, opts...)
		if err != nil {
			return err
		}
		return a.showStarted(ctx, r, run, wait)
	})
	readingJSON(cmd, "input", "the run's input", &input)
	f := cmd.Flags()
	f.StringVar(&flags.id, "id", "", "the run's `id`; a repeat with the same job and input starts nothing")
	f.StringVar(&flags.key, "key", "", "the `key` by which runs take turns and are limited")
	f.StringVar(&flags.unique, "unique", "", "start nothing while a run of the job with this `key` is unfinished")
	f.IntVar(&flags.priority, "priority", 0, "the run's priority")
	f.DurationVar(&flags.delay, "delay", 0, "how long to hold the run back")
	f.StringArrayVar(&flags.labels, "label", nil, "a label of the run, as `NAME=VALUE`; repeat it for more")
	f.BoolVar(&wait, "wait", false, "wait for the run to end, print its result, and exit with 1 unless it succeeded")
	return cmd
}

func (a *app) showStarted(ctx context.Context, r *runner.Runner, run *runner.Run[json.RawMessage], wait bool) error {
	if !a.json {
		fmt.Fprint(a.stdout, sentence("%s", run.ID()))
	}
	var outcome error
	if wait {
		ctx = context.WithoutCancel(ctx)
		_, outcome = run.Result(ctx)
		if _, failed := errors.AsType[*runner.Failure](outcome); outcome != nil && !failed {
			return outcome
		}
	}
	details, err := r.DescribeRun(ctx, run.ID())
	if err == nil && a.json {
		err = terminal.WriteJSON(a.stdout, details)
	} else if err == nil && wait && outcome == nil {
		err = terminal.WriteJSON(a.stdout, details.Output)
	}
	return errors.Join(outcome, err)
}

func (a *app) signalCommand() *cobra.Command {
	var key string
	var value json.RawMessage
	cmd := &cobra.Command{
		Use:     "signal RUN NAME",
		Short:   "Send a signal to a run of a Go job",
		Long:    `Send a signal, which stays with the run until it waits for one of that name.`,
		Example: `  scheduler signal order-7 approval --value '{"approved": true}'`,
		Args:    takes(2, 2), ValidArgsFunction: a.completing(runIDs),
	}
	a.onNamespace(cmd, func(ctx context.Context, r *runner.Runner, args []string) error {
		var opts []runner.SignalOption
		if cmd.Flags().Changed("key") {
			opts = append(opts, runner.WithSignalKey(key))
		}
		if err := runner.Signal[json.RawMessage](args[1]).Send(ctx, r, args[0], value, opts...); err != nil {
			return runError(ctx, r, args[0], err)
		}
		run, err := r.DescribeRun(ctx, args[0])
		if err != nil {
			return fmt.Errorf("the signal was sent, but: %w", err)
		}
		return show(a, run.RunInfo, func() string { return sentence("Sent %s to %s.", args[1], args[0]) })
	})
	readingJSON(cmd, "value", "the signal's value", &value)
	cmd.Flags().StringVar(&key, "key", "", "makes it safe to repeat: the run takes one signal for a `key`")
	return cmd
}
