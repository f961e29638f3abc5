package mongolock

import (
	"errors"
	"slices"
	"time"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/internal/times"
)

const (
	// maxStoredWaiters is a client's share of a name's document. Its further
	// waiters wait in the client, so that writes stay small and others find room.
	maxStoredWaiters = 64

	// pollInterval is how often the next in line looks, where there is no stream.
	pollInterval = 100 * time.Millisecond
)

// A localQueue is all that one client does on one name. It has one command in
// flight at most, since writes to one document only conflict with each other, and
// the next carries all that has gathered meanwhile. It has no goroutine, and is
// guarded by the dispatcher's mutex.
//
// This file decides who is granted and when a command is due. command.go makes
// the commands and takes in their answers.
type localQueue struct {
	dispatcher *dispatcher
	name       string

	joining    []*waiter // without a claim, in the order of their calls
	waiting    []*waiter // with one, in the order of their tokens
	removals   []*removal
	extensions []*extendCall
	users      int // holds, and calls that need the queue to stay

	view      view
	poll      backoff   // of reads, while there is no stream and the queue does not move
	fullUntil time.Time // when to ask again for room in the document; zero if it has some

	sender
	listener
}

// A backoff counts pauses, and has the end of the last.
type backoff struct {
	pauses int
	until  time.Time
}

func (b *backoff) pause(limit time.Duration) {
	b.until = time.Now().Add(driver.Backoff(b.pauses, limit))
	b.pauses++
}

func (q *localQueue) join(w *waiter) {
	q.joining = append(q.joining, w)
	if q.heldBack(len(q.joining) - 1) {
		if q.refuseIfOverdue(w); w.stage != finished {
			w.tellQueued(len(q.view.claims) + len(q.joining) - 1)
		}
	}
}

// room is how many of those who are joining the next write may carry.
func (q *localQueue) room(now time.Time) int {
	share := maxStoredWaiters
	if len(q.view.claims) >= maxClaims/2 && !q.view.claims.lastHolds() {
		share = 1 // The rest of the document is for clients that have no waiter in it.
	}
	room := max(share-len(q.waiting), 0)
	if now.Before(q.fullUntil) {
		return min(room, len(q.removals))
	}
	return room
}

// heldBack reports whether the joining waiter at index i has to wait for others
// to leave, and not just for its write.
func (q *localQueue) heldBack(i int) bool {
	return i >= q.room(time.Now()) && (q.next() != nil || !q.fullUntil.IsZero())
}

// next returns the first waiter whose claim does not hold, or nil.
func (q *localQueue) next() *waiter {
	if len(q.waiting) == 0 {
		return nil
	}
	last := q.view.lastHolder()
	if i := slices.IndexFunc(q.waiting, func(w *waiter) bool { return w.token > last }); i >= 0 {
		return q.waiting[i]
	}
	return nil
}

// refuseIfOverdue fails w if it would have to wait for others, and will not. One
// that is about to be written makes that one attempt.
func (q *localQueue) refuseIfOverdue(w *waiter) {
	now := time.Now()
	switch {
	case !w.overdue(now):
	case w.stage == waiting && w.token > q.view.lastHolder():
		ahead := q.view.upTo(w.token)
		q.finish(w, lockedBy(ahead[:max(len(ahead)-1, 0)], q.view.serverTime(now)))
	case w.stage != joining || q.command.carries(w) || !q.heldBack(slices.Index(q.joining, w)):
	case q.next() == nil && w.triesOnce():
		q.finish(w, errFull)
	default:
		q.finish(w, lockedBy(q.view.claims, q.view.serverTime(now)))
	}
}

func (q *localQueue) cancel(w *waiter) {
	if q.command.carries(w) && q.command.size() == 1 {
		q.command.endBy(time.Now().Add(driver.CancelGrace))
	}
	q.finish(w, ended(w.ctx))
}

