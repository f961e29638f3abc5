package mongolock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
	"go.opentelemetry.io/otel/trace"

	"github.com/tenure/tenure/internal/driver"
)

// errLapsed means that a waiter's claim is, or may be, gone. It queues again.
var errLapsed = errors.New("the claim lapsed before it was granted; MongoDB may be too slow for this TTL")

// A waiter takes one acquisition from its first command to the grant.
//
// Nobody can join the queue ahead of it, so any committed state of the queue
// that includes its claim, less the claims since known to be released, is a
// superset of what is ahead now. If its claim holds in that superset and has
// not reached its deadline, it holds. That is why a grant needs no command.
type waiter struct {
	config
	claimRef
	client *Client
	start  time.Time
	sub    *subscription
	span   trace.Span // nil until it has to wait

	known  queue     // ends with its own claim
	readAt time.Time // when known was read, by the server's clock
	seenAt time.Time // when it arrived, by ours
	unsure bool      // known lacks claims that may only have been renamed
	stale  bool      // known may have claims that are gone
	polls  int       // since the queue last moved
	pollAt time.Time

	validUntil time.Time
	renewAt    time.Time
	confirmed  bool // the last write found it holding, and gave it the whole TTL
	unproven   bool // the last write was a repeat, which may have changed nothing
}

// A grant is a claim that holds.
type grant struct {
	claimRef
	validUntil time.Time
	renewAt    time.Time
}

// recordGrantAfter is when a promoted waiter writes down that it holds. Most
// contended locks are released sooner, and save the command.
const recordGrantAfter = 100 * time.Millisecond

// run returns a grant, or an error and leaves no claim.
func (w *waiter) run(ctx context.Context) (_ grant, err error) {
	// Subscribing first means that no removal after the first reply is missed.
	w.sub = w.client.hub.subscribe(w.name, false)
	defer w.sub.close()
	defer func() { endSpan(w.span, err) }()

	giveUp := w.giveUpAt()
	for {
		if err = w.join(ctx, giveUp); err == nil {
			timely := !passed(w.validUntil)
			if err = w.await(ctx); err == nil {
				break
			}
			w.client.withdraw(detach(ctx), w.claimRef, w.ttl, nil)
			if timely && !w.triesOnce() {
				giveUp = w.giveUpAt()
			}
		}
		if !errors.Is(err, errLapsed) || time.Now().After(giveUp) {
			return grant{}, err
		}
		if err = ended(ctx); err != nil {
			return grant{}, err
		}
	}
	if !w.confirmed {
		w.renewAt = earlier(w.renewAt, time.Now().Add(recordGrantAfter))
	}
	return grant{w.claimRef, w.validUntil, w.renewAt}, nil
}

// giveUpAt is how long to keep trying to join the queue.
func (w *waiter) giveUpAt() time.Time { return w.giveUpAfter(time.Now()) }

func (w *waiter) giveUpAfter(t time.Time) time.Time {
	if w.boundedWait {
		return earlier(t.Add(retryTime), w.start.Add(max(w.maxWait, briefRetryTime)))
	}
	return t.Add(retryTime)
}

// join adds a claim under a new id. After an error there is none.
func (w *waiter) join(ctx context.Context, giveUp time.Time) error {
	w.id, w.token = uuid.NewString(), 0
	req := request{
		share: w.share, name: w.name, id: w.id, owner: w.owner, value: w.value,
		try: w.triesOnce(), ttl: w.ttl, waiterTTL: w.waiterTTL(),
	}
	if !req.try {
		req.holding = w.client.holdingIn(ctx)
	}

	done := w.sub.turn(ctx, w.withinWait(giveUp), nil)
	if done == nil {
		return ended(ctx)
	}
	// Waiting behind others who got their answers was no outage.
	giveUp = later(giveUp, w.giveUpAfter(w.sub.lastHeard()))
	var rec *record
	sent := time.Now()
	repeated, err := w.client.create(ctx, w.claimRef, w.ttl, giveUp, func(ctx context.Context) (_ bool, err error) {
		rec, err = w.client.store.enqueue(ctx, req)
		return err == nil && rec.claims.index(w.id) >= 0, err
	})
	done()
	if err != nil {
		return err
	}
	i := rec.claims.index(w.id)
	if i < 0 {
		if live := rec.claims.liveAt(rec.now); len(live) < maxClaims {
			return lockedBy(live, rec.now)
		}
		return fmt.Errorf("%w: it has %d holders and waiters; try again later, or spread the work over more names", ErrQueueFull, maxClaims)
	}

	// A repeat leaves the claim as an earlier attempt made it, so the deadline
	// counts from the first. Until then the claim cannot have been dropped and
	// added again, which would make news of its removal wrong.
	w.token, w.unproven = rec.claims[i].token, repeated
	w.confirmed = !w.unproven && !rec.claims[i].acquiredAt.IsZero()
	ttl := w.waiterTTL()
	if w.confirmed {
		ttl = w.ttl
	}
	w.validUntil, w.renewAt = deadline(sent, ttl), sent.Add(ttl/3)
	if err := w.learn(rec); err != nil {
		w.client.withdraw(detach(ctx), w.claimRef, w.ttl, nil)
		return err
	}
	return nil
}

