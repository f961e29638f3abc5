package mongolock_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/tenure/tenure/internal/bubble"
	"github.com/tenure/tenure/mongolock"
)

// onHoldEnd is a meter provider that calls a function as a hold is recorded,
// which is after the lease has ended and before its claim is removed.
type onHoldEnd struct {
	noop.MeterProvider
	call func()
}

type holdMeter struct {
	noop.Meter
	call func()
}

type holdHistogram struct {
	noop.Float64Histogram
	call func()
}

func (p onHoldEnd) Meter(string, ...metric.MeterOption) metric.Meter { return holdMeter{call: p.call} }

func (m holdMeter) Float64Histogram(name string, _ ...metric.Float64HistogramOption) (metric.Float64Histogram, error) {
	if name == "tenure.lock.hold.duration" {
		return holdHistogram{call: m.call}, nil
	}
	return noop.Float64Histogram{}, nil
}

func (h holdHistogram) Record(context.Context, float64, ...metric.RecordOption) { h.call() }

func TestCloseWaitsForReleaseUnderWay(t *testing.T) {
	t.Parallel()
	bubble.Test(t, func(t *testing.T) {
		other, memory := mongolock.NewInMemory()
		var c *mongolock.Client
		closed := make(chan error, 1)
		c = memory.NewClient(mongolock.WithMeterProvider(onHoldEnd{call: func() {
			go func() { closed <- c.Close(t.Context()) }()
			synctest.Wait()
		}}))
		ok(t, acquire(t, c, "x").Release(t.Context()))
		ok(t, <-closed)
		wantFree(t, other, "x")
	})
}

func TestSecondCloseWaitsForTheFirst(t *testing.T) {
	t.Parallel()
	bubble.Test(t, func(t *testing.T) {
		other, memory := mongolock.NewInMemory()
		c, results := memory.NewClient(), make(chan error, 2)
		go func() {
			results <- c.WithLock(t.Context(), "x", func(context.Context, *mongolock.Lease) error {
				time.Sleep(time.Second)
				return nil
			})
		}()
		synctest.Wait()
		go func() { results <- c.Close(t.Context()) }()
		synctest.Wait()
		ok(t, c.Close(t.Context()))
		wantFree(t, other, "x")
	})
}

func TestCloseReleasesEntriesThatOutliveTheirCallback(t *testing.T) {
	t.Parallel()
	bubble.Test(t, func(t *testing.T) {
		other, memory := mongolock.NewInMemory()
		c, closed := memory.NewClient(), make(chan error, 1)
		err := c.WithLock(t.Context(), "x", func(ctx context.Context, _ *mongolock.Lease) error {
			_, err := c.Acquire(ctx, "x", mongolock.Reentrant())
			go func() { closed <- c.Close(t.Context()) }()
			synctest.Wait()
			return err
		})
		wantErr(t, err, mongolock.ErrClosed)
		ok(t, <-closed)
		wantFree(t, other, "x")
	})
}
