// Package leader elects one leader among the processes that campaign under a
// name, on MongoDB.
//
// An election cannot stop a leader that was paused past its term from waking up
// and acting. A term's context ends before the next term starts, under the clock
// assumptions of package mongolock, and its token is higher than every earlier
// term's: fence what the leader writes with it.
//
// Leadership is an exclusive lock. Candidates queue for it, so the one that has
// waited longest is next, and starts as soon as the leader resigns, or one TTL
// after the leader was last heard from.
package leader

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/tenure/tenure/mongolock"
)

// ErrNoLeader means that nobody leads at the moment.
var ErrNoLeader = errors.New("no leader")

// ErrResigned is the cause of a term's end after [Election.Resign].
var ErrResigned = errors.New("resigned")

// An Election is one process's part in the election under a name: as a
// candidate once Run is called, and before that as an observer. It is safe for
// concurrent use.
type Election struct {
	config
	locks   *mongolock.Client
	name    string
	changes metric.Int64Counter

	mu      sync.Mutex
	running bool
	active  *activeTerm // nil between terms
}

// An Option configures an [Election].
type Option func(*config)

type config struct {
	claim  []mongolock.Option
	logger *slog.Logger
}

func claimOption(opt mongolock.Option) Option {
	return func(c *config) { c.claim = append(c.claim, opt) }
}

// WithTTL sets how long a leader that dies stays leader. The default is
// [mongolock.DefaultTTL]. With less than about 20 seconds, a term may not survive
// the failover of a replica set.
func WithTTL(d time.Duration) Option { return claimOption(mongolock.WithTTL(d)) }

// WithOwner names the candidate. The default is the host name and the process id.
func WithOwner(owner string) Option { return claimOption(mongolock.WithOwner(owner)) }

// WithValue sets the text that the candidate publishes when it leads, such as
// its address.
func WithValue(value string) Option { return claimOption(mongolock.WithValue(value)) }

// WithLogger sets the logger. The default is the lock client's.
func WithLogger(logger *slog.Logger) Option {
	return func(c *config) {
		if logger != nil {
			c.logger = logger
		}
	}
}

// New returns the election under name, which is the name of its lock. It sends
// no command.
func New(locks *mongolock.Client, name string, opts ...Option) (*Election, error) {
	if locks == nil {
		return nil, fmt.Errorf("new election: %w: the lock client is nil; make one with mongolock.New", mongolock.ErrInvalid)
	}
	// A term is meant to be long.
	e := &Election{locks: locks, name: name, config: config{logger: locks.Logger(), claim: []mongolock.Option{mongolock.WithLongHold(0)}}}
	for _, opt := range opts {
		if opt != nil {
			opt(&e.config)
		}
	}
	err := mongolock.Validate(name, e.claim...)
	if err == nil {
		e.changes, err = locks.MeterProvider().Meter("github.com/tenure/tenure/leader").Int64Counter(
			"tenure.leader.changes", metric.WithDescription("Terms of this process that began or ended."))
	}
	if err != nil {
		return nil, fmt.Errorf("new election %.80q: %w", name, err)
	}
	e.logger = e.logger.With("election", name)
	return e, nil
}

// Info describes a leader.
type Info struct {
	Owner string
	Value string
	Token int64     // 0 if nobody leads
	Since time.Time // by the server's clock
}

func infoOf(state mongolock.State) Info {
	if len(state.Holders) == 0 {
		return Info{}
	}
	h := state.Holders[0]
	return Info{Owner: h.Owner, Value: h.Value, Token: h.Token, Since: h.Since}
}

// Leader asks the server who leads, and fails with [ErrNoLeader] if nobody does.
func (e *Election) Leader(ctx context.Context) (Info, error) {
	state, err := e.locks.Inspect(ctx, e.name)
	if err == nil && len(state.Holders) == 0 {
		err = fmt.Errorf("election %q: %w", e.name, ErrNoLeader)
	}
	return infoOf(state), err
}

// Observe sends who leads now, and then every new leader. The zero Info means
// that nobody does. A slow receiver may miss a leader, but always gets the latest.
//
// It rides out outages. The channel is closed when ctx ends, which it must for
// Observe's goroutine to end, or when the lock client is closed or cannot use
// the election's document.
func (e *Election) Observe(ctx context.Context) <-chan Info {
	leaders := make(chan Info, 1)
	go func() {
		defer close(leaders)
		last := int64(-1)
		for state, err := range e.locks.Watch(ctx, e.name) {
			if err != nil {
				if !errors.Is(err, mongolock.ErrClosed) {
					e.logger.ErrorContext(ctx, "cannot observe the election", "error", err)
				}
				return
			}
			info := infoOf(state)
			if info.Token == last {
				continue
			}
			last = info.Token
			select {
			case <-leaders: // Nobody took it, and it is out of date.
			default:
			}
			leaders <- info
		}
	}()
	return leaders
}
