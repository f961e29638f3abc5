package lease

import (
	"context"
	"time"

	"github.com/tenure/tenure/internal/driver"
)

// A TTL is the length of a node's leases. Its other times follow from it.
type TTL time.Duration

// Duration returns the TTL itself.
func (t TTL) Duration() time.Duration { return time.Duration(t) }

// Poll is how often a node renews its notice, and looks for work that no event told it of.
func (t TTL) Poll() time.Duration { return t.Duration() / 3 }

// Timeout bounds one try of a command. A frozen primary holds a call for a minute, while a new call
// finds its successor.
func (t TTL) Timeout() time.Duration { return min(max(t.Poll(), 5*time.Second), 10*time.Second) }

// Persist repeats a command that is safe to repeat until it gets an answer, for up to ten TTLs.
func (t TTL) Persist(ctx context.Context, command func(context.Context) error) error {
	deadline := time.Now().Add(10 * t.Duration())
	for pauses := 1; ; pauses++ {
		try, cancel := context.WithTimeout(ctx, t.Timeout())
		err := command(try)
		cancel()
		if !driver.Transient(err) || time.Now().After(deadline) || !driver.Sleep(ctx, driver.Backoff(pauses, t.Duration()/10)) {
			return err
		}
	}
}
