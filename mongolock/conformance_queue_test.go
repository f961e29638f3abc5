package mongolock_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tenure/tenure/mongolock"
)

func waitersAreServedInOrder(t *testing.T, a, b *mongolock.Client) {
	holder := acquire(t, a, "x")
	var waiters []*pending
	for i := range 6 {
		waiters = append(waiters, enqueue(t.Context(), t, []*mongolock.Client{b, a, a}[i%3], "x"))
	}
	for _, p := range waiters {
		ok(t, holder.Release(t.Context()))
		next := p.granted(t)
		wantHolder(t, b, next)
		holder = next
	}
}

func manyWaitersInEachClientTakeTurns(t *testing.T, a, b *mongolock.Client) {
	var inside atomic.Int32
	var last atomic.Int64
	together(300, func(i int) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		if i%7 == 0 {
			time.AfterFunc(time.Duration(i)*time.Millisecond, cancel)
		}
		err := []*mongolock.Client{a, b}[i%2].WithLock(ctx, "x", func(_ context.Context, l *mongolock.Lease) error {
			defer inside.Add(-1)
			if inside.Add(1) > 1 || last.Swap(l.Token()) >= l.Token() {
				return errors.New("two holders, or a token that did not rise")
			}
			time.Sleep(100 * time.Microsecond)
			return nil
		})
		if err != nil && (i%7 != 0 || !errors.Is(err, context.Canceled)) {
			t.Error(err)
		}
	})
	wantFree(t, a, "x")
}

func tryDoesNotPassWaiters(t *testing.T, a, b *mongolock.Client) {
	acquire(t, a, "x", mongolock.WithPermits(2, 3), mongolock.WithOwner("api-7"))
	enqueue(t.Context(), t, a, "x", mongolock.WithPermits(2, 3))
	_, err := b.TryAcquire(t.Context(), "x", mongolock.WithPermits(1, 3))
	wantErr(t, err, mongolock.ErrLocked, `acquire "x"`, `held by "api-7"`, "expires in", "1 waiting")
}

