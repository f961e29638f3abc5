package mongolock

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/driver"
)

// takeAllTurns plays commands for name that hang.
func takeAllTurns(t *testing.T, c *Client, name string) {
	t.Helper()
	s := c.hub.subscribe(name, false)
	t.Cleanup(s.close)
	for range maxTurns {
		t.Cleanup(s.turn(t.Context(), time.Now(), nil))
	}
}

func TestWaitingForATurnKeepsToTheCallersLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := NewInMemory()
		defer c.Close(t.Context())
		takeAllTurns(t, c, "busy")
		expect := func(ctx context.Context, name string, want error, after time.Duration, opts ...Option) {
			t.Helper()
			began := time.Now()
			err := c.WithLock(ctx, name, func(context.Context, *Lease) error { return nil }, opts...)
			if took := time.Since(began); !errors.Is(err, want) || took != after {
				t.Errorf("got %v after %v, want %v after %v", err, took, want, after)
			}
		}
		expect(t.Context(), "other", nil, 0)
		expect(t.Context(), "busy", nil, 0, WithMaxWait(0))
		expect(t.Context(), "busy", nil, time.Second, WithMaxWait(time.Second))
		expect(t.Context(), "busy", nil, retryTime)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		expect(ctx, "busy", context.DeadlineExceeded, time.Second)
	})
}

// queueUp starts n waiters for name, which pass on the lock at once. Its result
// waits for them, and returns the highest token that one of them got.
func queueUp(t *testing.T, c *Client, name string, n int, opts ...Option) (highest func() int64) {
	t.Helper()
	tokens := make([]int64, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			err := c.WithLock(t.Context(), name, func(_ context.Context, l *Lease) error {
				tokens[i] = l.Token()
				return nil
			}, opts...)
			if err != nil {
				t.Error(err)
			}
		})
	}
	synctest.Wait()
	return func() int64 {
		wg.Wait()
		return slices.Max(tokens)
	}
}

// holdFor takes name, and releases it after d.
func holdFor(t *testing.T, m *Memory, name string, d time.Duration) {
	t.Helper()
	c := m.NewClient()
	if _, err := c.Acquire(t.Context(), name, WithTTL(time.Hour)); err != nil {
		t.Fatal(err)
	}
	time.AfterFunc(d, func() { _ = c.Close(t.Context()) })
}

// A slowStore takes delay over each of a waiter's writes. Those sent during its outage
// wait for the end of it, as the driver does in an election, or else are lost.
type slowStore struct {
	store
	delay      time.Duration
	down, back time.Time
	loses      bool
}

func (s slowStore) carry(ctx context.Context) error {
	if now := time.Now(); !now.Before(s.down) && now.Before(s.back) {
		if s.loses {
			<-ctx.Done()
		}
		driver.Sleep(ctx, s.back.Sub(now))
	}
	driver.Sleep(ctx, s.delay)
	return ctx.Err()
}

func (s slowStore) enqueue(ctx context.Context, req request) (*record, error) {
	if err := s.carry(ctx); err != nil {
		return nil, err
	}
	return s.store.enqueue(ctx, req)
}

func (s slowStore) extend(ctx context.Context, ext extension) (*record, error) {
	if err := s.carry(ctx); err != nil {
		return nil, err
	}
	return s.store.extend(ctx, ext)
}

func TestAWaiterWithoutATurnKeepsItsPlaceAndTakesOverAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, m := NewInMemory()
		defer c.Close(t.Context())
		const held = 72 * time.Second // By then a renewal of the second waiter is due, and has had no turn.
		began := time.Now()
		holdFor(t, m, "busy", held)
		highest := queueUp(t, c, "busy", 2)
		takeAllTurns(t, c, "busy")
		if token := highest(); token != 3 || time.Since(began) != held {
			t.Errorf("the last got token %d after %v, want 3 after %v", token, time.Since(began), held)
		}
	})
}

func TestTheNextInLineNeedsNoTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := NewInMemory()
		defer c.Close(t.Context())
		began := time.Now()
		if err := c.PlantWaiter(t.Context(), "busy", WithTTL(2*time.Second)); err != nil {
			t.Fatal(err)
		}
		highest := queueUp(t, c, "busy", 1)
		takeAllTurns(t, c, "busy")
		if highest(); time.Since(began) > 2100*time.Millisecond {
			t.Errorf("it took over after %v from a holder that died with 2s left", time.Since(began))
		}
	})
}

func TestACrowdKeepsItsPlacesThroughRenewalsThatHang(t *testing.T) {
	for _, ttl := range []time.Duration{time.Second, 3 * time.Second, 5 * time.Second, 30 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			c, m := NewInMemory()
			defer c.Close(t.Context())
			down := time.Now().Add(ttl / 3)
			c.store = slowStore{store: c.store, down: down, back: down.Add(ttl / 5), loses: true}
			holdFor(t, m, "busy", 2*ttl)
			if token := queueUp(t, c, "busy", 20, WithTTL(ttl))(); token != 21 {
				t.Errorf("with a TTL of %v, %d of 20 waiters queued again", ttl, token-21)
			}
		})
	}
}

func TestWaitingForATurnLeavesTimeForAnElection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := NewInMemory()
		defer c.Close(t.Context())
		down := time.Now().Add(6 * time.Second)
		c.store = slowStore{store: c.store, delay: 200 * time.Millisecond, down: down, back: down.Add(12 * time.Second)}
		if token := queueUp(t, c, "busy", 300)(); token != 300 {
			t.Errorf("the highest token is %d, want 300", token)
		}
	})
}

func TestCommandsThatFailGiveTheirTurnsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := NewInMemory()
		defer c.Close(t.Context())
		s := c.hub.subscribe("busy", false)
		defer s.close()
		began := time.Now()
		c.store = slowStore{store: c.store, down: began, back: began.Add(time.Hour)}
		var wg sync.WaitGroup
		for range 3 * maxTurns {
			wg.Go(func() {
				if _, err := c.Acquire(t.Context(), "busy"); !errors.Is(err, errUnavailable) {
					t.Errorf("got %v, want %v", err, errUnavailable)
				}
			})
		}
		wg.Wait()
		if taken, took := len(s.crowd.turns), time.Since(began); taken > 0 || took > retryTime+7*time.Second {
			t.Errorf("all had failed after %v, and %d turns were still taken", took, taken)
		}
	})
}

func TestWaitersShareOnlyClaimsThatAreTheSame(t *testing.T) {
	t.Parallel()
	s := newHub(nil, nil).subscribe("x", false)
	read := func(tokens ...int64) (q queue) {
		for _, token := range tokens {
			q = append(q, &claim{token: token})
		}
		return q
	}
	first := s.intern(read(1, 2, 3, 4))
	if late := s.intern(read(1, 2)); !slices.Equal(late, first[:2]) {
		t.Error("a late reply has claims of its own")
	}
	next := read(2, 3, 4, 5)
	next[1].expiresAt = time.Now()
	if got, want := s.intern(next), (queue{first[1], next[1], first[3], next[3]}); !slices.Equal(got, want) {
		t.Errorf("after a release, a renewal and an arrival: got %v, want %v", got, want)
	}
}
