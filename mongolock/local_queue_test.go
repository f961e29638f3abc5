package mongolock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/bubble"
	"github.com/tenure/tenure/internal/driver"
)

// A slowStore takes delay over each write, and has so many connections. Writes
// sent during its outage wait for the end of it, as the driver does in an
// election, or else are lost.
type slowStore struct {
	store
	delay       time.Duration
	connections chan struct{}
	down, back  time.Time
	loses       bool

	mu       sync.Mutex
	writes   int
	inFlight map[string]bool
	overlaps int // of two writes to one name
}

// slowClient returns a client whose writes go through s. It is closed with the test.
func slowClient(t *testing.T, s *slowStore) (*Client, *Memory) {
	c, m := NewInMemory()
	s.store, s.inFlight, c.store = c.store, map[string]bool{}, s
	if s.connections == nil {
		s.connections = make(chan struct{}, 100)
	}
	t.Cleanup(func() { _ = c.Close(context.Background()) })
	return c, m
}

func (s *slowStore) write(ctx context.Context, b batch, seq *sequence) (result, error) {
	s.mu.Lock()
	if s.writes++; s.inFlight[b.name] {
		s.overlaps++
	}
	s.inFlight[b.name] = true
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.inFlight, b.name)
	}()
	select {
	case s.connections <- struct{}{}:
		defer func() { <-s.connections }()
	case <-ctx.Done():
	}
	if now := time.Now(); !now.Before(s.down) && now.Before(s.back) {
		if s.loses {
			<-ctx.Done()
		}
		driver.Sleep(ctx, s.back.Sub(now))
	}
	driver.Sleep(ctx, s.delay)
	return s.store.write(ctx, b, seq)
}

func mustAcquire(t *testing.T, c *Client, name string, opts ...Option) *Lease {
	t.Helper()
	lease, err := c.Acquire(t.Context(), name, opts...)
	if err != nil {
		t.Fatal(err)
	}
	return lease
}

// queueUp starts n waiters for name, one after the other, which hold it for a
// millisecond. Its result waits for them, and returns their tokens.
func queueUp(t *testing.T, c *Client, name string, n int, opts ...Option) (tokens func() []int64) {
	t.Helper()
	got := make([]int64, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			err := c.WithLock(t.Context(), name, func(_ context.Context, l *Lease) error {
				got[i] = l.Token()
				time.Sleep(time.Millisecond)
				return nil
			}, opts...)
			if err != nil {
				t.Error(err)
			}
		})
		synctest.Wait()
	}
	return func() []int64 {
		wg.Wait()
		return got
	}
}

// holdFor takes name in another client, and releases it after d.
func holdFor(t *testing.T, m *Memory, name string, d time.Duration) {
	t.Helper()
	c := m.NewClient()
	mustAcquire(t, c, name, WithTTL(time.Hour))
	time.AfterFunc(d, func() { _ = c.Close(t.Context()) })
}

func TestTenThousandWaitersAreServedInOrderWithFewWrites(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		const n = 10_000
		s := &slowStore{delay: 10 * time.Millisecond}
		c, m := slowClient(t, s)
		holdFor(t, m, "x", time.Minute)
		tokens := queueUp(t, c, "x", n)
		time.Sleep(time.Second)
		if state, err := c.Inspect(t.Context(), "x"); err != nil || len(state.Waiters) != maxStoredWaiters {
			t.Errorf("%d waiters are stored: %v", len(state.Waiters), err)
		}
		// Another client's waiter goes behind those that are stored, and before the rest.
		outsider := queueUp(t, m.NewClient(), "x", 1)
		got := tokens()
		if !slices.IsSorted(got) || got[n-1] != n+2 || outsider()[0] != maxStoredWaiters+2 {
			t.Errorf("in order: %v; the last token is %d, and the outsider's %d", slices.IsSorted(got), got[n-1], outsider())
		}
		if s.writes > n/5 || s.overlaps > 0 {
			t.Errorf("%d writes, of which %d beside another", s.writes, s.overlaps)
		}
	})
}

func TestMoreCallersThanADocumentHoldsShareALargeSemaphore(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		c, _ := slowClient(t, &slowStore{delay: 20 * time.Millisecond})
		var holding, most atomic.Int64
		var wg sync.WaitGroup
		for range 3 * maxClaims {
			wg.Go(func() {
				err := c.WithLock(t.Context(), "x", func(context.Context, *Lease) error {
					if n := holding.Add(1); n >= maxClaims {
						most.Store(n)
					}
					defer holding.Add(-1)
					time.Sleep(4 * time.Second)
					return nil
				}, WithPermits(1, 5000), WithTTL(3*time.Second))
				if err != nil {
					t.Error(err)
				}
			})
		}
		time.Sleep(2 * time.Second)
		if _, err := c.TryAcquire(t.Context(), "x", WithPermits(1, 5000)); !errors.Is(err, ErrQueueFull) {
			t.Errorf("a try on the full document gave %v", err)
		}
		if wg.Wait(); most.Load() != maxClaims {
			t.Errorf("%d held at once", most.Load())
		}
	})
}

