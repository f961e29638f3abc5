package cronjobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tenure/tenure/internal/child"
	"github.com/tenure/tenure/internal/crontab"
	"github.com/tenure/tenure/internal/terminal"
	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/runner"
)

const (
	// codeExit is the failure code of a command that ended by itself, without success.
	codeExit = "exit"
	// minSecret is the length from which the value of a variable is masked. Masking
	// a shorter one, such as 1 or on, would garble the output and give the value away.
	minSecret = 4
)

var errResigned = runner.WithCode(errors.New("cut short, so that the replica can resign"), runner.CodeInterrupted)

// attempt executes the job's command once, under the attempt's lease.
func (x *Executor) attempt(ctx context.Context, j Job, t tick, stdin string) error {
	at, _ := runner.Current(ctx)
	vars := []string{"SCHEDULER_RUN_ID=" + at.RunID, "SCHEDULER_ATTEMPT=" + strconv.Itoa(at.Number)}
	if !t.Time.IsZero() { // A Go program can start the job outside its schedule.
		vars = append(vars, "SCHEDULER_TICK="+t.Time.UTC().Format(time.RFC3339), "SCHEDULER_FENCE_TOKEN="+strconv.FormatInt(t.Token, 10))
	}
	command, err := x.command(j, at.Node, vars...)
	if err != nil {
		return err
	}
	record, mail := x.startRecord(ctx, at.RunID), x.newMail(j)
	if j.Options.Outage != crontab.OutageFinish {
		command.ValidUntil = at.ValidUntil
	}
	command.Stdin = x.stdin(j, stdin)
	command.Unfinished = record.live.setUnfinished
	command.Raw = func(data []byte, stderr bool) {
		record.write(data, stderr)
		mail.add(data)
	}
	command.Output = func(line child.Line) {
		x.logLine(j, line, slog.String("run", at.RunID), slog.Int("attempt", at.Number))
	}

	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if j.leaderOnly() && at.Schedule != "" {
		defer context.AfterFunc(x.resigning, func() { stop(errResigned) })()
	}
	var result child.Result
	if j.Options.Lock != "" {
		result, err = x.runLocked(running, j, at.RunID, command)
	} else {
		result, err = x.run(running, j, command)
	}
	x.send(mail, j, at.Node, result)
	record.finish(ctx, result)
	return withCode(err)
}

func withCode(err error) error {
	if _, exited := errors.AsType[*child.ExitError](err); exited {
		return runner.WithCode(err, codeExit)
	}
	if errors.Is(err, child.ErrLeaseExpired) || errors.Is(err, mongolock.ErrLeaseLost) {
		return runner.WithCode(err, runner.CodeLost)
	}
	if errors.Is(err, child.ErrKilled) {
		return runner.WithCode(err, runner.CodeInterrupted)
	}
	return err
}

func (x *Executor) reboot(ctx context.Context, node string, j Job) {
	limited := ctx
	if d := j.Options.Timeout; d > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeoutCause(ctx, d, fmt.Errorf("timed out after %v", d))
		defer cancel()
	}
	x.Log.Info("@reboot command started", "job", j.Name)
	command, err := x.command(j, node)
	if err == nil {
		mail := x.newMail(j)
		command.Raw = func(data []byte, _ bool) { mail.add(data) }
		command.Output = func(line child.Line) { x.logLine(j, line) }
		var result child.Result
		result, err = x.run(limited, j, command)
		x.send(mail, j, node, result)
	}
	switch {
	case err == nil:
		x.Log.Info("@reboot command succeeded", "job", j.Name)
	case ctx.Err() != nil:
		x.Log.Info("@reboot command stopped", "job", j.Name)
	default:
		x.Log.Error("@reboot command failed", "job", j.Name, "error", err)
	}
}

func (x *Executor) run(ctx context.Context, j Job, command child.Command) (child.Result, error) {
	result, err := child.Run(ctx, command)
	if result.Stragglers {
		x.Log.Warn(`stopped the processes that a command left running; to keep them, end it with "wait"`, "job", j.Name)
	}
	return result, err
}

// command reads the entry's env-file anew, so that a secret can be changed without a reload.
func (x *Executor) command(j Job, node string, vars ...string) (child.Command, error) {
	var hidden, secrets []string
	if j.Options.EnvFile != "" {
		var err error
		if hidden, err = crontab.ReadVariables(j.Options.EnvFile); err != nil {
			return child.Command{}, fmt.Errorf("env-file: %w", err)
		}
	}
	for _, pair := range hidden {
		if _, value, _ := strings.Cut(pair, "="); len(value) >= minSecret {
			secrets = append(secrets, value)
		}
	}
	shell, flag := shellOf(j.Shell, runtime.GOOS)
	return child.Command{
		Args: []string{shell, flag, j.Command}, Dir: j.dir(), User: j.user, Stdin: j.Stdin,
		Env: x.Env, Secrets: secrets,
		Vars:  slices.Concat([]string{"SHELL=" + shell}, j.Env, hidden, []string{"SCHEDULER_JOB=" + j.Name, "SCHEDULER_NODE=" + node}, vars),
		Grace: x.KillAfter, Kill: x.Kill,
	}, nil
}

// shellOf returns the shell, and the flag with which it takes a command.
func shellOf(shell, goos string) (program, flag string) {
	if goos != "windows" {
		return cmp.Or(shell, "/bin/sh"), "-c"
	}
	shell = cmp.Or(shell, "cmd.exe")
	if strings.TrimSuffix(strings.ToLower(filepath.Base(shell)), ".exe") == "cmd" {
		return shell, "/c"
	}
	return shell, "-c"
}

// dir is the crontab's HOME, else the user's home, else the replica's own directory.
func (j Job) dir() string {
	if home := j.Getenv("HOME"); home != "" {
		return home
	}
	if j.user == nil {
		return ""
	}
	if _, err := os.Stat(j.user.Home); err != nil {
		return "/" // Accounts such as nobody have no home.
	}
	return j.user.Home
}

func (x *Executor) logLine(j Job, line child.Line, run ...slog.Attr) {
	stream := "stdout"
	if line.Stderr {
		stream = "stderr"
	}
	attrs := slices.Concat([]slog.Attr{slog.String("job", j.Name)}, run, []slog.Attr{slog.String("stream", stream), slog.String("text", line.Text)})
	if line.Partial {
		attrs = append(attrs, slog.Bool("partial", true))
	}
	x.Log.LogAttrs(context.Background(), slog.LevelInfo, terminal.OutputMessage, attrs...)
}
