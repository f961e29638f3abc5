package mongolock

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/internal/times"
)

// A hold is a claim that was granted: its deadline, its timers, and the leases
// on it, of which there are several only after re-entry. It has no goroutine.
type hold struct {
	claimRef
	client  *Client
	kind    kind
	share   share
	ttl     time.Duration
	granted time.Time
	endBy   time.Time // zero without a maximum hold

	mu           sync.Mutex
	err          error // why it ended; once set, it never changes
	removed      bool  // someone has taken on removing the claim, or it was handed over
	validUntil   time.Time
	longestTTL   time.Duration // that was ever asked for
	leases       []*Lease
	transactions int // calls of Lease.Transaction under way
	failures     int // of renewals, in a row
	expiry       *time.Timer
	renewal      *time.Timer // nil without renewal
	longHold     *time.Timer // nil without a threshold
}

// grant turns a claim that holds into a lease, or withdraws it.
func (c *Client) grant(ctx context.Context, g grant, cfg config, scoped bool) (*Lease, error) {
	h := &hold{claimRef: g.claimRef, client: c, kind: cfg.kind, share: cfg.share, ttl: cfg.ttl, longestTTL: cfg.ttl, granted: time.Now()}
	if cfg.boundedHold {
		h.endBy = h.granted.Add(cfg.maxHold)
	}
	h.validUntil = h.capped(g.validUntil)

	// Close finds the hold only when it is complete.
	h.mu.Lock()
	c.mu.Lock()
	closed := c.closing.Err() != nil
	if !closed {
		c.holds[h] = struct{}{}
	}
	c.mu.Unlock()
	if closed {
		h.mu.Unlock()
		c.withdraw(ctx, g.claimRef, cfg.ttl)
		return nil, ErrClosed
	}
	defer h.mu.Unlock()
	c.dispatcher.use(h.name, 1)

	h.expiry = time.AfterFunc(time.Until(h.validUntil), func() { _ = h.check() })
	if !cfg.noRenewal {
		h.renewal = time.AfterFunc(time.Until(g.renewAt), h.renew)
	}
	if cfg.longHold > 0 {
		h.longHold = time.AfterFunc(cfg.longHold, h.warnLongHold)
	}
	return h.newLease(ctx, scoped), nil
}

func (h *hold) capped(t time.Time) time.Time {
	if h.endBy.IsZero() {
		return t
	}
	return times.Earliest(t, h.endBy)
}

// enter adds a lease to a hold that is still valid.
func (h *hold) enter(ctx context.Context, scoped bool) (*Lease, error) {
	defer h.lock()()
	if h.err != nil {
		return nil, h.err
	}
	return h.newLease(ctx, scoped), nil
}

// lock locks the hold, and ends it if its deadline has passed, so that no code
// sees it valid just because a timer is late. The function that it returns
// unlocks, and then reports an end that came about meanwhile.
func (h *hold) lock() (unlock func()) {
	h.mu.Lock()
	wasValid := h.err == nil
	if wasValid && passed(h.validUntil) {
		if h.validUntil.Equal(h.endBy) {
			h.lose(errMaxHold)
		} else {
			h.lose(errExpired)
		}
	}
	return func() {
		err := h.err
		h.mu.Unlock()
		if wasValid && err != nil {
			h.report(err)
		}
	}
}

// check returns why the hold ended, or nil.
func (h *hold) check() error {
	defer h.lock()()
	return h.err
}

func (h *hold) loss(why error) error { return failed("lock", h.name, lost(why)) }

// lose and end need the hold to be locked.
func (h *hold) lose(why error) { h.end(h.loss(why)) }

func (h *hold) end(err error) {
	if h.err != nil {
		return
	}
	h.err = err
	h.validUntil = times.Earliest(h.validUntil, time.Now())
	for _, timer := range []*time.Timer{h.expiry, h.renewal, h.longHold} {
		if timer != nil {
			timer.Stop()
		}
	}
	for _, lease := range h.leases {
		lease.end(err)
	}
}

