package mongolock_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/tenure/tenure/internal/bubble"
	"github.com/tenure/tenure/mongolock"
)

// The tests here run on a clock that they control, so they can be exact.

func TestLoseEndsLeaseAndServesNext(t *testing.T) {
	t.Parallel()
	bubble.Test(t, func(t *testing.T) {
		c, memory := mongolock.NewInMemory() // It is not closed: a user's test need not.
		first := acquire(t, c, "x")
		p := enqueue(t.Context(), t, memory.NewClient(), "x")
		lostAt := time.Now()
		memory.Lose("x")
		wantErr(t, context.Cause(first.Context()), mongolock.ErrLeaseLost)
		wantErr(t, first.Transaction(t.Context(), func(context.Context) error { return nil }), mongolock.ErrFenced)
		if wantHolder(t, c, p.granted(t)); time.Since(lostAt) != 0 {
			t.Fatalf("the next was served after %v", time.Since(lostAt))
		}
	})
}

func TestLeaseEndsAMarginBeforeItsClaim(t *testing.T) {
	t.Parallel()
	for ttl, want := range map[time.Duration]time.Duration{
		time.Second: 900 * time.Millisecond, 30 * time.Second: 27 * time.Second, time.Hour: time.Hour - 6600*time.Millisecond,
	} {
		bubble.Test(t, func(t *testing.T) {
			c, memory := mongolock.NewInMemory()
			began := time.Now()
			lease := acquire(t, c, "x", mongolock.WithTTL(ttl))
			memory.SetAvailable(false)
			if <-lease.Context().Done(); time.Since(began) != want {
				t.Errorf("with a TTL of %v the lease ended after %v, want %v", ttl, time.Since(began), want)
			}
			memory.SetAvailable(true)
			if acquire(t, c, "x"); time.Since(began).Round(10*time.Millisecond) != ttl {
				t.Errorf("with a TTL of %v the successor started after %v", ttl, time.Since(began))
			}
		})
	}
}

func TestLeaseSurvivesOutageThatEndsBeforeItDoes(t *testing.T) {
	t.Parallel()
	bubble.Test(t, func(t *testing.T) {
		c, memory := mongolock.NewInMemory()
		lease := acquire(t, c, "x")
		memory.SetAvailable(false)
		time.Sleep(25 * time.Second)
		memory.SetAvailable(true)
		time.Sleep(time.Hour)
		wantHolder(t, c, lease)
	})
}

func TestDeadWaiterHoldsOthersUpForThirtySecondsAtMost(t *testing.T) {
	t.Parallel()
	bubble.Test(t, func(t *testing.T) {
		c, _ := mongolock.NewInMemory()
		holder, began := acquire(t, c, "x"), time.Now()
		ok(t, c.PlantWaiter(t.Context(), "x", lasting))
		ok(t, holder.Release(t.Context()))
		if acquire(t, c, "x"); time.Since(began).Round(10*time.Millisecond) != 30*time.Second {
			t.Fatalf("held up for %v", time.Since(began))
		}
	})
}

func TestMaxHoldOutlastsRenewalsExactly(t *testing.T) {
	t.Parallel()
	bubble.Test(t, func(t *testing.T) {
		c, _ := mongolock.NewInMemory()
		began := time.Now()
		lease := acquire(t, c, "x", mongolock.WithMaxHold(95*time.Second))
		<-lease.Context().Done()
		wantErr(t, lease.Err(), mongolock.ErrLeaseLost, "maximum hold")
		held := time.Since(began)
		if acquire(t, c, "x"); held != 95*time.Second || time.Since(began) > 99*time.Second {
			t.Fatalf("held for %v, and free after %v", held, time.Since(began))
		}
	})
}

func TestCallsGiveUpOnLongOutageAndWatchDoesNot(t *testing.T) {
	t.Parallel()
	bubble.Test(t, func(t *testing.T) {
		c, memory := mongolock.NewInMemory()
		memory.SetAvailable(false)
		for wait, want := range map[time.Duration]time.Duration{0: 5 * time.Second, time.Hour: 15 * time.Second} {
			began := time.Now()
			_, err := c.Acquire(t.Context(), "x", mongolock.WithMaxWait(wait))
			if wantMention(t, err, "unavailable"); errors.Is(err, mongolock.ErrLocked) || time.Since(began).Truncate(time.Second) != want {
				t.Errorf("gave up after %v with %v", time.Since(began), err)
			}
		}
		time.AfterFunc(time.Hour, func() { memory.SetAvailable(true) })
		for _, err := range c.Watch(t.Context(), "x") {
			ok(t, err)
			return
		}
		t.Fatal("the watch ended")
	})
}

