package mongostore

import (
	"context"
	"fmt"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/driver"
)

const (
	// maxDrift is the reciprocal of the rate at which two clocks may part: 200 parts in a million.
	maxDrift = 5000
	// maxSampleAge bounds what drift, or a step of the server's clock, can do to a program that
	// only starts and queries runs.
	maxSampleAge = time.Minute
)

// ServerClock follows the primary's clock, whatever this machine's wall clock says.
type ServerClock struct {
	db *mongo.Database

	mu sync.Mutex
	// At the local instant sampled, the server's time was between low and high.
	sampled, low, high time.Time

	jumpMu    sync.Mutex
	jumpAsked time.Time // when the server last failed to explain a jump
}

// Sync asks the server for its time.
func (c *ServerClock) Sync(ctx context.Context) error {
	var hello struct {
		LocalTime time.Time `bson:"localTime"`
	}
	sent := time.Now()
	if err := c.db.RunCommand(driver.WithoutSession(ctx), bson.D{{Key: "hello", Value: 1}}).Decode(&hello); err != nil {
		return fmt.Errorf("reach MongoDB: %w", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	low, high := hello.LocalTime, hello.LocalTime.Add(longestSince(sent, now)+time.Millisecond)
	// A slow reply gives a wide bracket. Keep what is known already, unless the two disagree.
	if oldLow, oldHigh := c.bracket(now); !c.sampled.IsZero() && oldLow.Before(high) && low.Before(oldHigh) {
		if oldLow.After(low) {
			low = oldLow
		}
		if oldHigh.Before(high) {
			high = oldHigh
		}
	}
	c.sampled, c.low, c.high = now, low, high
	return nil
}

// Refresh implements Clock.
func (c *ServerClock) Refresh(ctx context.Context) error {
	c.mu.Lock()
	age := longestSince(c.sampled, time.Now())
	c.mu.Unlock()
	if age < maxSampleAge {
		return nil
	}
	return c.Sync(ctx)
}

// Now implements Clock.
func (c *ServerClock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	low, _ := c.bracket(time.Now())
	return low.Truncate(time.Millisecond)
}

// Latest implements Clock.
func (c *ServerClock) Latest() time.Time {
	c.explainJump()
	c.mu.Lock()
	defer c.mu.Unlock()
	_, high := c.bracket(time.Now())
	return high.Truncate(time.Millisecond).Add(time.Millisecond)
}

// explainJump asks the server at once if the wall clock has run ahead of the monotonic one. That is
// a suspend or a step, and only the server can tell which. Taking a step for a suspend is safe, but
// every lease, sleep and retry that is stored meanwhile would be too long by the step.
func (c *ServerClock) explainJump() {
	const jump, patience, askEvery = time.Second, time.Second, 5 * time.Second
	c.jumpMu.Lock()
	defer c.jumpMu.Unlock()
	c.mu.Lock()
	now := time.Now()
	ahead := longestSince(c.sampled, now) - now.Sub(c.sampled)
	c.mu.Unlock()
	if ahead < jump || now.Sub(c.jumpAsked) < askEvery {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if c.Sync(ctx) != nil {
		c.jumpAsked = time.Now()
	}
}

func (c *ServerClock) bracket(now time.Time) (low, high time.Time) {
	least, most := now.Sub(c.sampled), longestSince(c.sampled, now)
	return c.low.Add(least - least/maxDrift), c.high.Add(most + most/maxDrift)
}

// longestSince reads both clocks, because the monotonic one stops while the machine is suspended.
func longestSince(then, now time.Time) time.Duration {
	return max(now.Sub(then), now.Round(0).Sub(then.Round(0)))
}
