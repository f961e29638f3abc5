package mongolock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
	"go.opentelemetry.io/otel/trace"

	"github.com/tenure/tenure/internal/times"
)

var (
	errLapsed = errors.New("the claim lapsed before it was granted; MongoDB may be too slow for this TTL")
	errFull   = fmt.Errorf("%w: it has %d holders and waiters; try again later, or spread the work over more names", ErrQueueFull, maxClaims)
)

// recordGrantAfter is when a promoted waiter writes down that it holds. Most
// contended locks are released sooner, and save the command.
const recordGrantAfter = 100 * time.Millisecond

// A grant is a claim that holds.
type grant struct {
	claimRef
	validUntil time.Time
	renewAt    time.Time
}

// A waiter is one acquisition, from the call to the grant. Its caller only waits:
// the name's localQueue takes it through its stages.
type waiter struct {
	config
	ctx     context.Context
	start   time.Time
	holding []claimKey
	queued  chan int      // says once that it has to wait, and behind how many
	done    chan struct{} // closed when it is granted or has failed

	// These are guarded by the dispatcher's mutex until done is closed.
	grant
	stage      stage
	since      time.Time // when it last began to ask for a claim
	sentAt     time.Time // of the first write that may have made the claim
	slowSince  time.Time // from when all its claims had lapsed before their replies came
	err        error
	withdrawal *removal
}

type stage int

const (
	joining   stage = iota // it has no claim that it knows of
	waiting                // its claim has a waiter's TTL
	confirmed              // the last write found it holding, and gave it the whole TTL
	finished
)

// await returns a grant, or an error and leaves no claim.
func (c *Client) await(ctx context.Context, name string, cfg config, start time.Time) (_ grant, err error) {
	w := &waiter{config: cfg, ctx: ctx, start: start, queued: make(chan int, 1), done: make(chan struct{})}
	w.restart(name)
	var overdue <-chan time.Time
	if !w.triesOnce() {
		w.holding = c.holdingIn(ctx)
		if w.boundedWait {
			timer := time.NewTimer(w.maxWait - time.Since(start))
			defer timer.Stop()
			overdue = timer.C
		}
	}
	var span trace.Span
	defer func() { endSpan(span, err) }()

	d := c.dispatcher
	d.update(name, func(q *localQueue) { q.join(w) })
	for queued, cancelled := w.queued, ctx.Done(); ; {
		select {
		case ahead := <-queued:
			span, queued = c.telemetry.startWait(ctx, name, w.kind, ahead), nil
		case <-overdue:
			d.update(name, func(q *localQueue) { q.refuseIfOverdue(w) })
		case <-cancelled:
			cancelled = nil
			d.update(name, func(q *localQueue) { q.cancel(w) })
		case <-w.done:
			if len(queued) > 0 {
				continue
			}
			if w.withdrawal != nil {
				_, _ = w.withdrawal.wait(commandTimeout) // The caller has an error of its own to report.
			}
			return w.grant, w.err
		}
	}
}

// restart has w ask for a claim under a new id.
func (w *waiter) restart(name string) {
	w.grant = grant{claimRef: claimRef{name: name, id: uuid.NewString()}}
	w.stage, w.since, w.sentAt = joining, time.Now(), time.Time{}
}

// overdue reports whether w will not wait for others, or not any longer.
func (w *waiter) overdue(now time.Time) bool { return w.boundedWait && now.Sub(w.start) >= w.maxWait }

func (w *waiter) request(now time.Time) request {
	return request{
		share: w.share, id: w.id, owner: w.owner, value: w.value, holding: w.holding,
		try: w.overdue(now), ttl: w.ttl, waiterTTL: w.waiterTTL(),
	}
}

// extension renews the claim: for the whole TTL if it is known to hold.
func (w *waiter) extension(holds bool) extension {
	if holds {
		return extension{claimRef: w.claimRef, ttl: w.ttl, holds: true}
	}
	return extension{claimRef: w.claimRef, ttl: w.waiterTTL()}
}

// extended records that a write, sent at the given time, has made the claim last.
func (w *waiter) extended(sent time.Time, holds bool) {
	ttl := w.extension(holds).ttl
	w.stage, w.validUntil, w.renewAt = waiting, deadline(sent, ttl), sent.Add(ttl/3)
	if holds {
		w.stage = confirmed
	}
}

// ready reports whether a claim that holds can become a lease as it is.
func (w *waiter) ready(now time.Time) bool {
	return w.stage == confirmed || (!w.noRenewal && w.ttl == w.waiterTTL() && now.Before(w.renewAt))
}

// giveUpAt is how long w keeps trying if no write has worked since the given time.
func (w *waiter) giveUpAt(since time.Time) time.Time {
	limit := times.Latest(since, w.since).Add(retryTime)
	if w.boundedWait {
		return times.Earliest(limit, times.Latest(w.start.Add(w.maxWait), times.Latest(since, w.start).Add(briefRetryTime)))
	}
	return limit
}

func (w *waiter) tellQueued(ahead int) {
	select {
	case w.queued <- ahead:
	default:
	}
}

// lockedBy describes the claims that are in the way.
func lockedBy(q queue, now time.Time) error {
	if len(q) == 0 {
		return ErrLocked
	}
	first, holders := q[0], q.holders()
	text := fmt.Sprintf("held by %q", first.owner)
	if holders > 1 {
		text += fmt.Sprintf(" and %d more", holders-1)
	}
	if left := first.expiresAt.Sub(now).Round(100 * time.Millisecond); left > 0 {
		text += fmt.Sprintf(", expires in %v unless renewed", left)
	}
	if len(q) > holders {
		text += fmt.Sprintf(", %d waiting", len(q)-holders)
	}
	return fmt.Errorf("%w: %s", ErrLocked, text)
}
