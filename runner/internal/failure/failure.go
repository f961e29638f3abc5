// Package failure is the form in which errors travel inside the runner. A job's errors are put into
// it as they come in, so that nothing below depends on their types.
package failure

import (
	"errors"
	"fmt"
	"runtime/debug"
	"strings"

	"github.com/tenure/tenure/runner/internal/store"
)

// The codes of the failures that the runner makes. Package runner documents them.
const (
	CodeError              = "error"
	CodePanic              = "panic"
	CodeTimeout            = "timeout"
	CodeHeartbeatTimeout   = "heartbeat_timeout"
	CodeRunTimeout         = "run_timeout"
	CodeSignalTimeout      = "signal_timeout"
	CodeLost               = "lost"
	CodeInterrupted        = "interrupted"
	CodeCancelled          = "cancelled"
	CodeInvalid            = "invalid"
	CodeTooLarge           = "too_large"
	CodeCompensationFailed = "compensation_failed"
)

// Limits, in bytes.
const (
	MaxName    = 128
	MaxMessage = 4 << 10
	MaxStack   = 8 << 10
)

// ErrHalted is what steps return once their attempt is over.
var ErrHalted = errors.New("the attempt has halted")

// The reasons for which any attempt may be stopped.
var (
	ErrLost      = New(Retryable, CodeLost, "the attempt's lease lapsed: its node died, froze or could not reach MongoDB")
	ErrCancelled = New(Final, CodeCancelled, "cancelled")
)

// A Class says what follows from an error.
type Class int

// The classes.
const (
	Retryable    Class = iota // it spends an attempt
	Final                     // no retry can mend it
	Interruption              // it is not the job's fault, and spends no attempt
)

// An Error is an error with all that the runner needs to know of it.
type Error struct {
	Cause error
	Class Class
	Code  string
	Stack string
	Delay Delay
	// Steps names the steps whose stored failures Cause wraps, outermost first.
	Steps []string
}

func (e *Error) Error() string { return e.Cause.Error() }
func (e *Error) Unwrap() error { return e.Cause }

// Is lets a value that is invalid or too large count as a bad argument.
func (e *Error) Is(target error) bool {
	return target == store.ErrInvalid && (e.Code == CodeInvalid || e.Code == CodeTooLarge)
}

// New makes an Error.
func New(class Class, code, format string, args ...any) *Error {
	return &Error{Cause: fmt.Errorf(format, args...), Class: class, Code: code}
}

// Invalid is the error for a misused step, or a value that cannot be stored or read.
func Invalid(format string, args ...any) error { return New(Final, CodeInvalid, format, args...) }

// TooLarge is the error for a value or a run that is past its limit.
func TooLarge(format string, args ...any) error { return New(Final, CodeTooLarge, format, args...) }

// Panic makes an Error of what recover returned. Call it in the deferred function.
func Panic(v any) *Error {
	return &Error{Cause: fmt.Errorf("panic: %v", v), Code: CodePanic, Stack: string(debug.Stack())}
}

// Of gives err the class and the code of the first Error that it wraps.
func Of(err error) *Error {
	e := Error{Code: CodeError}
	if inner, ok := errors.AsType[*Error](err); ok {
		e = *inner
	}
	e.Cause = err
	return &e
}

// Stored gives the error as a document.
func (e *Error) Stored() *store.Failure {
	f := &store.Failure{Code: Clip(e.Code, MaxName), Message: Clip(e.Error(), MaxMessage), Stack: Clip(e.Stack, MaxStack)}
	if len(e.Steps) > 0 {
		f.Step = Clip(e.Steps[0], MaxName)
	}
	return f
}

// Clip makes text valid UTF-8 of about limit bytes at most, and marks a cut.
func Clip(text string, limit int) string {
	if len(text) > limit {
		return strings.ToValidUTF8(text[:limit], "?") + "…"
	}
	return strings.ToValidUTF8(text, "?")
}