func TestWaitingInTheClientKeepsToTheCallersLimits(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		c, m := slowClient(t, &slowStore{})
		holdFor(t, m, "busy", time.Hour)
		tokens := queueUp(t, c, "busy", 2*maxStoredWaiters)
		expect := func(ctx context.Context, name string, want error, after time.Duration, opts ...Option) {
			t.Helper()
			began := time.Now()
			err := c.WithLock(ctx, name, func(context.Context, *Lease) error { return nil }, opts...)
			if took := time.Since(began); !errors.Is(err, want) || took != after {
				t.Errorf("got %v after %v, want %v after %v", err, took, want, after)
			}
		}
		expect(t.Context(), "other", nil, 0)
		expect(t.Context(), "busy", ErrLocked, 0, WithMaxWait(0))
		expect(t.Context(), "busy", ErrLocked, time.Minute, WithMaxWait(time.Minute))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		expect(ctx, "busy", context.DeadlineExceeded, time.Second)
		if got := slices.Max(tokens()); got != 2*maxStoredWaiters+1 {
			t.Errorf("the last token is %d, so some queued again", got)
		}
	})
}

func TestReleaseHandsOverBeforeItsWriteOnlyWhereThatIsSafe(t *testing.T) {
	const delay = 100 * time.Millisecond
	for name, test := range map[string]struct {
		prepare func(*testing.T, *Lease)
		between bool // another client's waiter
		next    []Option
		want    time.Duration
	}{
		"to the next in line":   {want: 0},
		"past another client":   {between: true, want: delay + time.Millisecond},
		"with a TTL to confirm": {next: []Option{WithTTL(time.Hour)}, want: delay},
		"after a loss": {want: delay, prepare: func(_ *testing.T, l *Lease) {
			defer l.hold.lock()()
			l.hold.lose(errExpired)
		}},
		"in a transaction": {want: delay, prepare: func(t *testing.T, l *Lease) {
			go func() {
				_ = l.Transaction(t.Context(), func(context.Context) error { time.Sleep(time.Second); return nil })
			}()
			synctest.Wait()
		}},
	} {
		bubble.Test(t, func(t *testing.T) {
			c, m := slowClient(t, &slowStore{delay: delay})
			holder := mustAcquire(t, c, "x")
			if test.between {
				defer queueUp(t, m.NewClient(), "x", 1)()
			}
			granted := make(chan time.Time, 1)
			go func() {
				lease, err := c.Acquire(t.Context(), "x", test.next...)
				granted <- time.Now()
				if state, _ := c.Inspect(t.Context(), "x"); err != nil || state.Holders[0].Token != lease.Token() {
					t.Errorf("%s: the successor got %v, and sees %+v", name, err, state)
				}
			}()
			time.Sleep(time.Second)
			if test.prepare != nil {
				test.prepare(t, holder)
			}
			began := time.Now()
			_ = holder.Release(t.Context())
			if released, took := time.Since(began), (<-granted).Sub(began); took != test.want || released != delay {
				t.Errorf("%s: granted after %v, want %v; Release returned after %v", name, took, test.want, released)
			}
			time.Sleep(time.Second)
		})
	}
}

func TestABurstCostsNoLease(t *testing.T) {
	for kind, test := range map[string]struct {
		tries int
		name  func(int) string
		ttl   time.Duration
		rate  int // the server's writes a second
	}{
		"on the names that are held":    {5000, func(i int) string { return fmt.Sprint("held", i%20) }, 3 * time.Second, 500},
		"of more than it can renew":     {2000, func(i int) string { return fmt.Sprint(i) }, 3 * time.Second, 500},
		"on a server that is very slow": {500, func(i int) string { return fmt.Sprint(i) }, time.Hour, 50},
	} {
		bubble.Test(t, func(t *testing.T) {
			c, _ := slowClient(t, &slowStore{delay: time.Second / time.Duration(test.rate), connections: make(chan struct{}, 1)})
			var leases []*Lease
			for i := range 20 {
				leases = append(leases, mustAcquire(t, c, fmt.Sprint("held", i), WithTTL(3*time.Second)))
			}
			var wg sync.WaitGroup
			for i := range test.tries {
				wg.Go(func() {
					lease, err := c.TryAcquire(t.Context(), test.name(i), WithTTL(test.ttl))
					if err == nil {
						time.Sleep(3 * time.Second)
						err = lease.Release(t.Context())
					}
					if err != nil && !errors.Is(err, ErrLocked) && !errors.Is(err, errUnconfirmed) {
						t.Errorf("a burst %s: %v", kind, err)
					}
				})
			}
			wg.Wait()
			if lost := slices.DeleteFunc(leases, func(l *Lease) bool { return l.Err() == nil }); len(lost) > 0 {
				t.Errorf("a burst %s cost %d leases", kind, len(lost))
			}
		})
	}
}

