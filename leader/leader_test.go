package leader_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.mongodb.org/mongo-driver/v2/bson"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/tenure/tenure/internal/bubble"
	"github.com/tenure/tenure/internal/faultnet"
	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/mongolock"
)

func TestMain(m *testing.M) { mongotest.Main(m) }

func expect(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

type callback = func(context.Context, leader.Term) error

func untilStopped(ctx context.Context, _ leader.Term) error {
	<-ctx.Done()
	return ctx.Err()
}

// A candidate is an election with Run under way.
type candidate struct {
	*leader.Election
	terms  chan leader.Term
	stop   context.CancelFunc
	result chan error
}

func campaign(t *testing.T, locks *mongolock.Client, lead callback, opts ...leader.Option) candidate {
	t.Helper()
	e, err := leader.New(locks, "e", opts...)
	expect(t, err, nil)
	ctx, stop := context.WithCancel(t.Context())
	c := candidate{e, make(chan leader.Term, 100), stop, make(chan error, 1)}
	go func() {
		defer close(c.result)
		c.result <- e.Run(ctx, func(ctx context.Context, term leader.Term) error {
			c.terms <- term
			return lead(ctx, term)
		})
	}()
	t.Cleanup(func() { <-c.result })
	return c
}

func (c candidate) elected(t *testing.T) leader.Term {
	t.Helper()
	return mongotest.Receive(t, "a term", c.terms)
}

func (c candidate) returned(t *testing.T) error {
	t.Helper()
	return mongotest.Receive(t, "Run to return", c.result)
}

// inMemory runs test on a clock that it controls.
func inMemory(t *testing.T, test func(*testing.T, *mongolock.Client, *mongolock.Memory)) {
	t.Parallel()
	bubble.Test(t, func(t *testing.T) {
		locks, memory := mongolock.NewInMemory()
		test(t, locks, memory)
	})
}

func TestSuccessorStartsAtOnceAfterShutdown(t *testing.T) {
	inMemory(t, func(t *testing.T, locks *mongolock.Client, _ *mongolock.Memory) {
		a := campaign(t, locks, untilStopped, leader.WithOwner("a"), leader.WithValue("a:80"))
		first, began := a.elected(t), time.Now()
		b := campaign(t, locks, untilStopped)
		time.Sleep(time.Hour)
		got, err := b.Leader(t.Context())
		expect(t, err, nil)
		if diff := cmp.Diff(leader.Info{Owner: "a", Value: "a:80", Token: first.Token(), Since: began}, got); diff != "" || !a.IsLeader() || b.IsLeader() {
			t.Fatalf("a leads: %v; b leads: %v; %s", a.IsLeader(), b.IsLeader(), diff)
		}

		a.stop()
		expect(t, a.returned(t), nil)
		second := b.elected(t)
		if time.Since(began) != time.Hour || second.Token() <= first.Token() || a.IsLeader() || first.Err() == nil || first.Context().Err() == nil {
			t.Fatalf("term %d followed term %d (%v) after %v", second.Token(), first.Token(), first.Err(), time.Since(began)-time.Hour)
		}
		b.stop()
		expect(t, b.returned(t), nil)
		_, err = b.Leader(t.Context())
		expect(t, err, leader.ErrNoLeader)
	})
}

func TestTermIsRenewedUntilSlowCallbackReturns(t *testing.T) {
	inMemory(t, func(t *testing.T, locks *mongolock.Client, _ *mongolock.Memory) {
		a := campaign(t, locks, func(ctx context.Context, term leader.Term) error {
			<-ctx.Done()
			time.Sleep(time.Hour)
			if !term.ValidUntil().After(time.Now()) {
				t.Error("the term's deadline has passed")
			}
			return errors.Join(term.Err(), term.Context().Err())
		})
		a.elected(t)
		b, stopped := campaign(t, locks, untilStopped), time.Now()
		a.stop()
		if <-b.terms; time.Since(stopped) != time.Hour {
			t.Fatalf("the successor started after %v", time.Since(stopped))
		}
		expect(t, a.returned(t), nil)
	})
}

func TestLossEndsTermAndRunCampaignsAgain(t *testing.T) {
	inMemory(t, func(t *testing.T, locks *mongolock.Client, memory *mongolock.Memory) {
		a := campaign(t, locks, func(ctx context.Context, _ leader.Term) error {
			<-ctx.Done()
			return errors.New("connection closed")
		})
		first := a.elected(t)
		memory.Lose("e")
		if a.IsLeader() {
			t.Fatal("still the leader")
		}
		expect(t, first.Err(), mongolock.ErrLeaseLost)
		expect(t, context.Cause(first.Context()), mongolock.ErrLeaseLost)
		if second := a.elected(t); second.Token() <= first.Token() {
			t.Fatalf("term %d follows term %d", second.Token(), first.Token())
		}
		// In a term that is valid, the same error is a failure, also at shutdown.
		a.stop()
		if err := a.returned(t); err == nil || err.Error() != "connection closed" {
			t.Fatalf("Run returned %v", err)
		}
	})
}

func TestCallbackThatFailsOrPanicsResigns(t *testing.T) {
	inMemory(t, func(t *testing.T, locks *mongolock.Client, _ *mongolock.Memory) {
		// This deadline is the callback's own, and not a shutdown.
		a := campaign(t, locks, func(context.Context, leader.Term) error { return context.DeadlineExceeded })
		expect(t, a.returned(t), context.DeadlineExceeded)
		_, err := a.Leader(t.Context())
		expect(t, err, leader.ErrNoLeader)

		defer func() {
			if got := recover(); got != "boom" || a.IsLeader() {
				t.Errorf("recovered %v; leads: %v", got, a.IsLeader())
			}
			_, err := a.Leader(t.Context())
			expect(t, err, leader.ErrNoLeader)
		}()
		_ = a.Run(t.Context(), func(context.Context, leader.Term) error { panic("boom") })
	})
}

func TestCallbackThatReturnsNilCampaignsAgainWithoutSpinning(t *testing.T) {
	inMemory(t, func(t *testing.T, locks *mongolock.Client, _ *mongolock.Memory) {
		a := campaign(t, locks, func(context.Context, leader.Term) error { return nil })
		time.Sleep(950 * time.Millisecond)
		if len(a.terms) != 10 {
			t.Fatalf("%d terms in a second", len(a.terms))
		}
	})
}

func TestResignGoesToTheBackOfTheQueue(t *testing.T) {
	inMemory(t, func(t *testing.T, locks *mongolock.Client, _ *mongolock.Memory) {
		a := campaign(t, locks, func(_ context.Context, term leader.Term) error {
			<-term.Context().Done()
			time.Sleep(40 * time.Second)
			return nil
		})
		first, began := a.elected(t), time.Now()
		b := campaign(t, locks, untilStopped)
		expect(t, b.Resign(t.Context()), nil) // It has nothing to resign from.

		hurried, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		expect(t, a.Resign(hurried), context.DeadlineExceeded)
		expect(t, first.Err(), leader.ErrResigned)
		if a.IsLeader() || b.IsLeader() {
			t.Fatal("somebody leads while the callback is finishing")
		}
		expect(t, a.Resign(t.Context()), nil)
		if b.elected(t); time.Since(began) != 40*time.Second {
			t.Fatalf("the successor started after %v", time.Since(began))
		}
		b.stop()
		a.elected(t)
		a.stop()
		expect(t, a.Resign(t.Context()), nil)
	})
}

func TestCallbackMayResign(t *testing.T) {
	inMemory(t, func(t *testing.T, locks *mongolock.Client, _ *mongolock.Memory) {
		e, err := leader.New(locks, "e")
		expect(t, err, nil)
		ctx, stop := context.WithCancel(t.Context())
		expect(t, e.Run(ctx, func(ctx context.Context, term leader.Term) error {
			defer stop()
			expect(t, e.Resign(context.WithoutCancel(term.Context())), nil)
			expect(t, context.Cause(ctx), leader.ErrResigned)
			return nil
		}), nil)
	})
}

func TestRunRidesOutLongOutageAndLogsItOnce(t *testing.T) {
	t.Parallel()
	bubble.Test(t, func(t *testing.T) {
		var logs bytes.Buffer
		reader := sdkmetric.NewManualReader()
		locks, memory := mongolock.NewInMemory(mongolock.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))))
		a := campaign(t, locks, untilStopped, leader.WithLogger(slog.New(slog.NewTextHandler(&logs, nil))))
		first := a.elected(t)
		memory.SetAvailable(false)
		time.Sleep(3 * time.Hour)
		expect(t, first.Err(), mongolock.ErrLeaseLost)
		memory.SetAvailable(true)
		a.elected(t)
		a.stop()
		expect(t, a.returned(t), nil)
		if n := strings.Count(logs.String(), "cannot campaign"); n != 1 {
			t.Errorf("the outage is logged %d times", n)
		}

		var data metricdata.ResourceMetrics
		expect(t, reader.Collect(t.Context(), &data), nil)
		changes := map[string]int64{}
		for _, scope := range data.ScopeMetrics {
			if m := scope.Metrics[0]; m.Name == "tenure.leader.changes" {
				for _, p := range m.Data.(metricdata.Sum[int64]).DataPoints {
					change, _ := p.Attributes.Value("tenure.change")
					changes[change.AsString()] = p.Value
				}
			}
		}
		if diff := cmp.Diff(map[string]int64{"elected": 2, "lost": 1, "resigned": 1}, changes); diff != "" {
			t.Error(diff)
		}
	})
}

