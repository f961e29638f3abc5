package mongolock

import (
	"errors"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/driver"
)

// codeNotAnObject is the server's error from $objectToArray.
const codeNotAnObject = 40390

var errUnavailable = errors.New("MongoDB is unavailable")

// neverSent reports whether a command failed for want of a server to send it to.
func neverSent(err error) bool { return driver.NotApplied(err) || errors.Is(err, errUnavailable) }

// transient reports whether the same command may succeed later. A duplicate key
// can only come from upserts that raced.
func transient(err error) bool {
	return driver.Transient(err) || errors.Is(err, errUnavailable) || mongo.IsDuplicateKeyError(err)
}