func TestTelemetry(t *testing.T) {
	t.Parallel()
	bubble.Test(t, func(t *testing.T) {
		var logs bytes.Buffer
		reader, spans := sdkmetric.NewManualReader(), tracetest.NewSpanRecorder()
		c, memory := mongolock.NewInMemory(
			mongolock.WithLogger(slog.New(slog.NewTextHandler(&logs, nil))),
			mongolock.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))),
			mongolock.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))),
			mongolock.WithLongHoldThreshold(time.Minute))

		first := acquire(t, c, "payment:1")
		_, _ = c.TryAcquire(t.Context(), "payment:1")
		p := start(t.Context(), c, "payment:1", mongolock.Shared(), mongolock.WithLongHold(0))
		time.Sleep(3 * time.Minute)
		ok(t, first.Release(t.Context()))
		second := p.granted(t)
		time.Sleep(2 * time.Minute)
		memory.SetAvailable(false)
		wantLost(t, second)
		synctest.Wait()

		var data metricdata.ResourceMetrics
		ok(t, reader.Collect(t.Context(), &data))
		got := map[string]float64{}
		for _, m := range data.ScopeMetrics[0].Metrics {
			key := func(attrs attribute.Set) string {
				return fmt.Sprintf("%s{%s}", strings.TrimPrefix(m.Name, "tenure.lock."), attrs.Encoded(attribute.DefaultEncoder()))
			}
			switch points := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range points.DataPoints {
					got[key(p.Attributes)] = float64(p.Value)
				}
			case metricdata.Histogram[float64]:
				for _, p := range points.DataPoints {
					got[key(p.Attributes)] = p.Sum
				}
			}
		}
		// These two depend on jitter and on the phase of the renewals.
		if failures, held := got["renewal.failures{tenure.kind=shared}"], got["hold.duration{tenure.kind=shared}"]; failures < 10 || held < 120 || held > 150 {
			t.Errorf("%v renewals failed, and the second lease lasted %v s", failures, held)
		}
		delete(got, "renewal.failures{tenure.kind=shared}")
		delete(got, "hold.duration{tenure.kind=shared}")
		if diff := cmp.Diff(map[string]float64{
			"acquisitions{tenure.kind=exclusive,tenure.outcome=acquired}":  1,
			"acquisitions{tenure.kind=exclusive,tenure.outcome=locked}":    1,
			"acquisitions{tenure.kind=shared,tenure.outcome=acquired}":     1,
			"wait.duration{tenure.kind=exclusive,tenure.outcome=acquired}": 0,
			"wait.duration{tenure.kind=exclusive,tenure.outcome=locked}":   0,
			"wait.duration{tenure.kind=shared,tenure.outcome=acquired}":    180,
			"hold.duration{tenure.kind=exclusive}":                         180,
			"long_holds{tenure.kind=exclusive}":                            1,
			"losses{tenure.kind=shared,tenure.reason=expired}":             1,
		}, got); diff != "" {
			t.Error(diff)
		}
		if ended := spans.Ended(); len(ended) != 1 || ended[0].Name() != "tenure.lock.wait" {
			t.Errorf("the spans are %v, want one for the one wait", ended)
		}
		for _, message := range []string{"lock held for long", "lease renewal failed", `msg="lease lost"`} {
			if n := strings.Count(logs.String(), message); n != 1 {
				t.Errorf("%q is logged %d times in:\n%s", message, n, &logs)
			}
		}
	})
}

func TestExtendWorksUnderTheLongestMaxHold(t *testing.T) {
	t.Parallel()
	bubble.Test(t, func(t *testing.T) {
		c, _ := mongolock.NewInMemory()
		lease := acquire(t, closing(t, c), "x", mongolock.WithMaxHold(math.MaxInt64))
		ok(t, lease.Extend(t.Context(), time.Hour))
		if left := time.Until(lease.ValidUntil()); left != time.Hour-mongolock.Margin(time.Hour) {
			t.Fatalf("%v are left", left)
		}
	})
}