func TestSlowObserverGetsTheLatest(t *testing.T) {
	inMemory(t, func(t *testing.T, locks *mongolock.Client, memory *mongolock.Memory) {
		a := campaign(t, locks, untilStopped)
		leaders := a.Observe(t.Context())
		term := a.elected(t)
		for range 3 {
			memory.Lose("e")
			term = a.elected(t)
		}
		synctest.Wait()
		if got := <-leaders; got.Token != term.Token() {
			t.Fatalf("observed term %d, not %d", got.Token, term.Token())
		}
		a.stop()
		if got := <-leaders; got != (leader.Info{}) {
			t.Fatalf("observed %+v, not a vacancy", got)
		}
		expect(t, locks.Close(t.Context()), nil)
		if _, open := <-leaders; open {
			t.Fatal("the channel outlives the client")
		}
	})
}

func TestMisuseIsRefused(t *testing.T) {
	inMemory(t, func(t *testing.T, locks *mongolock.Client, _ *mongolock.Memory) {
		refused := func(_ *leader.Election, err error) {
			t.Helper()
			expect(t, err, mongolock.ErrInvalid)
		}
		refused(leader.New(nil, "e"))
		refused(leader.New(locks, ""))
		refused(leader.New(locks, "e", leader.WithTTL(time.Millisecond)))
		refused(leader.New(locks, "e", leader.WithValue(strings.Repeat("x", 4097))))

		a := campaign(t, locks, untilStopped)
		a.elected(t)
		expect(t, a.Run(t.Context(), untilStopped), mongolock.ErrInvalid)
		expect(t, a.Run(t.Context(), nil), mongolock.ErrInvalid)
		expect(t, locks.Close(t.Context()), nil)
		expect(t, a.returned(t), mongolock.ErrClosed)
	})
}

