package mongolock

import (
	"context"
	"time"

	"github.com/google/uuid"
)

// PlantWaiter queues a claim that nobody renews, as a waiter that died leaves.
func (c *Client) PlantWaiter(ctx context.Context, name string, opts ...Option) error {
	cfg, err := c.configure(name, opts)
	if err == nil {
		_, err = c.store.write(ctx, batch{name: name, requests: []request{{
			share: cfg.share, id: uuid.NewString(), owner: cfg.owner, ttl: cfg.ttl, waiterTTL: cfg.waiterTTL(),
		}}}, new(sequence))
	}
	return err
}

// StreamIsOpen reports whether waiters get events, and so do not poll.
func (c *Client) StreamIsOpen() bool {
	c.dispatcher.mu.Lock()
	defer c.dispatcher.mu.Unlock()
	return c.dispatcher.hub.live
}

// Tracked counts what the client remembers of leases and waiters.
func (c *Client) Tracked() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dispatcher.mu.Lock()
	defer c.dispatcher.mu.Unlock()
	return len(c.holds) + len(c.dispatcher.queues)
}

// GroupEveryWrite has even a lone write go in a group commit, where it may.
func (c *Client) GroupEveryWrite() *Client {
	c.dispatcher.group.least = 1
	return c
}

// Margin is how much sooner a lease ends than its claim.
func Margin(ttl time.Duration) time.Duration { return margin(ttl) }

const MaxRenewers = maxRenewers
