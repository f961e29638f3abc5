package mongolock

import (
	"log/slog"
	"strings"
	"time"
	"unicode/utf8"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
)

// DefaultTTL is the TTL of a lease without [WithTTL].
const DefaultTTL = 30 * time.Second

// Lengths are in bytes.
const (
	minTTL = 100 * time.Millisecond
	maxTTL = 365 * 24 * time.Hour

	maxNameLength  = 512
	maxOwnerLength = 256
	maxValueLength = 4096

	// maxClaims is how many holders and waiters one name can have.
	maxClaims = 1000
)

const (
	defaultRetention = time.Hour

	// maxWaiterTTL bounds how long a waiter that died holds up the queue.
	maxWaiterTTL = 30 * time.Second

	// maxPermits keeps the sum of a full queue's weights within an int64.
	maxPermits int64 = 1 << 53
)

// applyOptions skips nil, which a caller has for an option that it chose not to set.
func applyOptions[C any, O ~func(*C)](cfg *C, opts []O) {
	for _, opt := range opts {
		if opt != nil {
			opt(cfg)
		}
	}
}

// A ClientOption configures a [Client].
type ClientOption func(*clientConfig)

type clientConfig struct {
	logger      *slog.Logger
	meters      metric.MeterProvider
	tracers     trace.TracerProvider
	retention   time.Duration
	longHold    time.Duration
	groupCommit bool
}

// WithLogger sets the logger. Without one the client is silent.
func WithLogger(logger *slog.Logger) ClientOption {
	return func(c *clientConfig) { c.logger = logger }
}

// WithMeterProvider turns on metrics. Lock names are never metric attributes.
func WithMeterProvider(p metric.MeterProvider) ClientOption {
	return func(c *clientConfig) { c.meters = p }
}

// WithTracerProvider turns on a span for every acquisition that has to wait.
func WithTracerProvider(p trace.TracerProvider) ClientOption {
	return func(c *clientConfig) { c.tracers = p }
}

// WithRetention sets how long the document of an idle name is kept before the
// TTL index deletes it: whole seconds, one hour by default, and the same for
// all clients of a collection. Tokens keep rising across the deletion as long
// as the server's clock never steps back by more than this.
func WithRetention(d time.Duration) ClientOption {
	return func(c *clientConfig) { c.retention = d }
}

// WithLongHoldThreshold logs a warning and counts a metric, once, for every
// lease that is held for longer than d. It is off by default.
func WithLongHoldThreshold(d time.Duration) ClientOption {
	return func(c *clientConfig) { c.longHold = d }
}

// WithGroupCommit lets the acquisitions and releases of different names share a
// transaction when several are ready at once, which on a replica set of several
// members is much faster. A lone caller's writes go as they do without it.
//
// If the process freezes in such a transaction, the writes of other clients to
// those names hang until one of them aborts it, which takes up to two seconds.
// For that, all clients of the collection must log in as the same MongoDB user,
// and be of a release that has this option, though they need not use it.
// Otherwise those names are blocked for up to 90 seconds. Exclusion holds either way.
//
// [New] fails with [ErrInvalid] on a standalone server, on a sharded cluster,
// without the command killSessions, and if another user is using group commit in
// the collection. An in-memory client ignores the option.
func WithGroupCommit() ClientOption { return func(c *clientConfig) { c.groupCommit = true } }

// An Option configures one acquisition.
type Option func(*config)

type kind string

const (
	exclusive kind = "exclusive"
	shared    kind = "shared"
	permits   kind = "permits"
)

type config struct {
	kind        kind
	share       share
	ttl         time.Duration
	owner       string
	value       string
	noRenewal   bool
	reentrant   bool
	boundedWait bool
	maxWait     time.Duration
	boundedHold bool
	maxHold     time.Duration
	longHold    time.Duration
}

// WithTTL sets how long the lease outlives its last renewal, which is how long
// a holder that dies keeps the name. The default is [DefaultTTL]. A lease with
// a TTL under about 20 seconds may not survive the failover of a replica set.
func WithTTL(d time.Duration) Option { return func(c *config) { c.ttl = d } }

// WithoutRenewal makes the lease end one TTL after it was granted, unless
// [Lease.Extend] is called.
func WithoutRenewal() Option { return func(c *config) { c.noRenewal = true } }

// WithOwner labels the claim for people and dashboards. The label gives no
// rights: claims with the same owner exclude each other like any others. The
// default, also for an empty string, is the host name and the process id.
func WithOwner(owner string) Option { return func(c *config) { c.owner = owner } }

// WithValue stores text with the claim, for [Client.Inspect] to show.
func WithValue(value string) Option { return func(c *config) { c.value = value } }