// report runs once, after the hold has ended.
func (h *hold) report(err error) {
	c := h.client
	c.mu.Lock()
	delete(c.holds, h)
	c.mu.Unlock()
	c.dispatcher.use(h.name, -1)
	c.telemetry.ended(h.kind, time.Since(h.granted), err)
	if errors.Is(err, ErrLeaseLost) && !errors.Is(err, ErrClosed) {
		c.logger.Warn("lease lost", "lock", h.name, "token", h.token, "error", err)
	}
}

// abandon ends the hold for Close, and reports whether Close is to remove the claim.
func (h *hold) abandon() bool {
	defer h.lock()()
	h.lose(ErrClosed)
	if h.removed || h.inUse() {
		return false
	}
	h.removed = true
	return true
}

// inUse reports whether a lease keeps the claim from being removed. After Close
// only a running callback does. It needs the hold to be locked.
func (h *hold) inUse() bool {
	closed := errors.Is(h.err, ErrClosed)
	return slices.ContainsFunc(h.leases, func(l *Lease) bool { return l.scoped || !closed })
}

func (h *hold) countTransaction(n int) {
	defer h.lock()()
	h.transactions += n
}

func (h *hold) warnLongHold() {
	if h.check() != nil {
		return
	}
	h.client.telemetry.heldLong(h.kind)
	h.client.logger.Warn("lock held for long", "lock", h.name, "token", h.token,
		"held", time.Since(h.granted).Round(time.Millisecond))
}

// extension prepares one attempt to extend the claim, or says why the hold has ended.
func (h *hold) extension(ttl, timeout time.Duration) (*extendCall, error) {
	defer h.lock()()
	if left := time.Until(h.endBy); !h.endBy.IsZero() && left < ttl {
		// No more than it takes for the deadline to reach the maximum hold.
		ttl = min(ttl, left+margin(ttl))
	}
	h.longestTTL = max(h.longestTTL, ttl)
	ext := extension{claimRef: h.claimRef, ttl: ttl, holds: true, heldFor: time.Since(h.granted)}
	return &extendCall{extension: ext, values: context.Background(), timeout: timeout, deadline: h.validUntil, retry: h.failures > 0}, h.err
}

// extended takes in the answer to call. It returns an error that matches
// ErrLeaseLost or ErrReleased if the hold has ended, and any other if the outcome
// is unknown.
func (h *hold) extended(call *extendCall, a extendAnswer) error {
	defer h.lock()()
	if a.refusal != nil {
		h.lose(a.refusal)
	}
	if err := cmp.Or(h.err, a.err); err != nil {
		return err
	}
	// Neither side ever moves an expiry back, so answers may come in any order.
	h.validUntil = h.capped(times.Latest(h.validUntil, deadline(a.sent, call.ttl)))
	h.expiry.Reset(time.Until(h.validUntil))
	return nil
}

// renew starts one attempt at a renewal.
func (h *hold) renew() {
	if call, over := h.extension(h.ttl, renewalTimeout(h.ttl)); over == nil {
		call.done = func(a extendAnswer) { h.renewed(a.sent, h.extended(call, a)) }
		h.client.submit(call)
	}
}

// renewed sets the timer for the next attempt.
func (h *hold) renewed(sent time.Time, err error) {
	c := h.client
	unlock := h.lock()
	if h.err != nil || c.closing.Err() != nil {
		unlock()
		return
	}
	first := h.failures == 0
	if err != nil {
		h.renewal.Reset(driver.Backoff(h.failures, min(h.ttl/20, time.Second)))
		h.failures++
	} else {
		h.renewal.Reset(time.Until(sent.Add(h.ttl / 3)))
		h.failures = 0
	}
	unlock()

	if err != nil {
		c.telemetry.renewalFailed(h.kind)
		if first {
			c.logger.Warn("lease renewal failed; retrying", "lock", h.name, "token", h.token, "error", err)
		}
	}
}
