package mongolock

import (
	"errors"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/driver"
)

// codeNotAnObject is the server's error from $objectToArray.
const codeNotAnObject = 40390

var errUnavailable = errors.New("MongoDB is unavailable")

// neverSent reports whether a command certainly had no effect.
func neverSent(err error) bool {
	if errors.Is(err, driver.ErrCommitUnknown) {
		return false // It has only the error of the commit's last attempt.
	}
	if h, ok := errors.AsType[hidden](err); ok && neverSent(h.error) {
		return true
	}
	return driver.NotApplied(err) || errors.Is(err, errUnavailable) || errors.Is(err, errGroupAborted)
}

// transient reports whether the same command may succeed later. A duplicate key
// can only come from upserts that raced.
func transient(err error) bool {
	return driver.Transient(err) || errors.Is(err, errUnavailable) || errors.Is(err, driver.ErrCommitUnknown) || mongo.IsDuplicateKeyError(err)
}

// A hidden error shows its text, and matches nothing.
type hidden struct{ error }
