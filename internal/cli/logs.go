package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tenure/tenure/internal/connect"
	"github.com/tenure/tenure/internal/cronjobs"
	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/internal/output"
	"github.com/tenure/tenure/internal/terminal"
	"github.com/tenure/tenure/runner"
)

// A logsCall is one "scheduler logs".
type logsCall struct {
	*app
	attempt int
	follow  bool
	stream  string

	runner *runner.Runner
	run    runner.RunDetails
}

func (a *app) logsCommand() *cobra.Command {
	c := &logsCall{app: a}
	cmd := a.onNamespace(&cobra.Command{
		Use:   "logs RUN|JOB",
		Short: "Show a run's attempts, and its output or steps",
		Long: `Show a run, or the latest run of a job. Its attempts go to standard error. A
command's output, or a Go job's steps and result, go to standard output. Output
is printed byte for byte, unless that is a terminal.`,
		Example: `  scheduler logs backup
  scheduler logs -f backup
  scheduler logs backup@2027-01-31T01:30:00Z --attempt 1 --stream stderr`,
		Args: takes(1, 1),
		ValidArgsFunction: a.completing(func(ctx context.Context, r *runner.Runner) []string {
			return append(jobNames(ctx, r), runIDs(ctx, r)...)
		}),
		PreRunE: func(*cobra.Command, []string) error {
			if !slices.Contains([]string{"", "stdout", "stderr"}, c.stream) {
				return usagef("--stream is %.60q; use stdout or stderr", c.stream)
			}
			return nil
		},
	}, func(ctx context.Context, r *runner.Runner, args []string) (err error) {
		if c.run, err = findRun(ctx, r, args[0]); err != nil {
			return err
		}
		if c.runner = r; a.json {
			return terminal.WriteJSON(a.stdout, c.run)
		}
		// Following takes any time, and so does a pager. Each command has a timeout of its own.
		return c.print(context.WithoutCancel(ctx))
	})
	f := cmd.Flags()
	f.IntVar(&c.attempt, "attempt", 0, "show the output of the attempt with this `number`, instead of the last")
	f.BoolVarP(&c.follow, "follow", "f", false, "go on printing output until the run has ended")
	f.StringVar(&c.stream, "stream", "", "print only this `stream`: stdout or stderr")
	completeWith(cmd, "stream", "stdout", "stderr")
	cmd.MarkFlagsMutuallyExclusive("attempt", "json", "follow")
	cmd.MarkFlagsMutuallyExclusive("stream", "json")
	return cmd
}

func (c *logsCall) print(ctx context.Context) error {
	if c.follow {
		return c.followRun(ctx)
	}
	c.summarize()
	var chosen *runner.AttemptInfo
	for _, at := range attemptsOf(c.run) {
		if c.attempt == 0 || c.attempt == at.Number {
			chosen = &at
		}
	}
	if chosen == nil && c.attempt != 0 {
		return fmt.Errorf("the run's history has no attempt %d", c.attempt)
	}
	if chosen != nil && cronjobs.OutputID(chosen.Progress) != "" {
		return c.printOutput(ctx, *chosen)
	}
	return c.printStored(chosen)
}

// summarize tells of the run and its attempts.
func (c *logsCall) summarize() {
	table := terminal.Table{{"ATTEMPT", "NODE", "STARTED", "TOOK", "OUTCOME", "EXIT", "FAILURE"}}
	for _, at := range attemptsOf(c.run) {
		exit := ""
		if p, ok := cronjobs.ParseProgress(at.Progress); ok && p.ExitCode != nil {
			exit = strconv.Itoa(*p.ExitCode)
		}
		table.Add(strconv.Itoa(at.Number), at.Node, stamp(at.StartedAt), took(at.StartedAt, at.EndedAt), outcomeWord(at.Outcome), exit, brief(failureText(at.Failure)))
	}
	c.note("%s", strings.TrimSuffix(fmt.Sprintf("Run %s of job %s: %s; %s", c.run.ID, c.run.Job, c.run.State, detail(c.run.RunInfo)), "; "))
	if blocked := c.run.Blocked; blocked != nil {
		c.note("It waits, because %s.", blocked)
	}
	if len(table) > 1 {
		fmt.Fprintf(c.stderr, "\n%v\n", table)
	}
}

// outcomeWord calls a run that has parked what its state does.
func outcomeWord(outcome runner.Outcome) string {
	if outcome == runner.OutcomeParked {
		return string(runner.StateWaiting)
	}
	return string(outcome)
}

// followRun prints the present attempt, and each that comes after it.
func (c *logsCall) followRun(ctx context.Context) error {
	printed := map[string]bool{}
	for first := true; ; first = false {
		run, attempts := c.run, attemptsOf(c.run)
		for i, at := range attempts {
			id := cronjobs.OutputID(at.Progress)
			if id != "" && !printed[id] && (!first || i == len(attempts)-1) {
				if err := c.printOutput(ctx, at); err != nil {
					return err
				}
			}
			printed[id] = true
		}
		if !run.EndedAt.IsZero() {
			c.summarize()
			if n := len(attempts); n > 0 && cronjobs.OutputID(attempts[n-1].Progress) == "" {
				return c.printStored(&attempts[n-1])
			}
			return nil
		}
		if err := c.refresh(ctx); err != nil {
			return err
		}
	}
}

// refresh reads the run again, after a pause. It rides out an outage.
func (c *logsCall) refresh(ctx context.Context) error {
	time.Sleep(500 * time.Millisecond)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	run, err := c.runner.DescribeRun(ctx, c.run.ID)
	if err == nil {
		c.run = run
	} else if c.follow && passing(err) {
		return nil
	}
	return err
}

