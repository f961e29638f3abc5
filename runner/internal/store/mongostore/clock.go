package mongostore

import (
	"context"
	"fmt"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/internal/times"
)

const (
	// maxDrift is the reciprocal of the rate at which two clocks may part: 200 parts in a million.
	maxDrift = 5000
	// maxSampleAge bounds what drift, or a step of the server's clock, can do to a program that
	// only starts and queries runs.
	maxSampleAge = time.Minute
	// minJump is how far the wall clock may run ahead of the monotonic one before the server is asked.
	minJump = time.Second
)

// A reading is of both local clocks, because the monotonic one stops while the machine is suspended.
type reading struct{ monotonic, wall time.Time }

func readClocks() reading {
	now := time.Now()
	return reading{now, now.Round(0)}
}

// since brackets the time that has passed.
func (r reading) since(then reading) (least, most time.Duration) {
	least = r.monotonic.Sub(then.monotonic)
	return least, max(least, r.wall.Sub(then.wall))
}

// jumpedSince reports a suspend or a step of the wall clock. Only the server can tell which it was.
func (r reading) jumpedSince(then reading) bool {
	least, most := r.since(then)
	return most-least >= minJump
}

// ServerClock follows the primary's clock, whatever this machine's wall clock says.
type ServerClock struct {
	db   *mongo.Database
	read func() reading

	mu sync.Mutex
	// At the local instant sampled, the server's time was between low and high.
	sampled   reading
	low, high time.Time
}

// Sync asks the server for its time.
func (c *ServerClock) Sync(ctx context.Context) error {
	for {
		var hello struct {
			LocalTime time.Time `bson:"localTime"`
		}
		sent := c.read()
		if err := c.db.RunCommand(driver.WithoutSession(ctx), bson.D{{Key: "hello", Value: 1}}).Decode(&hello); err != nil {
			return fmt.Errorf("reach MongoDB: %w", err)
		}
		if c.learn(hello.LocalTime, sent) {
			return nil
		}
	}
}

// learn takes an answer, unless a jump has left its age unknown.
func (c *ServerClock) learn(serverTime time.Time, sent reading) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.read()
	if now.jumpedSince(sent) {
		return false
	}
	_, took := now.since(sent)
	low, high := serverTime, serverTime.Add(took+time.Millisecond)
	// A slow reply gives a wide bracket. Keep what is known already, unless the two disagree.
	if oldLow, oldHigh := c.bracket(now); !c.low.IsZero() && oldLow.Before(high) && low.Before(oldHigh) {
		low, high = times.Latest(low, oldLow), times.Earliest(high, oldHigh)
	}
	c.sampled, c.low, c.high = now, low, high
	return true
}

// Refresh implements Clock.
func (c *ServerClock) Refresh(ctx context.Context) error {
	c.mu.Lock()
	_, age := c.read().since(c.sampled)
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
	low, _ := c.bracket(c.read())
	return low.Truncate(time.Millisecond)
}

// Latest implements Clock. It does not guess at a jump: taken for a suspend, a step would be added
// to every lease, sleep and retry that is stored meanwhile.
func (c *ServerClock) Latest(ctx context.Context) (time.Time, error) {
	for {
		c.mu.Lock()
		now := c.read()
		_, high := c.bracket(now)
		jumped := now.jumpedSince(c.sampled)
		c.mu.Unlock()
		if !jumped {
			return high.Truncate(time.Millisecond).Add(time.Millisecond), nil
		}
		if err := c.Sync(ctx); err != nil {
			return time.Time{}, err
		}
	}
}

func (c *ServerClock) bracket(now reading) (low, high time.Time) {
	least, most := now.since(c.sampled)
	return c.low.Add(least - least/maxDrift), c.high.Add(most + most/maxDrift)
}
