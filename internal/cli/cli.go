// Package cli is the scheduler's command line: its commands and flags, and what
// they print. docs/cli.md is the reference.
package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/connect"
	"github.com/tenure/tenure/internal/crontab"
	"github.com/tenure/tenure/internal/terminal"
)

// The exit codes. Those of "lock" stay clear of the ones that commands commonly have.
const (
	exitFailure     = 1
	exitUsage       = 2
	exitLockBusy    = 75
	exitLockLost    = 76
	exitLockFailure = 125
)

// An exitError ends the program with a code of its own. Without err it prints nothing.
type exitError struct {
	code int
	err  error
}

func (e *exitError) Error() string { return fmt.Sprintf("exit code %d: %v", e.code, e.err) }

// A usageError is a mistake in the arguments, flags or settings.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// An app is one invocation of the program.
type app struct {
	settings
	stdout, stderr io.Writer
	// db is the database, while a command has it open.
	db *mongo.Database
	// begun is set once the command line has been accepted.
	begun bool
}

// Main runs the program, and returns its exit code.
func Main(args []string) int {
	a := &app{stdout: os.Stdout, stderr: os.Stderr}
	root := a.root()
	root.SetArgs(args)
	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	if exit, ok := errors.AsType[*exitError](err); ok {
		if exit.err != nil {
			a.report(exit.err)
		}
		return exit.code
	}
	code := exitFailure
	if _, ok := errors.AsType[usageError](err); ok || !a.begun {
		code = exitUsage
	}
	a.report(err)
	if cmd.Name() == "help" {
		cmd = root // which lists the commands
	}
	if code == exitUsage && a.logFormat != "json" {
		fmt.Fprintf(a.stderr, "See '%s --help'.\n", cmd.CommandPath())
	}
	if cmd.Name() == "lock" {
		return exitLockFailure
	}
	return code
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "scheduler",
		Short: "Cron for several replicas, and locks for scripts, on MongoDB",
		Long: `Scheduler runs ordinary crontabs on any number of replicas, each tick once, with
MongoDB as the only server. It also shows and controls the jobs and locks of Go
services that use the same database.`,
		Example: `  scheduler run --dev crontab           # try it, with a throw-away MongoDB
  export MONGODB_URI=mongodb://db.example.com/ops
  scheduler run crontab                 # on every replica
  scheduler status`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if err := cmp.Or(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups(), readEnvironment(cmd.Flags())); err != nil {
				return err
			}
			a.begun = true
			return nil
		},
	}
	root.SetVersionTemplate("scheduler {{.Version}}\n")
	root.SetFlagErrorFunc(flagError)
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	group("Crontabs:", a.runCommand(), a.checkCommand(), a.nextCommand())
	group("Jobs:", a.statusCommand(), a.runsCommand(), a.logsCommand(), a.triggerCommand(), a.pauseCommand(),
		a.resumeCommand(), a.backfillCommand(), a.cancelCommand(), a.retryCommand(), a.startCommand(), a.signalCommand(), a.dashboardCommand())
	group("Locks:", a.lockCommand(), a.locksCommand(), a.revokeCommand())
	// Left alone, it answers a misspelt shell with its help and exit code 0, and the shell executes that.
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.Example = "  source <(scheduler completion bash)"
		completion.RunE = func(*cobra.Command, []string) error { return usagef("name a shell: bash, zsh, fish or powershell") }
	}
	// Left alone, it answers an unknown command with exit code 0.
	root.InitDefaultHelpCmd()
	if help, _, err := root.Find([]string{"help"}); err == nil {
		help.Example = "  scheduler help run"
		help.Args = namesCommand
	}
	return root
}

// namesCommand accepts the path of a command, and nothing after it.
func namesCommand(cmd *cobra.Command, args []string) error {
	found, rest, err := cmd.Root().Find(args)
	if err == nil && len(rest) > 0 {
		return usagef("unknown command %q for %q", rest[0], found.CommandPath())
	}
	return err
}

// flagError leaves out the value of a mistyped flag, as in -token=SECRET.
func flagError(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok || unknown.GetSpecifiedShortnames() == "" {
		return err
	}
	if name, _, _ := strings.Cut(unknown.GetSpecifiedShortnames(), "="); cmd.Flags().Lookup(name) != nil {
		return usagef("unknown flag: -%s; write --%[1]s", name)
	}
	return usagef("unknown flag: -%s", unknown.GetSpecifiedName())
}

func version() string {
	release := "(unknown)"
	if info, ok := debug.ReadBuildInfo(); ok {
		release = cmp.Or(info.Main.Version, release)
	}
	return fmt.Sprintf("%s %s %s/%s", release, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

// report prints an error. It may repeat an argument, and so a misplaced URI.
func (a *app) report(err error) {
	text := connect.Redact(connect.Explain(err))
	_, ofFiles := errors.AsType[*crontab.Error](err)
	switch {
	case a.logFormat == "json":
		for line := range strings.SplitSeq(text, "\n") {
			terminal.NewJSONLogger(a.stderr, 0).Error(line)
		}
	case ofFiles: // Editors jump to a line that begins with file:line.
		fmt.Fprintln(a.stderr, terminal.Lines(text))
	default:
		fmt.Fprintln(a.stderr, "scheduler:", terminal.Lines(text))
	}
}

// note tells a person something that is no part of the command's output.
func (a *app) note(format string, args ...any) {
	fmt.Fprintln(a.stderr, terminal.Line(fmt.Sprintf(format, args...)))
}

// show prints v with --json, and otherwise what text returns, which must be escaped already.
func show[T any](a *app, v T, text func() string) error {
	if a.json {
		return terminal.WriteJSON(a.stdout, v)
	}
	_, err := io.WriteString(a.stdout, text())
	return err
}

// sentence formats one escaped line.
func sentence(format string, args ...any) string {
	return terminal.Line(fmt.Sprintf(format, args...)) + "\n"
}

// takes accepts from least to most arguments, or any number more if most is negative.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return usagef("an argument is missing: scheduler %s", cmd.Use)
		case most >= 0 && len(args) > most:
			return usagef("too many arguments: scheduler %s; quote one that has spaces", cmd.Use)
		}
		return nil
	}
}
