package mongolock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/tenure/tenure/internal/times"
)

// A sender is the part of a localQueue that keeps track of its commands.
type sender struct {
	command    *command // in flight, or nil
	queuedAs   rank     // its place in the dispatcher
	readyIndex int
	timer      *time.Timer
	sequence   sequence

	retry        backoff   // after commands that failed in a row
	failingSince time.Time // when the first of those was sent
}

// A command is a batch in flight, or a read if the batch is empty, with those who
// wait for its answer.
type command struct {
	batch
	*attempt
	queue *localQueue

	removing  []*removal
	calls     []*extendCall // they go with the first extensions
	extending []*waiter     // and these with the rest
	joining   []*waiter     // they go with the requests
	heard     []change      // since it was sent

	values   context.Context // one caller's, for tracing
	timeout  time.Duration
	retrying bool          // it retries a renewal, so only extensions may cut it short
	blockFor time.Duration // how long a frozen group commit may be in its way
}

// carries reports whether c, which may be nil, writes w's claim.
func (c *command) carries(w *waiter) bool {
	return c != nil && (slices.Contains(c.joining, w) || slices.Contains(c.extending, w))
}

func (c *command) hear(news change) {
	if c.heard = append(c.heard, news); len(c.heard) > maxClaims {
		c.heard = []change{{unknown: true}}
	}
}

// hurry keeps a command that hangs from holding up one that would itself have
// been given up after timeout. c may be nil.
func (c *command) hurry(timeout time.Duration) {
	if c != nil {
		c.endBy(c.sent.Add(timeout))
	}
}

// gather makes the next command of all that is due.
func (q *localQueue) gather(now time.Time) *command {
	c := &command{batch: batch{name: q.name}, queue: q, values: context.Background(), timeout: maxAttemptTimeout, blockFor: maxAttemptTimeout}
	add := func(values context.Context, timeout time.Duration) {
		c.values, c.timeout = values, min(c.timeout, timeout)
	}
	usual := attemptTimeout(q.retry.pauses)
	for _, r := range q.removals[:min(len(q.removals), maxClaims)] {
		if !slices.Contains(c.removals, r.id) {
			c.removing, c.removals = append(c.removing, r), append(c.removals, r.id)
			add(r.values, usual)
		}
	}
	for _, call := range q.takeExtensions() {
		c.calls, c.extensions = append(c.calls, call), append(c.extensions, call.extension)
		add(call.values, call.timeout)
	}
	c.joining = slices.Clone(q.joining[:min(len(q.joining), q.room(now))])
	for _, w := range c.joining {
		c.requests, c.blockFor = append(c.requests, w.request(now)), min(c.blockFor, w.waiterTTL()/3)
		add(w.ctx, usual)
	}
	c.extending = q.toExtend(now, c.size() > 0)
	last := q.view.lastHolder()
	for _, w := range c.extending {
		c.extensions = append(c.extensions, w.extension(w.token <= last && !q.view.stale))
	}
	for _, w := range q.waiting {
		add(w.ctx, min(commandTimeout, w.waiterTTL()/2)) // That leaves time for a second attempt.
	}
	c.blockFor = min(c.blockFor, c.timeout*3/4)
	if c.retrying = slices.ContainsFunc(c.calls, func(call *extendCall) bool { return call.retry }); c.retrying {
		c.timeout = slices.MinFunc(c.calls, func(a, b *extendCall) int { return cmp.Compare(a.timeout, b.timeout) }).timeout
	}
	return c
}

// toExtend returns the waiters whose claims the next command is to write.
func (q *localQueue) toExtend(now time.Time, writing bool) []*waiter {
	if len(q.waiting) == 0 {
		return nil
	}
	// Those that are nearly due go along, so that all come to share one write.
	last, extend := q.view.lastHolder(), !q.extendAt(now).After(now)
	due := slices.DeleteFunc(slices.Clone(q.waiting), func(w *waiter) bool {
		return !extend || (w.token > last && w.renewAt.Sub(now) > w.waiterTTL()/6)
	})
	// Any extension drops expired claims, and makes a write as good as a read.
	if readAt := q.readAt(now); len(due) == 0 && (extend || (writing && !readAt.IsZero() && !readAt.After(now))) {
		return []*waiter{q.waiting[0]}
	}
	return due
}

// settle takes in the answer to the command in flight.
func (q *localQueue) settle(res result, err error) {
	c := q.command
	q.command = nil
	if err != nil {
		q.failed(c, err)
		return
	}
	q.retry = backoff{}
	if c.size() == 0 {
		q.settleRead(c, res.rec)
		return
	}
	for _, r := range c.removing {
		missing := slices.Contains(res.absent, r.id)
		if missing {
			q.view.stale = true // It is gone, but perhaps not yet for good.
		} else {
			q.view.remove(r.id)
		}
		q.finishRemoval(r, missing && !r.repeated, nil)
	}
	q.answer(c.calls, c.sent, res.rec, nil)
	for i, w := range c.extending {
		if w.stage != finished && !q.dropIfUnusable(w, res.rec) {
			w.extended(c.sent, c.extensions[len(c.calls)+i].holds)
		}
	}
	for i, w := range c.joining {
		if w.stage != finished {
			q.settleRequest(w, c.requests[i], c.sent, res.rec)
		}
	}
	if res.rec == nil {
		return
	}
	if len(res.rec.claims) < maxClaims {
		q.fullUntil = time.Time{}
	}
	if res.changedBy(c.batch) && len(q.waiting) > 0 {
		q.learn(res.rec, c.heard)
	}
	q.refuseOverdue(c.joining)
}

