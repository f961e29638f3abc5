package semaphore_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/bubble"
	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/semaphore"
)

func TestMain(m *testing.M) { mongotest.Main(m) }

func expect(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

func pool(t *testing.T, locks *mongolock.Client, size int, opts ...semaphore.Option) *semaphore.Semaphore {
	t.Helper()
	s, err := semaphore.New(locks, "pool", size, opts...)
	expect(t, err, nil)
	return s
}

func TestConformanceFillsButNeverExceedsItsSize(t *testing.T) {
	t.Parallel()
	const size = 4
	uri := mongotest.URI(t)
	var used atomic.Int32
	var wg sync.WaitGroup
	var s *semaphore.Semaphore
	for range 3 {
		locks, err := mongolock.New(t.Context(), mongotest.Connect(t, uri).Collection("locks"))
		expect(t, err, nil)
		defer locks.Close(t.Context())
		own := pool(t, locks, size)
		s = own
		for i := range 8 {
			wg.Go(func() {
				n := i%size + 1
				err := own.Do(t.Context(), n, func(context.Context) error {
					if now := used.Add(int32(n)); now > size {
						t.Errorf("%d permits are in use", now)
					}
					time.Sleep(5 * time.Millisecond)
					used.Add(int32(-n))
					return nil
				})
				if err != nil {
					t.Error(err)
				}
			})
		}
	}
	wg.Wait()

	for range size {
		_, err := s.TryAcquire(t.Context(), 1)
		expect(t, err, nil)
	}
	_, err := s.TryAcquire(t.Context(), 1)
	expect(t, err, mongolock.ErrLocked)
}

func TestSmallRequestsDoNotStarveALargeOne(t *testing.T) {
	t.Parallel()
	bubble.Test(t, func(t *testing.T) {
		locks, _ := mongolock.NewInMemory()
		s := pool(t, locks, 3)
		first, err := s.Acquire(t.Context(), 1)
		expect(t, err, nil)
		served := make(chan int, 2)
		for _, n := range []int{3, 1} {
			go func() { _ = s.Do(t.Context(), n, func(context.Context) error { served <- n; return nil }) }()
			synctest.Wait()
		}
		_, err = s.TryAcquire(t.Context(), 1)
		expect(t, err, mongolock.ErrLocked)
		expect(t, first.Release(t.Context()), nil)
		if a, b := <-served, <-served; a != 3 || b != 1 {
			t.Fatalf("served %d and then %d permits", a, b)
		}
	})
}

func TestOptionsOfARequestOverrideThoseOfTheSemaphore(t *testing.T) {
	t.Parallel()
	bubble.Test(t, func(t *testing.T) {
		locks, _ := mongolock.NewInMemory()
		s := pool(t, locks, 2, semaphore.WithOwner("default"), semaphore.WithValue("v"), semaphore.WithTTL(time.Minute))
		began := time.Now()
		_, err := s.Acquire(t.Context(), 2, semaphore.WithOwner("dying"), semaphore.WithoutRenewal())
		expect(t, err, nil)
		if state, _ := locks.Inspect(t.Context(), "pool"); state.Holders[0].Owner != "dying" || state.Holders[0].Value != "v" {
			t.Fatalf("the state is %+v", state)
		}
		_, err = s.Acquire(t.Context(), 1, semaphore.WithMaxWait(time.Second))
		expect(t, err, mongolock.ErrLocked)

		err = s.Do(t.Context(), 1, func(ctx context.Context) error {
			if waited := time.Since(began).Round(time.Second); waited != time.Minute {
				t.Errorf("a dead holder's permits came free after %v", waited)
			}
			<-ctx.Done()
			return nil
		}, semaphore.WithMaxHold(time.Hour))
		expect(t, err, mongolock.ErrLeaseLost)
	})
}

func TestBadInputIsRefusedAtOnce(t *testing.T) {
	t.Parallel()
	locks, _ := mongolock.NewInMemory()
	refused := func(_ *semaphore.Semaphore, err error) {
		t.Helper()
		expect(t, err, mongolock.ErrInvalid)
	}
	refused(semaphore.New(nil, "pool", 1))
	refused(semaphore.New(locks, "", 1))
	refused(semaphore.New(locks, "pool", 0))
	refused(semaphore.New(locks, "pool", -1))
	refused(semaphore.New(locks, "pool", 1, semaphore.WithTTL(0)))
	s := pool(t, locks, 3)
	for _, n := range []int{-1, 0, 4} {
		_, err := s.Acquire(t.Context(), n)
		expect(t, err, mongolock.ErrInvalid)
	}
	expect(t, s.Do(t.Context(), 1, nil), mongolock.ErrInvalid)
}
