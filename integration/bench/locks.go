package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/mongolock"
)

// A mutex is one caller's hold on one name.
type mutex struct{ lock, unlock func(context.Context) error }

// A locker is one client of a lock service.
type locker func(name string) (mutex, error)

// An opener connects a locker. If count is set, one on MongoDB counts its commands.
type opener func(ctx context.Context, t *trial, count bool) (locker, error)

func (t *trial) locks(ctx context.Context, count bool, opts ...mongolock.ClientOption) (*mongolock.Client, error) {
	db, err := t.mongo(count)
	if err != nil {
		return nil, err
	}
	locks, err := mongolock.New(ctx, db.Collection("locks"), opts...)
	if err != nil {
		return nil, err
	}
	t.onClose(func() { _ = locks.Close(ctx) })
	return locks, nil
}

func openOurs(ctx context.Context, t *trial, count bool) (locker, error) {
	locks, err := t.locks(ctx, count)
	return lockerOf(locks), err
}

func lockerOf(locks *mongolock.Client) locker {
	return func(name string) (mutex, error) {
		var lease *mongolock.Lease
		return mutex{
			lock:   func(ctx context.Context) (err error) { lease, err = locks.Acquire(ctx, name); return err },
			unlock: func(ctx context.Context) error { return lease.Release(ctx) },
		}, nil
	}
}

// A section notices two holders at once.
type section struct{ occupied atomic.Bool }

func (s *section) pass(hold time.Duration) error {
	if s.occupied.Swap(true) {
		return errors.New("two callers held one name at once")
	}
	time.Sleep(hold)
	s.occupied.Store(false)
	return nil
}

// cycles is callers that acquire and release as fast as they can. The latency is that of acquiring.
type cycles struct {
	Clients, Callers int
	OneName          bool
	Hold, Window     time.Duration
}

func (c cycles) of(open opener) workload {
	return func(ctx context.Context, t *trial) (_ figures, err error) {
		lockers := make([]locker, c.Clients)
		for i := range lockers {
			if lockers[i], err = open(ctx, t, c.OneName); err != nil {
				return nil, err
			}
		}
		prefix, names := rand.Text(), c.Callers
		if c.OneName {
			names = 1
		}
		mutexes, sections := make([]mutex, c.Callers), make([]section, names)
		for i := range mutexes {
			if mutexes[i], err = lockers[i%c.Clients](fmt.Sprint(prefix, i%names)); err != nil {
				return nil, err
			}
		}

		t.commands.Store(0)
		var grants atomic.Int64
		f, err := loop(ctx, c.Callers, c.Window, func(ctx context.Context, i int) (time.Duration, error) {
			began := time.Now()
			if err := mutexes[i].lock(ctx); err != nil {
				return 0, err
			}
			waited := time.Since(began)
			grants.Add(1)
			return waited, errors.Join(sections[i%names].pass(c.Hold), mutexes[i].unlock(ctx))
		})
		if sent := t.commands.Load(); err == nil && sent > 0 {
			f[commands] = float64(sent) / float64(grants.Load())
		}
		return f, err
	}
}

// heldLeases takes n names in one client, holds them, and releases them. The time leaves out the hold.
func heldLeases(n int, hold time.Duration) workload {
	return func(ctx context.Context, t *trial) (figures, error) {
		locks, err := t.locks(ctx, false)
		if err != nil {
			return nil, err
		}
		leases := make([]*mongolock.Lease, n)
		heapBefore, goroutinesBefore, began := liveHeap(), runtime.NumGoroutine(), time.Now()
		if err := each(ctx, n, 64, func(ctx context.Context, i int) (err error) {
			leases[i], err = locks.Acquire(ctx, fmt.Sprint("name-", i))
			return err
		}); err != nil {
			return nil, err
		}
		took := time.Since(began)
		if err := sleep(ctx, hold); err != nil {
			return nil, err
		}
		grown, goroutines := liveHeap()-heapBefore, runtime.NumGoroutine()-goroutinesBefore

		var gone atomic.Int64
		began = time.Now()
		err = each(ctx, n, 64, func(ctx context.Context, i int) error {
			err := leases[i].Release(ctx)
			if errors.Is(err, mongolock.ErrLeaseLost) {
				gone.Add(1)
				return nil
			}
			return err
		})
		return figures{
			elapsed: (took + time.Since(began)).Seconds(), lost: float64(gone.Load()),
			heap: grown / 1024, heapEach: grown / float64(n), goroutinesEach: float64(goroutines) / float64(n),
		}, err
	}
}

// storedWaiters is how many of a client's waiters Inspect shows.
const storedWaiters = 64

// queuedWaiters lines up n waiters behind a holder, and lets them all through.
func queuedWaiters(n int) workload {
	return func(ctx context.Context, t *trial) (figures, error) {
		locks, err := t.locks(ctx, false)
		if err != nil {
			return nil, err
		}
		first, err := locks.Acquire(ctx, "name")
		if err != nil {
			return nil, err
		}
		var s section
		heapBefore, began := liveHeap(), time.Now()
		g, ctx := errgroup.WithContext(ctx)
		var called atomic.Int64
		for range n {
			g.Go(func() error {
				called.Add(1)
				return locks.WithLock(ctx, "name", func(context.Context, *mongolock.Lease) error { return s.pass(time.Millisecond) })
			})
		}
		var grown float64
		g.Go(func() error {
			err := await(ctx, func() (bool, error) {
				state, err := locks.Inspect(ctx, "name")
				return called.Load() == int64(n) && len(state.Waiters) >= min(n, storedWaiters), err
			})
			grown = liveHeap() - heapBefore
			return errors.Join(err, first.Release(ctx))
		})
		err = g.Wait()
		return figures{elapsed: time.Since(began).Seconds(), heap: grown / 1024}, err
	}
}
