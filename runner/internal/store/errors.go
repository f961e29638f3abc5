package store

import (
	"errors"
	"fmt"
)

var (
	// ErrNotFound means that no document has the id.
	ErrNotFound = errors.New("not found")
	// ErrOverlap means that another run has the slot.
	ErrOverlap = errors.New("another run of the schedule is unfinished")
	// ErrUnreadable means that a document is of a newer format, or not the runner's.
	ErrUnreadable = errors.New("unreadable document")
	// ErrInvalid means that a call was refused for its arguments, and changed nothing.
	ErrInvalid = errors.New("invalid argument")
)

// Invalid is fmt.Errorf for an error that also matches ErrInvalid. It adds nothing to the message.
func Invalid(format string, args ...any) error { return invalidError{fmt.Errorf(format, args...)} }

type invalidError struct{ error }

func (e invalidError) Unwrap() error        { return e.error }
func (e invalidError) Is(target error) bool { return target == ErrInvalid }

// CheckFormat refuses a document that this code cannot read.
func CheckFormat(what, id string, format int) error {
	switch {
	case format > Format:
		return fmt.Errorf("%w: %s %q has format %d, and this version reads up to %d; upgrade this program",
			ErrUnreadable, what, id, format, Format)
	case format < 1:
		return fmt.Errorf("%w: %s %q was not written by Tenure", ErrUnreadable, what, id)
	}
	return nil
}

// A PassedOverError comes with the results of a query that left out unreadable documents.
type PassedOverError struct {
	Err error
	IDs []string
}

func (e PassedOverError) Error() string { return e.Err.Error() }
func (e PassedOverError) Unwrap() error { return e.Err }

// PassedOver gives the ids of the documents that a query left out as unreadable, or err if more
// than that went wrong.
func PassedOver(err error) ([]string, error) {
	if damaged, ok := errors.AsType[PassedOverError](err); ok {
		return damaged.IDs, nil
	}
	return nil, err
}
