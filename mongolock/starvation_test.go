package mongolock

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/bubble"
	"github.com/tenure/tenure/internal/driver"
)

// keepBusy has ten goroutines take turns on each of so many names, until stop is called.
func keepBusy(t *testing.T, c *Client, names int) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	begin := make(chan struct{})
	for i := range 10 * names {
		wg.Go(func() {
			for ctx.Err() == nil {
				_ = c.WithLock(ctx, fmt.Sprint(i/10), func(context.Context, *Lease) error {
					<-begin
					time.Sleep(20 * time.Millisecond)
					return nil
				})
			}
		})
	}
	time.Sleep(time.Second)
	close(begin)
	time.Sleep(time.Second)
	return func() {
		cancel()
		wg.Wait()
	}
}

func TestBusyNamesDoNotStarveAFreeOne(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		c, _ := slowClient(t, &slowStore{delay: 50 * time.Millisecond})
		defer keepBusy(t, c, 2*maxCommands)()
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		start := time.Now()
		if _, err := c.TryAcquire(ctx, "free"); err != nil || time.Since(start) > time.Second {
			t.Errorf("after %v: %v", time.Since(start), err)
		}
	})
}

func TestBusyNamesDoNotStarveAReleaseWithGroupCommit(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		c, _ := slowClient(t, &slowStore{delay: 50 * time.Millisecond})
		lease := mustAcquire(t, c, "quiet")
		c.dispatcher.mu.Lock()
		c.dispatcher.group = &grouper{dispatcher: c.dispatcher, committer: &groupCommitter{}, least: 1 << 20} // Each goes alone.
		c.dispatcher.mu.Unlock()
		defer keepBusy(t, c, 2*maxCommands)()
		if err := lease.Release(t.Context()); err != nil {
			t.Error(err)
		}
	})
}

func TestOtherCallersDoNotCutARenewalShort(t *testing.T) {
	for _, tries := range []bool{false, true} {
		for _, tc := range []struct{ ttl, delay time.Duration }{{time.Minute, 3 * time.Second}, {5 * time.Minute, 6 * time.Second}} {
			bubble.Test(t, func(t *testing.T) {
				s := &slowStore{}
				c, _ := slowClient(t, s)
				lease := mustAcquire(t, c, "x", WithTTL(tc.ttl))
				s.delay = tc.delay
				start := time.Now()
				var wg sync.WaitGroup
				for i := range 4 {
					wg.Go(func() {
						for lease.Err() == nil && time.Since(start) < 20*time.Minute {
							time.Sleep(time.Duration(i+1) * 700 * time.Millisecond)
							if tries {
								_, _ = c.TryAcquire(t.Context(), "x")
							}
						}
					})
				}
				wg.Wait()
				if err := lease.Err(); err != nil {
					t.Errorf("tries %v, %+v: after %v: %v", tries, tc, time.Since(start), err)
				}
			})
		}
	}
}

func TestACommitOfUnknownOutcomeMayHaveBeenSent(t *testing.T) {
	if neverSent(fmt.Errorf("%w: %w", driver.ErrCommitUnknown, errors.New("server selection error: timeout"))) {
		t.Error("the failure of a repeat was taken for that of the first attempt")
	}
}