// finish hands w its grant, or else an error, and then withdraws its claim.
func (q *localQueue) finish(w *waiter, err error) {
	if w.stage == finished {
		return
	}
	if err != nil {
		w.withdrawal = q.withdraw(w)
	} else if w.stage != confirmed {
		w.renewAt = times.Earliest(w.renewAt, time.Now().Add(recordGrantAfter))
	}
	q.unlist(w)
	w.stage, w.err = finished, err
	close(w.done)
}

// withdraw returns nil if w cannot have a claim.
func (q *localQueue) withdraw(w *waiter) *removal {
	if w.sentAt.IsZero() && !q.command.carries(w) {
		return nil
	}
	return q.remove(detach(w.ctx), w.id, w.ttl)
}

func (q *localQueue) unlist(w *waiter) {
	if w.stage == joining {
		q.joining = without(q.joining, w)
	} else {
		q.waiting = without(q.waiting, w)
	}
}

// without deletes x from s. For the first element that takes constant time.
func without[T comparable](s []T, x T) []T {
	switch i := slices.Index(s, x); {
	case i == 0:
		clear(s[:1])
		return s[1:]
	case i > 0:
		return slices.Delete(s, i, i+1)
	}
	return s
}

// requeue sends a waiter whose claim is gone, or may be, to the back.
func (q *localQueue) requeue(w *waiter) {
	if !w.slowSince.IsZero() && time.Now().After(w.slowSince.Add(w.giveUpAt(w.since).Sub(w.since))) {
		q.finish(w, errLapsed)
		return
	}
	q.withdraw(w)
	q.unlist(w)
	w.restart(q.name)
	q.join(w)
}

// promote grants the name to the waiters whose claims hold.
func (q *localQueue) promote(now time.Time) {
	last := q.view.lastHolder()
	for _, w := range slices.Clone(q.waiting) {
		switch {
		case w.ctx.Err() != nil:
			q.cancel(w)
		case passed(w.validUntil):
			if !q.command.carries(w) {
				q.requeue(w)
			}
		case w.stage == confirmed:
			q.finish(w, nil)
		case q.view.upTo(w.token) == nil:
			q.view.stale = true
		case w.token <= last && !q.view.stale && w.ready(now):
			q.finish(w, nil)
		}
	}
}

// hear takes in news from the stream.
func (q *localQueue) hear(news change) {
	q.view.apply(news)
	if q.command != nil {
		q.command.hear(news) // Its answer may be from before.
	}
}

// learn replaces the view with a committed state that has all the waiters' claims.
func (q *localQueue) learn(rec *record, since []change) {
	before := q.view
	q.view = viewOf(rec)
	for _, news := range since {
		q.view.apply(news)
	}
	for _, r := range q.removals {
		if r.handsOver {
			q.view.remove(r.id)
		}
	}
	for _, w := range slices.Clone(q.waiting) {
		q.dropIfUnusable(w, rec)
	}
	if w := q.next(); w != nil {
		ahead := q.view.upTo(w.token)
		if len(ahead) != len(before.upTo(w.token)) {
			q.poll = backoff{}
		}
		// Those far back in the queue have more time to notice a change.
		q.poll.pause(min(time.Duration(max(len(ahead)-ahead.holders(), 1))*pollInterval, time.Second))
	}
}

func (q *localQueue) dropIfUnusable(w *waiter, rec *record) bool {
	_, why := rec.usable(w.claimRef)
	if errors.Is(why, errVanished) {
		q.requeue(w)
	} else if why != nil {
		q.finish(w, why)
	}
	return why != nil
}

// extendAt is when the waiters' claims must be written: to renew one, to confirm
// one that holds, or to drop expired claims that are in the way. Nobody steps
// over a claim just because it looks expired. There must be a waiter.
func (q *localQueue) extendAt(now time.Time) time.Time {
	at, next := q.waiting[0].renewAt, q.next()
	if next != q.waiting[0] && !q.view.stale {
		return now
	}
	for _, w := range q.waiting {
		at = times.Earliest(at, w.renewAt)
	}
	if next != nil {
		if ahead := q.view.upTo(next.token); ahead != nil {
			at = times.Earliest(at, q.view.localTime(ahead.lastHoldsAt()).Add(time.Millisecond))
		}
	}
	return at
}