// Shared asks for a read lock: any number of shared claims hold together, but
// never with an exclusive one. A shared claim does not pass a waiting
// exclusive one, so writers do not starve.
func Shared() Option {
	return func(c *config) { c.kind, c.share = shared, share{Weight: 1} }
}

// WithPermits asks for n of size permits. Package semaphore is built on it.
func WithPermits(n, size int) Option {
	return func(c *config) { c.kind, c.share = permits, share{Weight: int64(n), Limit: int64(size)} }
}

// WithMaxWait gives up with [ErrLocked] after waiting for d. Zero tries once.
func WithMaxWait(d time.Duration) Option {
	return func(c *config) { c.boundedWait, c.maxWait = true, d }
}

// WithMaxHold ends the lease, as lost, no later than d after it was granted,
// so that a holder that is alive but stuck does not keep the name for ever.
func WithMaxHold(d time.Duration) Option {
	return func(c *config) { c.boundedHold, c.maxHold = true, d }
}

// WithLongHold overrides [WithLongHoldThreshold] for this lease. Zero turns
// the warning off.
func WithLongHold(d time.Duration) Option { return func(c *config) { c.longHold = d } }

// Reentrant lets the call enter a lease on the same name that its context
// comes from, where it would otherwise wait for itself. Entries are counted:
// they share one token and the first one's options, and the name is released
// with the last of them.
//
// The context is the only proof of ownership, so all goroutines that share it
// enter, and do not exclude each other. Asking for more than the lease has,
// such as an exclusive lock under a shared one, fails with [ErrUpgrade].
func Reentrant() Option { return func(c *config) { c.reentrant = true } }

// Validate returns the [ErrInvalid] that acquiring name with opts would fail
// with, if any, without a server.
func Validate(name string, opts ...Option) error {
	_, err := configure(name, 0, opts)
	return err
}

func configure(name string, longHold time.Duration, opts []Option) (config, error) {
	c := config{kind: exclusive, share: share{Weight: 1, Limit: 1}, ttl: DefaultTTL, longHold: longHold}
	applyOptions(&c, opts)
	for _, err := range []error{
		checkName(name),
		checkTTL(c.ttl),
		checkText("owner", c.owner, maxOwnerLength),
		checkText("value", c.value, maxValueLength),
		c.checkNumbers(),
	} {
		if err != nil {
			return c, err
		}
	}
	if c.boundedHold && c.maxHold < c.ttl {
		// The claim need not outlast the lease by more than the margin.
		c.ttl = min(c.ttl, c.maxHold+2*margin(c.maxHold))
	}
	return c, nil
}

func (c *config) checkNumbers() error {
	switch s := c.share; {
	case c.kind == permits && (s.Limit < 1 || s.Limit > maxPermits):
		return invalid("the size is %d; give one from 1 to %d", s.Limit, maxPermits)
	case c.kind == permits && (s.Weight < 1 || s.Weight > s.Limit):
		return invalid("%d permits asked for, and the size is %d; ask for 1 to %[2]d", s.Weight, s.Limit)
	case c.maxWait < 0:
		return invalid("the maximum wait is %v; give zero to try once, or more to wait", c.maxWait)
	case c.boundedHold && c.maxHold < minTTL:
		return invalid("the maximum hold is %v; give at least %v", c.maxHold, minTTL)
	case c.longHold < 0:
		return invalid("the long-hold threshold is %v; give zero for none, or more", c.longHold)
	}
	return nil
}

func (c *config) triesOnce() bool { return c.boundedWait && c.maxWait == 0 }

func (c *config) waiterTTL() time.Duration { return min(c.ttl, maxWaiterTTL) }

func checkName(name string) error {
	if name == "" {
		return invalid("the name is empty; give one of 1 to %d bytes", maxNameLength)
	}
	if strings.ContainsRune(name, 0) {
		return invalid("the name has a NUL byte; encode binary names, for example as hex")
	}
	return checkText("name", name, maxNameLength)
}

func checkText(what, text string, limit int) error {
	if len(text) > limit {
		return invalid("the %s is %d bytes long; shorten it to %d", what, len(text), limit)
	}
	if !utf8.ValidString(text) {
		return invalid("the %s is not UTF-8; encode binary data, for example as hex", what)
	}
	return nil
}

func checkTTL(ttl time.Duration) error {
	if ttl < minTTL || ttl > maxTTL {
		return invalid("the TTL is %v; give one from %v to a year, such as %v", ttl, minTTL, DefaultTTL)
	}
	return nil
}

// These types have no options. They let a later release add some without changing a signature.
type (
	// A HandOverOption is reserved for [Lease.HandOver].
	HandOverOption func(*reserved)
	// A RevokeOption is reserved for [Client.Revoke].
	RevokeOption func(*reserved)
)

type reserved struct{}