func TestARenewalDoesNotWaitLongForAWriteThatHangs(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		down := time.Now().Add(900 * time.Millisecond)
		c, _ := slowClient(t, &slowStore{down: down, back: down.Add(time.Millisecond), loses: true})
		lease := mustAcquire(t, c, "x", Shared(), WithTTL(3*time.Second))
		time.Sleep(time.Until(down))
		mustAcquire(t, c, "x", Shared())
		if time.Sleep(time.Minute); lease.Err() != nil {
			t.Error(lease.Err())
		}
	})
}

func TestWaitersKeepTheirPlacesThroughRenewalsThatHang(t *testing.T) {
	for _, ttl := range []time.Duration{time.Second, 3 * time.Second, 5 * time.Second, 30 * time.Second} {
		bubble.Test(t, func(t *testing.T) {
			down := time.Now().Add(ttl / 3)
			c, m := slowClient(t, &slowStore{down: down, back: down.Add(ttl / 5), loses: true})
			holdFor(t, m, "busy", 2*ttl)
			if token := slices.Max(queueUp(t, c, "busy", 20, WithTTL(ttl))()); token != 21 {
				t.Errorf("with a TTL of %v, %d of 20 waiters queued again", ttl, token-21)
			}
		})
	}
}

func TestALongQueueLeavesTimeForAnElection(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		down := time.Now().Add(20 * time.Second)
		c, m := slowClient(t, &slowStore{delay: 200 * time.Millisecond, down: down, back: down.Add(12 * time.Second)})
		holdFor(t, m, "busy", 19*time.Second)
		if token := slices.Max(queueUp(t, c, "busy", 1000)()); token != 1001 {
			t.Errorf("the highest token is %d, want 1001", token)
		}
	})
}

func TestAllGiveUpInTimeInAnOutage(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		began := time.Now()
		c, _ := slowClient(t, &slowStore{down: began, back: began.Add(time.Hour)})
		var wg sync.WaitGroup
		for i := range 2000 {
			wg.Go(func() {
				if _, err := c.Acquire(t.Context(), fmt.Sprint(max(i, 200))); !errors.Is(err, errUnavailable) {
					t.Errorf("got %v, want %v", err, errUnavailable)
				}
			})
		}
		if wg.Wait(); time.Since(began) < retryTime || time.Since(began) > retryTime+7*time.Second {
			t.Errorf("all had failed after %v", time.Since(began))
		}
		if time.Sleep(time.Minute); c.Tracked() > 0 {
			t.Errorf("the client still tracks %d names", c.Tracked())
		}
	})
}

func TestTheStreamIsDelayedOnlyWhileEveryWaiterIsFarBack(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		other, m := NewInMemory()
		c := newClient(m.store, func(ctx context.Context, _ bool, sink *hub) { sink.opened(); <-ctx.Done() }, configureClient(nil))
		defer c.Close(t.Context())
		h := c.dispatcher.hub // The test plays the stream.
		wait := func(name string, ahead int) context.CancelFunc {
			for range ahead {
				_ = other.PlantWaiter(t.Context(), name)
			}
			ctx, cancel := context.WithCancel(t.Context())
			go func() { _, _ = c.Acquire(ctx, name) }()
			synctest.Wait()
			return cancel
		}
		leave := func(n int) {
			for range n {
				time.Sleep(2 * time.Millisecond)
				rec, _ := m.store.read(t.Context(), "busy")
				_, _ = m.store.write(t.Context(), batch{name: "busy", removals: []string{rec.claims[0].id}}, nil)
				h.publish("busy", change{removed: []string{rec.claims[0].id}})
			}
		}
		expect := func(when string, least, most time.Duration) {
			t.Helper()
			select {
			case <-h.hurry:
			default:
			}
			began := time.Now()
			if h.delay(t.Context()); time.Since(began) < least || time.Since(began) > most {
				t.Errorf("%s it rests for %v, want %v to %v", when, time.Since(began), least, most)
			}
		}
		defer wait("busy", 300)()
		expect("before the queue has moved", 0, 0)
		leave(100)
		expect("200 places back", maxStreamDelay, maxStreamDelay)
		leave(189)
		expect("11 places back", 10*time.Millisecond, 20*time.Millisecond)

		next := make(chan context.CancelFunc, 1)
		time.AfterFunc(time.Millisecond, func() { next <- wait("other", 1) })
		expect("when a waiter is next in line", time.Millisecond, time.Millisecond)
		defer (<-next)()
		expect("while it is", 0, 0)
	})
}