// readAt is when the view must be refreshed, or zero. There must be a waiter.
func (q *localQueue) readAt(now time.Time) time.Time {
	switch {
	case q.view.stale:
		return now
	case !q.dispatcher.hub.live:
		return times.Latest(q.poll.until, q.view.seenAt)
	}
	return time.Time{}
}

// due says how urgently the queue needs a command, and when that may change by itself.
func (q *localQueue) due(now time.Time) (r rank, wakeAt time.Time) {
	for _, call := range q.extensions {
		if !call.deadline.IsZero() && (r.priority != renewal || call.deadline.Before(r.at)) {
			r = rank{renewal, call.deadline}
		}
	}
	if r.priority == renewal { // Renewals have a backoff of their own.
		return r, time.Time{}
	}
	if now.Before(q.retry.until) {
		return rank{}, q.retry.until
	}
	need := func(p priority, at time.Time) {
		switch {
		case at.IsZero():
		case !at.After(now):
			r = rank{max(r.priority, p), q.oldest(now)}
		case wakeAt.IsZero() || at.Before(wakeAt):
			wakeAt = at
		}
	}
	if len(q.removals)+len(q.extensions) > 0 {
		need(upkeep, now)
	}
	if len(q.waiting) > 0 {
		need(upkeep, q.extendAt(now))
		need(ordinary, q.readAt(now))
	}
	if len(q.joining) > 0 && q.room(times.Latest(now, q.fullUntil)) > 0 {
		need(ordinary, times.Latest(now, q.fullUntil))
	}
	if r.priority != idle && q.dispatcher.group != nil && q.fitsGroup() {
		r.priority = grouped
	}
	return r, wakeAt
}

// oldest is when the first who waits for a write began to, so that a write that
// failed does not go to the back.
func (q *localQueue) oldest(now time.Time) time.Time {
	if len(q.removals) > 0 {
		now = q.removals[0].since
	}
	if len(q.joining) > 0 {
		return times.Earliest(now, q.joining[0].since)
	}
	return now
}

// fitsGroup keeps out of group commits the names that others are known to write,
// as one conflict aborts all, and those with a write that may yet arrive.
func (q *localQueue) fitsGroup() bool {
	return len(q.waiting)+len(q.extensions) == 0 && q.retry.pauses == 0 && q.fullUntil.IsZero()
}

// advance acts on a change of the queue's state.
func (q *localQueue) advance() {
	d, now := q.dispatcher, time.Now()
	q.promote(now)
	if err := ended(d.client.stopped); err != nil {
		q.abort(err)
	}
	if len(q.joining) == 0 {
		q.fullUntil = time.Time{}
	}
	if len(q.waiting) == 0 {
		q.view = view{}
	}
	d.hub.listen(q)
	if q.command != nil {
		return
	}
	r, wakeAt := q.due(now)
	d.enqueue(q, r)
	q.setTimer(wakeAt)
	if q.users+len(q.watchers)+len(q.joining)+len(q.waiting)+len(q.removals)+len(q.extensions) == 0 {
		q.setTimer(time.Time{})
		q.sequence.end()
		delete(d.queues, q.name)
	}
}

func (q *localQueue) setTimer(at time.Time) {
	switch d, name := q.dispatcher, q.name; {
	case at.IsZero() && q.timer != nil:
		q.timer.Stop()
	case at.IsZero():
	case q.timer == nil:
		q.timer = time.AfterFunc(time.Until(at), func() { d.update(name, func(*localQueue) {}) })
	default:
		q.timer.Reset(time.Until(at))
	}
}