func givingUpLeavesNoClaim(t *testing.T, a, b *mongolock.Client) {
	acquire(t, a, "x", mongolock.Shared())
	began := time.Now()
	_, err := b.Acquire(t.Context(), "x", mongolock.WithMaxWait(100*time.Millisecond))
	wantErr(t, err, mongolock.ErrLocked)
	if waited := time.Since(began); waited < 100*time.Millisecond {
		t.Fatalf("gave up after %v", waited)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err = b.Acquire(ctx, "x")
	wantErr(t, err, context.DeadlineExceeded)

	ctx, cancel = context.WithCancel(t.Context())
	writer := enqueue(ctx, t, b, "x")
	reader := enqueue(t.Context(), t, a, "x", mongolock.Shared())
	cancel()
	_, err = writer.result(t)
	wantErr(t, err, context.Canceled)
	reader.granted(t)
	if n := claims(t, a, "x"); n != 2 {
		t.Fatalf("%d claims, want the two readers'", n)
	}
}

func cancellationAtGrantIsAllOrNothing(t *testing.T, a, b *mongolock.Client) {
	for round := range 20 {
		ctx, cancel := context.WithCancel(t.Context())
		var p *pending
		var holder *mongolock.Lease
		if round%2 == 0 {
			holder = acquire(t, a, "x")
			p = enqueue(ctx, t, b, "x", lasting)
		} else {
			p = start(ctx, b, "x", lasting)
		}
		time.AfterFunc(time.Duration(round)*150*time.Microsecond, cancel)
		if holder != nil {
			ok(t, holder.Release(t.Context()))
		}
		if lease, err := p.result(t); err == nil {
			<-ctx.Done()
			wantHolder(t, a, lease)
			ok(t, lease.Release(ctx))
		} else {
			wantErr(t, err, context.Canceled)
		}
		wantFree(t, a, "x")
	}
}

func grantHasWholeTTL(t *testing.T, a, b *mongolock.Client) {
	for _, ttl := range []time.Duration{20 * time.Second, time.Hour} {
		holder := acquire(t, a, "x")
		p := enqueue(t.Context(), t, b, "x", mongolock.WithTTL(ttl), mongolock.WithoutRenewal())
		p.stillWaits(t)
		queued, released := inspect(t, a, "x").Waiters[0], time.Now()
		ok(t, holder.Release(t.Context()))
		lease := p.granted(t)
		got := wantHolder(t, a, lease)
		if lease.ValidUntil().Before(released.Add(ttl-mongolock.Margin(ttl))) || got.ExpiresAt.Sub(got.Since) < ttl || !got.Since.After(queued.Since) {
			t.Fatalf("with a TTL of %v, a grant after %v lasts until %v here, and is %+v", ttl, released, lease.ValidUntil(), got)
		}
		ok(t, lease.Release(t.Context()))
	}
}

func readersShareAndWritersDoNotStarve(t *testing.T, a, b *mongolock.Client) {
	first, second := acquire(t, a, "x", mongolock.Shared()), acquire(t, b, "x", mongolock.Shared())
	writer := enqueue(t.Context(), t, a, "x")
	_, err := b.TryAcquire(t.Context(), "x", mongolock.Shared())
	wantErr(t, err, mongolock.ErrLocked)
	late := []*pending{enqueue(t.Context(), t, b, "x", mongolock.Shared()), enqueue(t.Context(), t, a, "x", mongolock.Shared())}

	ok(t, first.Release(t.Context()))
	writer.stillWaits(t)
	ok(t, second.Release(t.Context()))
	lease := writer.granted(t)
	late[0].stillWaits(t)
	ok(t, lease.Release(t.Context()))
	late[0].granted(t)
	late[1].granted(t)
}

func permitsStayWithinSize(t *testing.T, a, b *mongolock.Client) {
	const size = 5
	var used atomic.Int32
	together(16, func(i int) {
		n := i%size + 1
		err := []*mongolock.Client{a, b}[i%2].WithLock(t.Context(), "x", func(context.Context, *mongolock.Lease) error {
			if now := used.Add(int32(n)); now > size {
				t.Errorf("%d permits are in use", now)
			}
			time.Sleep(5 * time.Millisecond)
			used.Add(int32(-n))
			return nil
		}, mongolock.WithPermits(n, size))
		if err != nil {
			t.Error(err)
		}
	})
}

func smallerSizeGoverns(t *testing.T, a, b *mongolock.Client) {
	old := acquire(t, a, "x", mongolock.WithPermits(1, 2))
	acquire(t, b, "x", mongolock.WithPermits(1, 4))
	_, err := b.TryAcquire(t.Context(), "x", mongolock.WithPermits(1, 4))
	wantErr(t, err, mongolock.ErrLocked)
	p := enqueue(t.Context(), t, b, "x", mongolock.WithPermits(3, 4))
	ok(t, old.Release(t.Context()))
	p.granted(t)
}

func acquireAllIsAllOrNothing(t *testing.T, a, b *mongolock.Client) {
	acquire(t, b, "b")
	_, err := a.AcquireAll(t.Context(), []string{"c", "b", "a"}, mongolock.WithMaxWait(50*time.Millisecond))
	wantErr(t, err, mongolock.ErrLocked, `"b"`)
	_, err = a.AcquireAll(t.Context(), []string{"c", "a", "c"})
	wantErr(t, err, mongolock.ErrInvalid, `"c"`, "twice")
	_, err = a.AcquireAll(t.Context(), []string{"a", "c\x00"})
	wantErr(t, err, mongolock.ErrInvalid)
	_, err = a.AcquireAll(t.Context(), nil)
	wantErr(t, err, mongolock.ErrInvalid)

	// The first name is lost during the wait for the second.
	_, err = a.AcquireAll(t.Context(), []string{"a", "b"}, lapsing...)
	wantErr(t, err, mongolock.ErrLeaseLost)
	wantFree(t, b, "a")
	wantFree(t, b, "c")
}

func acquireAllInAnyOrder(t *testing.T, a, b *mongolock.Client) {
	var inside atomic.Int32
	together(6, func(i int) {
		names := [][]string{{"p", "q", "r"}, {"r", "q", "p"}, {"q", "p"}}[i%3]
		group, err := []*mongolock.Client{a, b}[i%2].AcquireAll(t.Context(), names)
		if err != nil {
			t.Error(err)
			return
		}
		if inside.Add(1) > 1 {
			t.Error("two groups hold the same names")
		}
		time.Sleep(2 * time.Millisecond)
		inside.Add(-1)
		if err := group.Release(t.Context()); err != nil {
			t.Error(err)
		}
	})
}

func groupEndsWithAnyLease(t *testing.T, a, b *mongolock.Client) {
	ctx, cancel := context.WithCancel(t.Context())
	group, err := a.AcquireAll(ctx, []string{"q", "p", "r"})
	ok(t, err)
	cancel()
	ok(t, errors.Join(group.Err(), group.Context().Err()))
	if group.Lease("other") != nil {
		t.Fatal("the group has a lease that nobody asked for")
	}
	q := group.Lease("q")
	ok(t, b.Revoke(t.Context(), "q", q.Token()))
	wantErr(t, q.Extend(t.Context(), time.Minute), mongolock.ErrRevoked)
	wantErr(t, context.Cause(group.Context()), mongolock.ErrLeaseLost, `"q"`)
	wantHolder(t, b, group.Lease("r"))
	wantErr(t, group.Release(t.Context()), mongolock.ErrLeaseLost)
	wantFree(t, b, "p")
	wantFree(t, b, "r")
}

func reentryIsCounted(t *testing.T, a, b *mongolock.Client) {
	outer := acquire(t, a, "x")
	inner, err := a.TryAcquire(outer.Context(), "x", mongolock.Reentrant())
	ok(t, err)
	ok(t, a.WithLock(inner.Context(), "x", func(_ context.Context, l *mongolock.Lease) error {
		wantHolder(t, b, l)
		return nil
	}, mongolock.Reentrant(), mongolock.Shared()))
	_, err = outer.HandOver(t.Context())
	wantMention(t, err, "re-entered")

	ok(t, outer.Release(t.Context()))
	ok(t, outer.Release(t.Context())) // It does not count twice.
	wantHolder(t, b, inner)
	ok(t, inner.Context().Err())
	ok(t, inner.Release(t.Context()))
	wantFree(t, b, "x")
}

func reentryNeedsOptionAndContext(t *testing.T, a, b *mongolock.Client) {
	lease := acquire(t, a, "x")
	_, err := a.TryAcquire(lease.Context(), "x")
	wantErr(t, err, mongolock.ErrLocked)
	_, err = a.TryAcquire(t.Context(), "x", mongolock.Reentrant())
	wantErr(t, err, mongolock.ErrLocked)
	_, err = b.TryAcquire(lease.Context(), "x", mongolock.Reentrant())
	wantErr(t, err, mongolock.ErrLocked)

	reader := acquire(t, a, "read", mongolock.Shared())
	_, err = a.Acquire(reader.Context(), "read", mongolock.Reentrant())
	wantErr(t, err, mongolock.ErrUpgrade)
	some := acquire(t, a, "permits", mongolock.WithPermits(1, 3))
	_, err = a.Acquire(some.Context(), "permits", mongolock.Reentrant(), mongolock.WithPermits(2, 3))
	wantErr(t, err, mongolock.ErrUpgrade)

	// Code that believes it is inside a lock is told that it no longer is.
	gone := acquire(t, a, "gone", lapsing...)
	wantLost(t, gone)
	_, err = a.Acquire(context.WithoutCancel(gone.Context()), "gone", mongolock.Reentrant())
	wantErr(t, err, mongolock.ErrLeaseLost)
}