// await returns nil when the claim holds.
func (w *waiter) await(ctx context.Context) error {
	for failures := 0; ; {
		if err := ended(ctx); err != nil {
			return err
		}
		if passed(w.validUntil) {
			return errLapsed
		}
		w.apply(w.sub.take())

		var err error
		now, holds := time.Now(), w.known.lastHolds()
		switch {
		case holds && !w.unsure && w.ready(now):
			return nil
		case holds && !w.unsure:
			err = w.extend(ctx, true)
		case holds:
			err = w.read(ctx)
		case w.boundedWait && now.Sub(w.start) >= w.maxWait:
			return lockedBy(w.known[:len(w.known)-1], w.readAt.Add(now.Sub(w.seenAt)))
		case w.stale || !now.Before(w.wakeAt()):
			err = w.refresh(ctx)
		default:
			w.sleep(ctx)
		}

		switch {
		case err == nil:
			failures = 0
		case !transient(err) && ctx.Err() == nil:
			return err
		case holds && ctx.Err() == nil && now.After(w.giveUpAt()):
			return fmt.Errorf("%w: %w", errUnavailable, err)
		default:
			driver.Sleep(ctx, driver.Backoff(failures, w.waiterTTL()/20))
			failures++
		}
	}
}

// refresh extends a waiting claim if that is due, and otherwise reads the queue.
// News ends its wait for a turn, as it may mean that the claim holds.
func (w *waiter) refresh(ctx context.Context) error {
	done := w.sub.turn(ctx, w.withinWait(w.refreshBy()), w.sub.wake)
	if done == nil {
		return nil
	}
	defer done()
	if time.Now().Before(w.wakeAt()) {
		return w.read(ctx)
	}
	return w.extend(ctx, false)
}

// refreshBy is how long refresh can wait for a turn. The next in line does not
// wait, and the others keep time for a second attempt after one that hangs.
func (w *waiter) refreshBy() time.Time {
	if w.place() == 1 {
		return time.Now()
	}
	spare := w.validUntil.Sub(w.renewAt) - w.attemptTimeout()
	return w.renewAt.Add(min(w.waiterTTL()/6, spare/2))
}

// place is 1 for the first claim that does not hold.
func (w *waiter) place() int { return len(w.known) - w.known.holders() }

// withinWait returns t, or the end of the caller's wait if that is sooner.
func (w *waiter) withinWait(t time.Time) time.Time {
	if w.boundedWait {
		return earlier(t, w.start.Add(w.maxWait))
	}
	return t
}

// ready reports whether a claim that holds can become a lease as it is.
func (w *waiter) ready(now time.Time) bool {
	if w.confirmed {
		return true
	}
	return !w.unproven && !w.noRenewal && w.ttl == w.waiterTTL() && now.Before(w.renewAt)
}

// wakeAt is when to extend the claim: to renew it, or to drop those ahead of
// it that have expired, if that would promote it. Nobody steps over a claim
// just because it looks expired.
func (w *waiter) wakeAt() time.Time {
	due := w.seenAt.Add(w.known.lastHoldsAt().Sub(w.readAt) + time.Millisecond)
	return earlier(w.renewAt, due)
}

// sleep waits for news of the name or for something to be due.
func (w *waiter) sleep(ctx context.Context) {
	if w.span == nil {
		w.span = w.client.telemetry.startWait(ctx, w.name, w.kind, len(w.known)-1)
	}
	d := time.Until(w.wakeAt())
	if w.boundedWait {
		d = min(d, w.maxWait-time.Since(w.start))
	}
	w.sub.canSpare(w.known.mustLeave() - 1)
	if w.sub.wait(ctx, d, time.Until(w.pollAt)) {
		w.stale = true
		w.polls++
	}
}

// apply takes the claims that were removed out of the known queue.
func (w *waiter) apply(news change) {
	if w.confirmed {
		return
	}
	w.stale = w.stale || news.unknown
	for _, id := range news.removed {
		switch i := w.known.index(id); {
		case id == w.id:
			w.stale, w.unsure = true, true
		case i >= 0:
			w.known = slices.Delete(w.known, i, i+1)
			w.unsure = w.unsure || news.perhapsRenamed
		}
	}
	// What could not be told may have been a revocation of this claim.
	w.unsure = w.unsure || news.unknown
}

// learn replaces the known queue with a committed state of it.
func (w *waiter) learn(rec *record) error {
	if _, err := rec.usable(w.claimRef); errors.Is(err, errVanished) {
		return errLapsed
	} else if err != nil {
		return err
	}
	known := w.sub.intern(rec.claims[:rec.claims.index(w.id)+1])
	if len(known) < len(w.known) {
		w.polls = 0
	}
	w.known, w.unsure, w.stale = known, false, false
	w.readAt, w.seenAt = rec.now, time.Now()
	// Those far back in the queue have more time to notice a change.
	w.pollAt = w.seenAt.Add(driver.Backoff(w.polls, min(time.Duration(w.place())*pollInterval, time.Second)))
	return nil
}

func (w *waiter) read(ctx context.Context) error {
	ctx, cancel := w.attempt(ctx)
	defer cancel()
	rec, err := w.client.store.read(ctx, w.name)
	if err != nil {
		return err
	}
	if rec.fenceToken < w.token {
		// The read is from before the claim was made, or the document was
		// deleted. A write tells which.
		return w.extend(ctx, false)
	}
	return w.learn(rec)
}

// extend renews the claim: for the whole TTL if it is known to hold.
func (w *waiter) extend(ctx context.Context, holds bool) error {
	ext := extension{claimRef: w.claimRef, ttl: w.waiterTTL(), holds: holds}
	if holds {
		ext.ttl = w.ttl
	}
	ctx, cancel := w.attempt(ctx)
	defer cancel()
	sent := time.Now()
	rec, err := w.client.store.extend(ctx, ext)
	if err != nil {
		return err
	}
	if err := w.learn(rec); err != nil {
		return err
	}
	w.validUntil, w.renewAt = deadline(sent, ext.ttl), sent.Add(ext.ttl/3)
	w.confirmed, w.unproven = holds, false
	return nil
}

func (w *waiter) attempt(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, w.attemptTimeout())
}

func (w *waiter) attemptTimeout() time.Duration { return min(commandTimeout, w.waiterTTL()/2) }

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
