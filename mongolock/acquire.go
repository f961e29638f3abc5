package mongolock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tenure/tenure/internal/driver"
)

// TryAcquire takes the lock if that needs no waiting, and otherwise fails with
// [ErrLocked]. It does not pass those who wait.
func (c *Client) TryAcquire(ctx context.Context, name string, opts ...Option) (*Lease, error) {
	return c.Acquire(ctx, name, append(opts[:len(opts):len(opts)], WithMaxWait(0))...)
}

// Acquire waits for the lock, in the order of arrival, and returns a lease that
// is renewed until it is released. ctx bounds the wait, not the lease.
//
// After an error the caller holds nothing, and its place in the queue is given
// up. Acquire rides out a failover, but fails once MongoDB has been unavailable
// for longer than the TTL and a quarter of a minute more.
func (c *Client) Acquire(ctx context.Context, name string, opts ...Option) (*Lease, error) {
	cfg, err := c.configure(name, opts)
	if err != nil {
		return nil, failed("acquire", name, err)
	}
	return c.acquire(ctx, name, cfg, false)
}

// WithLock acquires the lock as [Client.Acquire] does, calls fn, and releases
// the lock when fn returns or panics. fn's context ends with ctx or with the
// lease; the lease is renewed until fn returns, even after ctx has ended.
//
// WithLock returns fn's error. If the lease was lost meanwhile, the error also
// matches [ErrLeaseLost], even if fn succeeded. A release that fails is logged
// and retried, and does not turn work that succeeded into a failure.
func (c *Client) WithLock(ctx context.Context, name string, fn func(ctx context.Context, l *Lease) error, opts ...Option) (err error) {
	cfg, err := c.configure(name, opts)
	if err == nil && fn == nil {
		err = invalid("the function is nil")
	}
	if err != nil {
		return failed("acquire", name, err)
	}
	c.calls.add()
	defer c.calls.done()
	lease, err := c.acquire(ctx, name, cfg, true)
	if err != nil {
		return err
	}
	defer func() {
		_ = lease.Release(ctx) // A loss is read below; any other failure is logged.
		if loss := lease.Err(); errors.Is(loss, ErrLeaseLost) && !errors.Is(err, loss) {
			err = errors.Join(err, loss)
		}
	}()
	inner, cancel := lease.bind(ctx)
	defer cancel()
	return fn(inner, lease)
}

func (c *Client) configure(name string, opts []Option) (config, error) {
	cfg, err := configure(name, max(c.longHold, 0), opts)
	if cfg.owner == "" {
		cfg.owner = c.owner
	}
	return cfg, err
}

// acquire takes a lease. A scoped one is released by the caller when its
// callback returns, and never by Close.
func (c *Client) acquire(ctx context.Context, name string, cfg config, scoped bool) (_ *Lease, err error) {
	start := time.Now()
	defer func() {
		c.telemetry.acquired(ctx, cfg.kind, time.Since(start), err)
		err = failed("acquire", name, err)
	}()
	waitCtx, leave, err := c.enter(ctx)
	if err != nil {
		return nil, err
	}
	defer leave()
	if cfg.reentrant {
		if lease, err := c.reenter(ctx, name, cfg, scoped); lease != nil || err != nil {
			return lease, err
		}
	}
	granted, err := c.await(driver.WithoutSession(waitCtx), name, cfg, start)
	if err != nil {
		return nil, err
	}
	return c.grant(ctx, granted, cfg, scoped)
}

// reenter returns another entry to the lease on name that ctx comes from, or
// nil if there is none.
func (c *Client) reenter(ctx context.Context, name string, cfg config, scoped bool) (*Lease, error) {
	for outer := range leasesIn(ctx) {
		h := outer.hold
		if h.client != c || h.name != name {
			continue
		}
		if err := outer.Err(); errors.Is(err, ErrReleased) {
			continue
		} else if err != nil {
			return nil, err
		}
		if !h.share.covers(cfg.share) {
			return nil, fmt.Errorf("%w: the context holds it as %s; release that first, or start with the stronger lease", ErrUpgrade, h.kind)
		}
		lease, err := h.enter(ctx, scoped)
		if errors.Is(err, ErrReleased) {
			continue
		}
		return lease, err
	}
	return nil, nil
}

// maxHoldingBytes keeps a full queue within the size of a document.
const maxHoldingBytes = 8 << 10

// holdingIn lists the valid leases that ctx comes from, the latest first.
func (c *Client) holdingIn(ctx context.Context) []claimKey {
	var keys []claimKey
	size := 0
	for lease := range leasesIn(ctx) {
		if lease.hold.client.store.identity() != c.store.identity() || lease.Err() != nil {
			continue
		}
		const overhead = 40
		if size += len(lease.Name()) + overhead; size > maxHoldingBytes {
			break
		}
		keys = append(keys, claimKey{lease.Name(), lease.Token()})
	}
	return keys
}
