package runner

import (
	"cmp"
	"context"
	"errors"

	"github.com/tenure/tenure/runner/internal/attempt"
	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/lifecycle"
	"github.com/tenure/tenure/runner/internal/store"
)

var (
	// ErrNotFound means that there is no such run or schedule. A run that has outlived its retention
	// is not found either.
	ErrNotFound = store.ErrNotFound
	// ErrIDConflict means that a run has the id already, with another job or input.
	ErrIDConflict = errors.New("the id belongs to a run with another job or input")
	// ErrEnded means that a run cannot be signalled or cancelled, because it has ended.
	ErrEnded = lifecycle.ErrEnded
	// ErrOverlap means that a schedule forbids overlap, and one of its runs is unfinished. From
	// a retry it can also mean that an unfinished run has the same key of [WithUnique].
	ErrOverlap = store.ErrOverlap
	// ErrInvalid means that a call was refused, and changed nothing: an argument or an option is out
	// of range, or the call does not apply to what it names.
	ErrInvalid = store.ErrInvalid
	// ErrHalted is what steps return once their attempt is over: the run has parked, or was
	// cancelled, timed out or moved to another node. It is not a failure of the step, so do not act
	// on it: return it. The runner knows the reason, whatever the job returns.
	ErrHalted = failure.ErrHalted
)

// The codes of the failures that the runner makes. [WithCode] adds a job's own.
const (
	CodeError              = "error"               // an error without a code
	CodePanic              = "panic"               // the job or the step panicked
	CodeTimeout            = "timeout"             // see WithAttemptTimeout and WithStepTimeout
	CodeHeartbeatTimeout   = "heartbeat_timeout"   // see WithHeartbeatTimeout
	CodeRunTimeout         = "run_timeout"         // see WithRunTimeout
	CodeSignalTimeout      = "signal_timeout"      // see Signal.Wait
	CodeLost               = "lost"                // the node died, froze or lost MongoDB
	CodeInterrupted        = "interrupted"         // see WithoutResume
	CodeCancelled          = "cancelled"           // see Runner.Cancel
	CodeInvalid            = "invalid"             // a misused step, or a value that JSON cannot carry
	CodeTooLarge           = "too_large"           // a value or a run is past its limit
	CodeCompensationFailed = "compensation_failed" // the run failed, and so did a compensation
)

// A Failure is an error as it is stored: the original's type is gone, so match its Code. It is
// final, and a job or step that returns one is not retried.
type Failure struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	// Step names the step that failed, if one did.
	Step string `json:"step,omitempty"`
	// Stack is where a panic happened.
	Stack string `json:"stack,omitempty"`
}

// Error returns the message.
func (f *Failure) Error() string { return f.Message }

// Permanent marks an error that no retry can mend. It returns nil for nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

// WithCode gives an error the code with which it is stored. It returns nil for nil.
func WithCode(err error, code string) error {
	if err == nil {
		return nil
	}
	return &codedError{error: err, code: code}
}

// Code returns the code that err has or would be stored with, and "" for nil and for [ErrHalted].
// It also tells why an attempt's context ended, given [context.Cause].
func Code(err error) string {
	if err == nil || halted(err) {
		return ""
	}
	if c, ok := errors.AsType[coder](err); ok {
		return cmp.Or(c.errorCode(), CodeError)
	}
	return failure.Of(err).Code
}

func halted(err error) bool { return errors.Is(err, ErrHalted) }

type coder interface {
	error
	errorCode() string
}

func (f *Failure) errorCode() string { return f.Code }

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

type codedError struct {
	error
	code string
}

func (e *codedError) Unwrap() error     { return e.error }
func (e *codedError) errorCode() string { return e.code }

// classify puts an error of a job or a step into the runner's own form.
func classify(err error) error {
	if err == nil {
		return nil
	}
	_ = err.Error() // An error that is a nil pointer panics here, where that is caught.
	e := failure.Of(err)
	e.Code, e.Steps = cmp.Or(Code(err), CodeError), nil
	if _, permanent := errors.AsType[permanentError](err); permanent {
		e.Class = failure.Final
	} else if e.Class == failure.Interruption { // Only the runner can say that.
		e.Class = failure.Retryable
	}
	if delayed, ok := errors.AsType[delayedError](err); ok {
		e.Delay = delayed.delay
	}
	for i, stored := range failuresIn(err) {
		if e.Class, e.Steps = failure.Final, append(e.Steps, stored.Step); i == 0 {
			e.Stack = stored.Stack
		}
	}
	return e
}

// classifier is classify for the errors that other interceptors return in place of a step's.
func classifier() attempt.Interceptor {
	return attempt.Interceptor{Step: func(ctx context.Context, _ string, next func(context.Context) error) error {
		return classify(next(ctx))
	}}
}

// failuresIn returns all that err wraps, outermost first.
func failuresIn(err error) (found []*Failure) {
	switch e := err.(type) { //nolint:errorlint // This is the walk that errors.As makes, to the end.
	case *Failure:
		return []*Failure{e}
	case interface{ Unwrap() error }:
		return failuresIn(e.Unwrap())
	case interface{ Unwrap() []error }:
		for _, inner := range e.Unwrap() {
			found = append(found, failuresIn(inner)...)
		}
	}
	return found
}

// fromFailure copies, so that callers cannot change a memo.
func fromFailure(f *store.Failure) *Failure {
	if f == nil {
		return nil
	}
	return new(Failure(*f))
}
