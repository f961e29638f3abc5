// Package notify tells a URL when a crontab's jobs fail, recover or miss ticks.
//
// One replica, chosen by an election of its own, reads what MongoDB says of the
// runs and schedules. So it also learns of a run whose replica has died, and no
// job ever waits for it. It stores each notification before it sends it, and a
// successor goes on from there.
package notify

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/connect"
	"github.com/tenure/tenure/internal/cronjobs"
	"github.com/tenure/tenure/internal/crontab"
	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/internal/webhook"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/runner"
)

const (
	electionName = "scheduler:notify"
	pollEvery    = time.Second
	// commandTimeout bounds the work on one job, or one reading of the namespace.
	commandTimeout = 20 * time.Second
	// A notification is tried for giveUpAfter, at intervals that double up to maxRetryDelay.
	giveUpAfter   = 24 * time.Hour
	maxRetryDelay = time.Minute
)

// Config says whom to tell of which namespace.
type Config struct {
	URL       string
	DB        *mongo.Database
	Runner    *runner.Runner
	Namespace string
	// TTL is how soon another replica takes over from a dead one.
	TTL time.Duration
	Log *slog.Logger
}

// A Notifier is one replica's part in sending notifications.
type Notifier struct {
	Config
	store   store
	locks   *mongolock.Client
	started time.Time
	wanted  atomic.Pointer[map[string]events]
}

// New checks that the state can be read. The caller must then call [Notifier.Run].
func New(ctx context.Context, config Config) (*Notifier, error) {
	n := &Notifier{Config: config, store: store{connect.Collection(config.DB, config.Namespace, "notifications")}, started: time.Now()}
	n.SetJobs(nil)
	_, err := n.store.load(ctx)
	if err == nil {
		n.locks, err = mongolock.New(ctx, connect.Collection(config.DB, config.Namespace, "locks"))
	}
	if err != nil {
		return nil, fmt.Errorf("--notify: %w", err)
	}
	return n, nil
}

// SetJobs replaces the jobs to tell of.
func (n *Notifier) SetJobs(jobs []cronjobs.Job) {
	wanted := map[string]events{}
	for _, j := range jobs {
		if j.Reboot {
			continue
		}
		if wanted[j.Name] = j.Options.Notify; j.Options.Notify == nil {
			wanted[j.Name] = events{crontab.EventFailed, crontab.EventRecovered, crontab.EventMissed}
		}
	}
	n.wanted.Store(&wanted)
}

// Run takes part in the election until ctx ends.
func (n *Notifier) Run(ctx context.Context) {
	defer n.locks.Close(ctx)
	election, err := leader.New(n.locks, electionName, leader.WithTTL(n.TTL), leader.WithOwner(n.Runner.Node()))
	if err == nil {
		err = election.Run(ctx, func(ctx context.Context, _ leader.Term) error {
			n.lead(ctx)
			return nil
		})
	}
	if err != nil && ctx.Err() == nil {
		n.Log.Error("this replica sends no notifications", "error", connect.Explain(err))
	}
}

func (n *Notifier) lead(ctx context.Context) {
	var w *watch
	var out sender
	for troubled := false; ; {
		began := time.Now()
		var err error
		if w == nil {
			w, err = n.newWatch(ctx)
		}
		if err == nil {
			err = w.poll(ctx)
		}
		took := time.Since(began)
		if err == nil {
			err = out.send(ctx, w)
		}
		if err != nil && !troubled && ctx.Err() == nil {
			n.Log.Warn("notifications wait until their state can be read and written", "error", connect.Explain(err))
		}
		if troubled = err != nil; troubled {
			w = nil // A write may or may not have been applied.
		}
		// A large namespace is read less often.
		if !driver.Sleep(ctx, min(max(pollEvery, 5*took), 10*pollEvery)) {
			return
		}
	}
}

// A sender delivers the outboxes, oldest first, and backs off while the receiver fails.
type sender struct {
	delay   time.Duration
	retryAt time.Time
}

// send returns only MongoDB's errors. It makes way for the next poll in good time.
func (out *sender) send(ctx context.Context, w *watch) error {
	for began := time.Now(); time.Since(began) < webhook.Timeout && time.Now().After(out.retryAt); {
		s, found := w.oldest()
		if !found {
			break
		}
		if err := out.sendFirst(ctx, w, s); err != nil {
			return err
		}
	}
	return nil
}

func (out *sender) sendFirst(ctx context.Context, w *watch, s state) error {
	limited, cancel := context.WithTimeout(ctx, commandTimeout+webhook.Timeout)
	defer cancel()
	m, err := w.compose(limited, s.Job, s.Outbox[0])
	if err != nil {
		return err
	}
	body, err := json.Marshal(m)
	if err != nil {
		return err
	}
	log := w.Log.With("job", m.Job, "event", m.Event, "id", m.ID)
	switch err = webhook.Post(limited, w.URL, http.Header{"Content-Type": {"application/json"}, "Idempotency-Key": {m.ID}}, body); {
	case err == nil:
		log.Info("sent a notification")
		out.delay = 0
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, webhook.ErrRejected) || time.Since(m.Time) > giveUpAfter:
		log.Error("gave up a notification", "error", err)
	default:
		if out.delay == 0 {
			log.Warn("cannot send a notification; trying again", "error", err)
		}
		out.delay = min(max(2*out.delay, pollEvery/2), maxRetryDelay)
		out.retryAt = time.Now().Add(out.delay)
		return nil
	}
	s.Outbox = s.Outbox[1:]
	return w.save(limited, s)
}
