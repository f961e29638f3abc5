package lease

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/bubble"
	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/store"
)

const ttl = 10 * time.Second

// withLease runs a test on a fake clock, with a lease that has just been claimed.
func withLease(t *testing.T, test func(*testing.T, *Lease)) {
	t.Parallel()
	bubble.Test(t, func(t *testing.T) {
		l := New(t.Context(), t.Context(), store.Hold{ID: "run", Claim: "mine", Claims: 2}, TTL(ttl), time.Now())
		defer l.Close()
		test(t, l)
	})
}

func TestALeaseEndsATenthEarlyCountedFromWhenItsRenewalWasSent(t *testing.T) {
	withLease(t, func(t *testing.T, l *Lease) {
		time.Sleep(3 * time.Second)
		sent := time.Now()
		time.Sleep(2 * time.Second)
		l.Confirm(sent)
		l.Confirm(sent.Add(-time.Second)) // The answer to an older one comes late.
		<-l.Context().Done()
		if after, cause := time.Since(sent), context.Cause(l.Context()); after != 9*time.Second || !errors.Is(cause, failure.ErrLost) {
			t.Errorf("it ended after %v, with %v", after, cause)
		}
		if l.Confirm(time.Now()); l.Left() > 0 || l.WantsRenewal() {
			t.Error("a renewal brought it back")
		}
	})
}

func TestAnOutlastingLeaseComesBackWithARenewal(t *testing.T) {
	withLease(t, func(t *testing.T, l *Lease) {
		l.Outlast()
		time.Sleep(2 * ttl)
		if l.Check(); l.Context().Err() != nil || l.Left() > 0 || !l.WantsRenewal() {
			t.Errorf("in the outage it has %v left, and the error %v", l.Left(), l.Context().Err())
		}
		if l.Confirm(time.Now()); l.Left() != 9*time.Second {
			t.Errorf("after the renewal it has %v left", l.Left())
		}
	})
}

func TestACommandIsRepeatedAfterATimeoutAndARefusalLosesTheLease(t *testing.T) {
	withLease(t, func(t *testing.T, l *Lease) {
		tries := 0
		through := l.Do(func(ctx context.Context) error {
			if tries++; tries == 1 {
				<-ctx.Done()
			}
			return ctx.Err()
		})
		if !through || tries != 2 || l.Context().Err() != nil {
			t.Errorf("after %d tries it got through: %v, and the lease has the error %v", tries, through, l.Context().Err())
		}
		refusal := errors.New("not authorized")
		if l.Do(func(context.Context) error { return refusal }) || l.Context().Err() == nil || !errors.Is(l.Refusal(), refusal) {
			t.Errorf("the refusal is %v, and the lease has the error %v", l.Refusal(), l.Context().Err())
		}
	})
}

func TestOnlyALaterOrARivalClaimSupersedes(t *testing.T) {
	withLease(t, func(t *testing.T, l *Lease) {
		for read, want := range map[store.Lease]bool{
			{Claim: "mine", Claims: 2}: false, {Claim: "stale", Claims: 1}: false, {Claim: "rival", Claims: 2}: true, {Claim: "mine", Claims: 3}: true,
		} {
			if l.Superseded(read.Claim, read.Claims) != want {
				t.Errorf("%+v supersedes: %v", read, !want)
			}
		}
	})
}