func TestConformanceOneLeaderThroughPartitionAndShutdown(t *testing.T) {
	t.Parallel()
	uri, network := mongotest.URI(t), faultnet.New()
	db := mongotest.Connect(t, uri)
	steady, err := mongolock.New(t.Context(), db.Collection("locks"))
	expect(t, err, nil)
	shaky, err := mongolock.New(t.Context(), mongotest.Connect(t, uri, network.Options()).Collection("locks"))
	expect(t, err, nil)
	t.Cleanup(func() { expect(t, errors.Join(steady.Close(t.Context()), shaky.Close(t.Context())), nil) })

	a := campaign(t, shaky, untilStopped, leader.WithTTL(3*time.Second))
	first := a.elected(t)
	b := campaign(t, steady, untilStopped, leader.WithValue("b:80"))
	leaders := b.Observe(t.Context())
	if got := mongotest.Receive(t, "the first leader", leaders); got.Token != first.Token() {
		t.Fatalf("observed %+v", got)
	}

	network.Cut()
	second := b.elected(t)
	expect(t, context.Cause(first.Context()), mongolock.ErrLeaseLost)
	if got := mongotest.Receive(t, "the second leader", leaders); got.Token != second.Token() || got.Value != "b:80" {
		t.Fatalf("observed %+v", got)
	}
	network.Heal()
	b.stop()
	expect(t, b.returned(t), nil)
	if third := a.elected(t); first.Token() >= second.Token() || second.Token() >= third.Token() {
		t.Fatalf("the terms are %d, %d, %d", first.Token(), second.Token(), third.Token())
	}

	// Waiting does not mend a document that is not a lock.
	_, err = db.Collection("locks").InsertOne(t.Context(), bson.M{"_id": "taken", "balance": 1})
	expect(t, err, nil)
	e, err := leader.New(steady, "taken")
	expect(t, err, nil)
	expect(t, e.Run(t.Context(), untilStopped), mongolock.ErrBadDocument)
}

// The transaction learns of the revocation before any renewal does.
func TestLeaderThatIsFencedCampaignsAgain(t *testing.T) {
	inMemory(t, func(t *testing.T, locks *mongolock.Client, _ *mongolock.Memory) {
		c := campaign(t, locks, func(ctx context.Context, term leader.Term) error {
			if term.Token() > 1 {
				return untilStopped(ctx, term)
			}
			if err := locks.Revoke(ctx, "e", term.Token()); err != nil {
				return err
			}
			return term.Lease().Transaction(ctx, func(context.Context) error { return nil })
		})
		first := c.elected(t)
		c.elected(t)
		expect(t, first.Err(), mongolock.ErrRevoked)
		c.stop()
		expect(t, c.returned(t), nil)
	})
}

func TestNilOptionIsSkipped(t *testing.T) {
	inMemory(t, func(t *testing.T, locks *mongolock.Client, _ *mongolock.Memory) {
		_, err := leader.New(locks, "e", nil)
		expect(t, err, nil)
	})
}