func passing(err error) bool {
	return driver.Transient(err) || errors.Is(err, context.DeadlineExceeded)
}

// printOutput prints the whole output of an attempt, as far as it is stored.
func (c *logsCall) printOutput(ctx context.Context, at runner.AttemptInfo) error {
	id := cronjobs.OutputID(at.Progress)
	reader := output.NewStore(c.db, c.namespace).NewReader(c.run.ID, id)
	out := bufio.NewWriter(terminal.Safe(c.stdout))
	take := func(p output.Piece) (err error) {
		if p.Omitted > 0 {
			_, err = fmt.Fprintf(out, "\n[%d bytes of output are omitted]\n", p.Omitted)
		} else if c.stream == "" || p.Stderr == (c.stream == "stderr") {
			_, err = out.Write(p.Data)
		}
		return err
	}
	for {
		err := errors.Join(reader.Read(ctx, take), out.Flush())
		p, _ := cronjobs.ParseProgress(at.Progress)
		running := at.EndedAt.IsZero()
		// A command whose end was seen has a replica that goes on writing for a while.
		coming := running && c.follow || p.ExitCode != nil && time.Since(at.EndedAt) < cronjobs.OutputDelay
		switch {
		case driver.Unauthorized(err):
			c.note("Only the end of the output can be shown: %s", connect.Explain(err))
			return c.printStored(&at)
		case err != nil && (!c.follow || !passing(err)):
			return err
		case reader.Whole(), err == nil && running && !c.follow && reader.Begun():
			return nil
		case err == nil && !coming && !reader.Begun():
			return c.printStored(&at)
		case err == nil && !coming:
			c.note("The stored output ends here, before the command did; 'scheduler logs --json' has its last 16 KiB.")
			return nil
		}
		if err := c.refresh(ctx); err != nil {
			return err
		}
		attempts := attemptsOf(c.run)
		if i := slices.IndexFunc(attempts, func(at runner.AttemptInfo) bool { return cronjobs.OutputID(at.Progress) == id }); i >= 0 {
			at = attempts[i]
		} else {
			at = runner.AttemptInfo{EndedAt: time.Now()}
		}
	}
}

// printStored prints what the run itself holds.
func (c *logsCall) printStored(at *runner.AttemptInfo) error {
	text := workText(c.run, at)
	if c.stream != "" && text != "" {
		return errors.New("this run's output is not stored by stream; leave out --stream")
	}
	_, err := fmt.Fprint(c.stdout, text)
	return err
}

// findRun returns the run with the id, or else the latest of the job or schedule with the name.
func findRun(ctx context.Context, r *runner.Runner, name string) (runner.RunDetails, error) {
	if name == "" {
		return runner.RunDetails{}, usagef("the run's id is empty")
	}
	run, err := r.DescribeRun(ctx, name)
	if !errors.Is(err, runner.ErrNotFound) {
		return run, err
	}
	if strings.Contains(name, "@") {
		return run, runError(ctx, r, name, err)
	}
	for _, filter := range []runner.RunFilter{{Job: name, Limit: 1}, {Schedule: name, Limit: 1}} {
		if page, err := r.ListRuns(ctx, filter); err != nil {
			return run, err
		} else if len(page.Runs) > 0 {
			return r.DescribeRun(ctx, page.Runs[0].ID)
		}
	}
	known := jobAndScheduleNames(ctx, r)
	if slices.Contains(known, name) {
		return run, fmt.Errorf("%q has no runs yet, or none within the retention time", name)
	}
	return run, unknown("run or job", name, append(known, runIDs(ctx, r)...))
}

// attemptsOf is a run's history, with the attempt that is running.
func attemptsOf(run runner.RunDetails) []runner.AttemptInfo {
	if run.State != runner.StateRunning {
		return run.History
	}
	current := runner.AttemptInfo{Number: run.Attempt, Node: run.Node, StartedAt: run.AttemptStartedAt, Outcome: "running", Progress: run.Progress}
	// Until its first heartbeat, the run's progress is still an earlier attempt's.
	if slices.ContainsFunc(run.History, func(at runner.AttemptInfo) bool { return slices.Equal(at.Progress, run.Progress) }) {
		current.Progress = nil
	}
	return append(slices.Clip(run.History), current)
}

// workText shows what a run has done, with the progress of one attempt, if it has made any.
func workText(run runner.RunDetails, at *runner.AttemptInfo) string {
	var text string
	if len(run.Steps) > 0 {
		steps := terminal.Table{{"STEP", "KIND", "STARTED", "TOOK", "DUE", "RESULT"}}
		for _, s := range run.Steps {
			due := ""
			if s.EndedAt.IsZero() {
				due = relative(s.DueAt)
			}
			steps.Add(s.Name, s.Kind, stamp(s.StartedAt), took(s.StartedAt, s.EndedAt), due, brief(failureText(s.Failure)+string(s.Output)))
		}
		text = steps.String()
	}
	if at != nil && len(at.Progress) > 0 {
		if p, ok := cronjobs.ParseProgress(at.Progress); ok && text == "" {
			if p.Output != "" && !strings.HasSuffix(p.Output, "\n") {
				p.Output += "\n"
			}
			return terminal.Lines(strings.ReplaceAll(p.Output, "\r\n", "\n"))
		}
		text += sentence("Progress: %s", at.Progress)
	}
	if len(run.Output) > 0 {
		text += sentence("Result: %s", run.Output)
	}
	if at != nil && at.Failure != nil {
		text += terminal.Lines(at.Failure.Stack)
	}
	return text
}
