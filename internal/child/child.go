package child

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"
)

var (
	// ErrLeaseExpired means that the command was stopped, or never started,
	// because its lease was lost or about to run out.
	ErrLeaseExpired = errors.New("the lease ran out")
	// ErrKilled means that the command was stopped, or never started, because
	// [Command.Kill] was closed.
	ErrKilled = errors.New("killed on request")
)

// Command says what to run and how to keep it in hand.
type Command struct {
	// Args is the program and its arguments. A program without a slash in its
	// name is looked up in the command's own PATH.
	Args []string
	// Dir is the working directory. Empty means the caller's.
	Dir string
	// Env is the base environment. Nil means the caller's.
	Env []string
	// User, if set, is whom to run as. Its HOME, LOGNAME and USER replace Env's.
	User *User
	// Vars are NAME=value pairs that replace both Env's and User's.
	Vars []string

	// Stdin is the command's whole input.
	Stdin string
	// Output, if set, is called with each line, one call at a time, and never
	// after Run returns. While it blocks the command's writes block, but the
	// lease is still enforced.
	Output func(Line)
	// Raw, if set, is called as Output is, with the bytes of each line as they
	// were written. They are valid only during the call.
	Raw func(data []byte, stderr bool)
	// Unfinished gets all that has come of a line whose end has not. Output gets it again later.
	Unfinished func(Line)
	// Secrets are replaced by [Masked] in all of the output.
	Secrets []string
	// Attach runs the command as a shell would, in place of Stdin, Output and
	// [Result.Tail]. It inherits the caller's open files and can use its
	// terminal. SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1 and SIGUSR2 are
	// forwarded to it, so they should not also end Run's context. Ctrl-Z
	// suspends the caller, whose lease is then not renewed.
	Attach bool

	// ValidUntil returns the lease's local deadline, or the zero time once the
	// lease is lost. It is polled, and must not block. Nil means no lease.
	ValidUntil func() time.Time
	// Grace is the time from SIGTERM to SIGKILL, if the lease lasts that long.
	Grace time.Duration
	// Kill, when closed, sends SIGKILL at once. Many commands may share one.
	Kill <-chan struct{}
}

// Result is how a command ended. It is filled in also when Run fails.
type Result struct {
	// Code is the exit code as a shell reports it: 128+n after signal n, 127 if
	// the program was not found, and 126 if it could not be started for another
	// reason. It is -1 if the command was stopped before it started, or if its
	// end was not seen. A command that was stopped may still exit with 0.
	Code int
	// Signal is the signal that ended the command, or 0.
	Signal syscall.Signal
	// CtrlC reports that Signal is a SIGINT that came while the command had the
	// terminal, and so did not reach the caller. See [EndByInterrupt].
	CtrlC bool
	// Stragglers reports that the command exited by itself and left processes
	// running, which were then stopped.
	Stragglers bool
	// Tail is the end of stdout and stderr together: at most [MaxTail] bytes of
	// valid UTF-8. If there was more, its first line says so.
	Tail string
}

// ExitError is the error of a command that ended by itself, without success.
type ExitError struct {
	Code   int
	Signal syscall.Signal
}

// Error gives the exit code or the signal.
func (e *ExitError) Error() string {
	if e.Signal != 0 {
		return fmt.Sprintf("ended by signal %d (%v)", int(e.Signal), e.Signal)
	}
	return fmt.Sprintf("exit code %d", e.Code)
}

// initialized keeps a program that forgot Init from starting copies of itself
// without end.
var initialized bool

// Init must be called first thing in main and in TestMain. In a guard it does
// not return. Nor does it in PID 1, which runs the program again as its child
// and then only forwards signals and reaps orphans, so that reaping cannot take
// an exit code that the program is waiting for.
func Init() {
	assumeRole()
	initialized = true
}

// Run runs the command and returns when it and its descendants are gone. When
// ctx ends they get SIGTERM, and SIGKILL after the grace time.
//
// The error is nil only if the command exited by itself with code 0, and an
// [*ExitError] if it ended by itself otherwise. If it was stopped, the error
// wraps the first reason: [ErrLeaseExpired], [ErrKilled] or the cause of ctx.
// Any other error means that it could not be started or kept in hand.
func Run(ctx context.Context, c Command) (Result, error) {
	if !initialized {
		return Result{Code: codeCannotStart}, errors.New("run a command: call child.Init first in main or TestMain")
	}
	if len(c.Args) == 0 {
		return Result{Code: codeNotFound}, errors.New("run a command: no program was given")
	}
	var signals chan os.Signal
	if c.Attach {
		var release func()
		signals, release = catchSignals()
		defer release()
	}
	streams, err := openStreams(c)
	if err != nil {
		return Result{Code: codeCannotStart}, fmt.Errorf("start %q: %w", c.Args[0], err)
	}
	g, err := startGuard(streams.files, c.Attach)
	streams.start()
	if err != nil {
		streams.finish()
		return Result{Code: codeCannotStart}, fmt.Errorf("start the guard of %q: %w", c.Args[0], err)
	}
	end, err := direct(ctx, c, g, signals)
	res := Result{Code: end.Code, Signal: end.Signal, CtrlC: end.CtrlC, Stragglers: end.Stragglers, Tail: streams.finish()}
	if err != nil {
		return res, fmt.Errorf("run %q: %w", c.Args[0], err)
	}
	return res, end.err(ctx, c.Args[0])
}

// environ returns the command's environment, in which later entries win.
func (c Command) environ() []string {
	env := c.Env
	if env == nil {
		env = os.Environ()
	}
	if u := c.User; u != nil {
		env = slices.Concat(env, []string{"HOME=" + u.Home, "LOGNAME=" + u.Name, "USER=" + u.Name})
	}
	return slices.Concat(env, c.Vars)
}

func (o outcome) err(ctx context.Context, program string) error {
	if o.StartError != "" {
		return fmt.Errorf("start %q: %s", program, o.StartError)
	}
	var err error
	switch o.Stopped {
	case leaseExpired:
		err = fmt.Errorf("command stopped: %w", ErrLeaseExpired)
	case killed:
		err = fmt.Errorf("command stopped: %w", ErrKilled)
	case canceled:
		err = fmt.Errorf("command stopped: %w", context.Cause(ctx))
	case notStopped:
		if o.Code != 0 {
			err = &ExitError{Code: o.Code, Signal: o.Signal}
		}
	}
	if o.Survivors {
		err = errors.Join(err, fmt.Errorf("processes of %q outlived SIGKILL: they belong to another user or are stuck in the kernel", program))
	}
	return err
}