// refuseOverdue goes through those who may now have to wait for others.
func (q *localQueue) refuseOverdue(joined []*waiter) {
	last := q.view.lastHolder()
	for _, w := range joined {
		if q.refuseIfOverdue(w); w.stage == waiting && w.token > last {
			w.tellQueued(q.view.claims.withToken(w.token))
		}
	}
	if room := q.room(time.Now()); room < len(q.joining) && q.heldBack(room) {
		var bounded []*waiter
		for _, w := range q.joining[room:] {
			if w.boundedWait {
				bounded = append(bounded, w)
			}
		}
		for _, w := range bounded {
			q.refuseIfOverdue(w)
		}
	}
}

func (q *localQueue) settleRead(c *command, rec *record) {
	if n := len(q.waiting); n > 0 && rec.fenceToken < q.waiting[n-1].token {
		// The read is from before the claim was made, or the document was deleted. A write tells which.
		q.waiting[n-1].renewAt = time.Now()
	} else if n > 0 {
		q.learn(rec, c.heard)
	}
}

func (q *localQueue) settleRequest(w *waiter, req request, sent time.Time, rec *record) {
	i := rec.claims.index(w.id)
	if i < 0 {
		// Should it ask again, an earlier attempt that arrives late must not pass for that one.
		w.id, w.sentAt = uuid.NewString(), time.Time{}
		live := rec.claims.liveAt(rec.now)
		switch {
		case len(live) < maxClaims:
			q.finish(w, lockedBy(live, rec.now))
		case !req.try && (len(q.waiting) > 0 || q.users >= maxStoredWaiters || !q.fullUntil.IsZero()):
			// This client's own claims will make room.
			q.fullUntil = time.Now().Add(5 * pollInterval)
		default:
			q.finish(w, errFull)
		}
		return
	}
	// A repeat leaves the claim as an earlier attempt made it, so the deadline
	// counts from the first. Until then the claim cannot have been dropped and
	// added again, which would make news of its removal wrong.
	first := w.sentAt.IsZero()
	if first {
		w.sentAt = sent
	}
	q.unlist(w)
	w.token = rec.claims[i].token
	w.extended(w.sentAt, first && !rec.claims[i].acquiredAt.IsZero())
	at, _ := slices.BinarySearchFunc(q.waiting, w.token, func(w *waiter, token int64) int { return cmp.Compare(w.token, token) })
	q.waiting = slices.Insert(q.waiting, at, w)
	if !passed(w.validUntil) && !req.try {
		w.slowSince = time.Time{}
	} else if w.slowSince.IsZero() {
		w.slowSince = w.sentAt
	}
}

// failed leaves what c carried to the next command, if that may fare better.
func (q *localQueue) failed(c *command, err error) {
	// Even a refusal does not prove that nothing was written: the driver may have
	// made an attempt of its own before the one that it reports.
	maybeApplied := !neverSent(err)
	for _, r := range c.removing {
		r.repeated = r.repeated || maybeApplied
	}
	for _, w := range c.joining {
		switch {
		case !w.sentAt.IsZero():
		case maybeApplied:
			w.sentAt = c.sent
		case w.stage == finished:
			q.finishRemoval(w.withdrawal, false, nil) // There is nothing to withdraw.
		}
	}
	q.answer(c.calls, c.sent, nil, err)

	if q.retry.pauses == 0 {
		q.failingSince = c.sent
	}
	limit := maxBackoff
	for _, w := range q.waiting {
		limit = min(limit, w.waiterTTL()/20)
	}
	q.retry.pause(limit)
	switch {
	case errors.Is(err, errGroupAborted):
		q.retry.until = time.Time{}
	case transient(err):
		q.giveUp(q.failingSince, err)
	default:
		for _, r := range c.removing {
			q.finishRemoval(r, false, err)
		}
		failing := slices.Clone(c.extending)
		if c.size() == 0 {
			failing = slices.Clone(q.waiting)
		} else if len(c.joining) > 0 {
			failing = append(failing, q.joining...) // Those behind would fare no better.
		}
		for _, w := range failing {
			q.finish(w, err)
		}
	}
}

// giveUp fails those who have tried for long enough, given that no command has
// worked since the given time. A waiter first uses up what is left of its claim.
func (q *localQueue) giveUp(since time.Time, cause error) {
	now, err := time.Now(), fmt.Errorf("%w: %w", errUnavailable, cause)
	for _, r := range slices.Clone(q.removals) {
		if now.After(times.Latest(since, r.since).Add(r.ttl)) {
			q.finishRemoval(r, false, err)
		}
	}
	for _, w := range slices.Concat(q.joining, q.waiting) {
		if (w.stage == joining || w.overdue(now)) && now.After(w.giveUpAt(since)) {
			q.finish(w, err)
		}
	}
}

// abort fails all that is left when the client has stopped.
func (q *localQueue) abort(err error) {
	for _, w := range slices.Concat(q.joining, q.waiting) {
		q.finish(w, err)
	}
	for _, r := range slices.Clone(q.removals) {
		q.finishRemoval(r, false, err)
	}
	q.answer(q.extensions, time.Time{}, nil, err)
	q.extensions = nil
	if q.command != nil {
		q.command.cancel()
	}
}
