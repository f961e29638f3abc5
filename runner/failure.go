package runner

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/tenure/tenure/runner/internal/store"
)

var (
	// ErrNotFound means that there is no such run or schedule. A run that has outlived its retention
	// is not found either.
	ErrNotFound = store.ErrNotFound
	// ErrIDConflict means that a run has the id already, with another job or input.
	ErrIDConflict = errors.New("the id belongs to a run with another job or input")
	// ErrEnded means that a run cannot be signalled or cancelled, because it has ended.
	ErrEnded = errors.New("the run has ended")
	// ErrOverlap means that a schedule forbids overlap, and one of its runs is unfinished.
	ErrOverlap = store.ErrOverlap
	// ErrInvalid means that a call was refused, and changed nothing: an argument or an option is out
	// of range, or the call does not apply to what it names.
	ErrInvalid = store.ErrInvalid
	// ErrHalted is what steps return once their attempt is over: the run has parked, or was
	// cancelled, timed out or moved to another node. It is not a failure of the step, so do not act
	// on it: return it. The runner knows the reason, whatever the job returns.
	ErrHalted = errors.New("the attempt has halted")
)

// The codes of the failures that the runner makes. [WithCode] adds a job's own.
const (
	CodeError              = "error"               // an error without a code
	CodePanic              = "panic"               // the job or the step panicked
	CodeTimeout            = "timeout"             // see WithAttemptTimeout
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
	if err == nil || errors.Is(err, ErrHalted) {
		return ""
	}
	if c, ok := errors.AsType[coder](err); ok {
		return cmp.Or(c.errorCode(), CodeError)
	}
	return CodeError
}

type coder interface {
	error
	errorCode() string
}

func (f *Failure) errorCode() string { return f.Code }

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

type codedError struct {
	error
	code, stack string
}

func (e *codedError) Unwrap() error     { return e.error }
func (e *codedError) errorCode() string { return e.code }

func coded(code, format string, args ...any) error {
	return WithCode(fmt.Errorf(format, args...), code)
}

func invalid(format string, args ...any) error { return Permanent(coded(CodeInvalid, format, args...)) }

func tooLarge(format string, args ...any) error {
	return Permanent(coded(CodeTooLarge, format, args...))
}

// The reasons for which an attempt's context ends.
var (
	errParked     = fmt.Errorf("%w: the run is parked", ErrHalted)
	errReturned   = fmt.Errorf("%w: the job has returned", ErrHalted)
	errLost       = coded(CodeLost, "the attempt's lease lapsed: its node died, froze or could not reach MongoDB")
	errShutdown   = coded(CodeInterrupted, "cut short by a shutdown")
	errTermEnded  = coded(CodeInterrupted, "cut short: the node is no longer the leader")
	errPermitLost = coded(CodeInterrupted, "cut short: the permit of the job's cluster limit was lost")
	errCancelled  = Permanent(coded(CodeCancelled, "cancelled"))
)

func isFinal(err error) bool {
	_, permanent := errors.AsType[permanentError](err)
	_, stored := errors.AsType[*Failure](err)
	return permanent || stored
}

func toFailure(err error) *store.Failure {
	f := &store.Failure{Code: clip(cmp.Or(Code(err), CodeError), maxName), Message: clip(err.Error(), maxMessage)}
	if inner, ok := errors.AsType[*Failure](err); ok && inner != nil {
		f.Step, f.Stack = clip(inner.Step, maxName), clip(inner.Stack, maxStack)
	} else if inner, ok := errors.AsType[*codedError](err); ok {
		f.Stack = clip(inner.stack, maxStack)
	}
	return f
}

// fromFailure copies, so that callers cannot change a memo.
func fromFailure(f *store.Failure) *Failure {
	if f == nil {
		return nil
	}
	return new(Failure(*f))
}
