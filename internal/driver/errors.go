package driver

import (
	"errors"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/mongo"
)

// Server error codes, from src/mongo/base/error_codes.yml in MongoDB's source.
const (
	CodeIndexOptionsConflict  = 85
	CodeIndexKeySpecsConflict = 86
	CodeWriteConflict         = 112

	codeUnauthorized         = 13
	codeAuthenticationFailed = 18
	codeCommandNotSupported  = 115
	codeNoSuchTransaction    = 251
	codeAPIStrict            = 323

	// codeAtlas is what the proxy of Atlas's shared tiers gives for all that it refuses.
	codeAtlas = 8000
)

const labelTransientTransaction = "TransientTransactionError"

// HasCode reports whether the server answered with one of the codes: for the
// command, for one of its writes, for its write concern, or at the login.
func HasCode(err error, codes ...int) bool {
	return slices.ContainsFunc(mongo.ErrorCodes(err), func(code int) bool { return slices.Contains(codes, code) })
}

func hasLabel(err error, labels ...string) bool {
	labeled, ok := errors.AsType[mongo.LabeledError](err)
	return ok && slices.ContainsFunc(labels, labeled.HasErrorLabel)
}

func atlasSays(err error, text string) bool {
	server, ok := errors.AsType[mongo.ServerError](err)
	if !ok {
		return HasCode(err, codeAtlas) && strings.Contains(err.Error(), text)
	}
	return server.HasErrorCodeWithMessage(codeAtlas, text)
}

// LoginFailed reports whether the server refused the user name or the password.
func LoginFailed(err error) bool {
	return HasCode(err, codeAuthenticationFailed) || atlasSays(err, "bad auth") || atlasSays(err, "Authentication failed")
}

// Unauthorized reports whether the user may not send the command.
func Unauthorized(err error) bool {
	return HasCode(err, codeUnauthorized, codeAtlas) && !LoginFailed(err) && !atlasSays(err, "space quota")
}

// Unsupported reports whether this user, this kind of server or this client's
// Stable API setting does not have the command.
func Unsupported(err error) bool {
	const commandNotFound = 59
	return Unauthorized(err) || HasCode(err, commandNotFound, codeCommandNotSupported, codeAPIStrict)
}

// Hopeless reports whether every later command will fail as well, until someone
// changes the user's rights or the program's settings. An error that is neither
// hopeless nor [Transient] is the fault of the one command.
func Hopeless(err error) bool {
	return errors.Is(err, mongo.ErrClientDisconnected) || LoginFailed(err) || Unauthorized(err)
}

// NotApplied reports whether a command certainly had no effect, because there
// was no server to send it to.
//
// No answer of the server proves as much, not even one with the label
// NoWritesPerformed: the driver repeats commands by itself, and reports only one
// of its attempts. It reports the want of a server only for the first.
func NotApplied(err error) bool { return hasCause(err, "server selection error: ") }

// Transient reports whether err is of the kind that a restart, a failover,
// overload or a network fault causes, so that the same command may succeed after
// a [Backoff]. The command may have been applied.
func Transient(err error) bool {
	if err == nil || Hopeless(err) {
		return false
	}
	if NotApplied(err) || mongo.IsTimeout(err) || hasCause(err, "connection(") || overloaded(err) {
		return true
	}
	if pool, ok := errors.AsType[interface {
		error
		Retryable() bool
	}](err); ok && pool.Retryable() {
		return true
	}
	return hasLabel(err, "NetworkError", "RetryableError", "RetryableWriteError", "ResumableChangeStreamError",
		labelTransientTransaction, "UnknownTransactionCommitResult") ||
		slices.ContainsFunc(mongo.ErrorCodes(err), transientCode)
}

// overloaded reports whether the server turned a command away to protect itself.
func overloaded(err error) bool {
	return hasLabel(err, "SystemOverloadedError") || HasCode(err,
		433, 449, 450, 462, // the category SystemOverloadedError
		261, // TooManyLogicalSessions
		365, // TemporarilyUnavailable, when the cache is full
		402, // ResourceExhausted
	)
}

// transientCode goes by the server's categories. A code is listed under the first that it has.
func transientCode(code int) bool {
	switch code {
	case 6, 7, 89, 91, 134, 189, 262, 317, 358, 384, 406, 407, 412, 453, 9001, // RetriableError
		10107, 11600, 11602, 13435, 13436, 50915, 91331, 10045600,
		24, 50, 237, 279, 281, 282, 290, 355, 11601, 46841, // Interruption
		202,     // ExceededTimeLimitError
		90, 310, // CancellationError
		150, 13388, // StaleShardVersionError
		239, 246, 250, 272, // SnapshotError
		46,    // LockBusy
		64,    // WriteConcernTimeout
		112,   // WriteConflict
		133,   // FailedToSatisfyReadPreference
		211,   // KeyNotFound, just after a restart
		249,   // StaleDbVersion
		10058: // LegacyNotPrimary
		return true
	}
	return false
}

// hasCause reports whether the text of err, or of an error in it, starts with
// prefix. The driver's types for a failed server selection and a failed
// connection are in its unstable packages, so only their texts are public.
func hasCause(err error, prefix string) bool {
	switch wrapper := err.(type) { //nolint:errorlint // This is the walk that errors.As would make.
	case nil:
		return false
	case interface{ Unwrap() []error }:
		return slices.ContainsFunc(wrapper.Unwrap(), func(err error) bool { return hasCause(err, prefix) })
	}
	return strings.HasPrefix(err.Error(), prefix) || hasCause(errors.Unwrap(err), prefix)
}
