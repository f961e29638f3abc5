package faultnet_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/faultnet"
	"github.com/tenure/tenure/internal/mongotest"
)

func TestMain(m *testing.M) { mongotest.Main(m) }

// A fixture is one collection, seen through a faulty network and directly.
type fixture struct {
	*faultnet.Network
	t              *testing.T
	faulty, direct *mongo.Collection
}

// newFixture stores one document, which leaves the faulty client a connection.
func newFixture(t *testing.T) *fixture {
	t.Parallel()
	uri := mongotest.URI(t)
	f := &fixture{Network: faultnet.New(), t: t}
	f.faulty = mongotest.Connect(t, uri, f.Options(), options.Client().SetRetryWrites(false)).Collection("c")
	f.direct = mongotest.Connect(t, uri).Collection("c")
	if err := <-f.insert(t.Context()); err != nil {
		t.Fatal(err)
	}
	return f
}

func (f *fixture) insert(ctx context.Context) <-chan error {
	result := make(chan error, 1)
	go func() {
		_, err := f.faulty.InsertOne(ctx, bson.D{})
		result <- err
	}()
	return result
}

func (f *fixture) count() int64 {
	f.t.Helper()
	n, err := f.direct.CountDocuments(f.t.Context(), bson.D{})
	if err != nil {
		f.t.Fatal(err)
	}
	return n
}

func (f *fixture) wantCount(want int64) {
	f.t.Helper()
	if got := f.count(); got != want {
		f.t.Fatalf("the server has %d documents, want %d", got, want)
	}
}

func (f *fixture) wantPending(result <-chan error) {
	f.t.Helper()
	select {
	case err := <-result:
		f.t.Fatalf("the call returned %v, want it to hang", err)
	case <-time.After(200 * time.Millisecond):
	}
}

func (f *fixture) wantSuccess(result <-chan error) {
	f.t.Helper()
	if err := mongotest.Receive(f.t, "the call to return", result); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) wantRecovery() {
	f.t.Helper()
	mongotest.Eventually(f.t, "the client to recover", func() bool { return <-f.insert(f.t.Context()) == nil })
}

func TestDropIsSilentAndLosesTheRequest(t *testing.T) {
	f := newFixture(t)
	f.Drop()
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if err := <-f.insert(ctx); !mongo.IsTimeout(err) {
		t.Fatalf("got %v, want a timeout", err)
	}
	f.Heal()
	f.wantRecovery()
	f.wantCount(2)
}

func TestHealEndsACallWhoseReplyWasDropped(t *testing.T) {
	f := newFixture(t)
	trap := f.HoldReply("insert")
	result := f.insert(t.Context())
	mongotest.Receive(t, "the reply", trap.Caught())
	f.Drop()
	trap.Release()
	f.wantPending(result)
	f.Heal()
	// It fails, unless a busy machine let Heal overtake the reply.
	_ = mongotest.Receive(t, "the call to return", result)
}

func TestCutFailsCallsAndDials(t *testing.T) {
	f := newFixture(t)
	trap := f.HoldReply("insert")
	result := f.insert(t.Context())
	mongotest.Receive(t, "the reply", trap.Caught())
	f.Cut()
	if err := mongotest.Receive(t, "the call to fail", result); !mongo.IsNetworkError(err) {
		t.Fatalf("got %v, want a network error", err)
	}
	host := options.Client().ApplyURI(mongotest.URI(t)).Hosts[0]
	if _, err := f.DialContext(t.Context(), "tcp", host); !errors.Is(err, faultnet.ErrCut) {
		t.Fatalf("dial: got %v, want ErrCut", err)
	}
	f.Heal()
	f.wantRecovery()
}

func TestDelayedRequestIsNotAppliedUntilItArrives(t *testing.T) {
	f := newFixture(t)
	f.DelayRequests(time.Hour)
	result := f.insert(t.Context())
	f.wantPending(result)
	f.wantCount(1)
	f.Heal()
	f.wantSuccess(result)
	f.wantCount(2)
}

func TestDelayedReplyComesAfterTheWrite(t *testing.T) {
	f := newFixture(t)
	f.DelayReplies(time.Hour)
	result := f.insert(t.Context())
	mongotest.Eventually(t, "the write", func() bool { return f.count() == 2 })
	f.wantPending(result)
	f.Heal()
	f.wantSuccess(result)
}

func TestDelaysAddUpAndPass(t *testing.T) {
	f := newFixture(t)
	f.DelayRequests(100 * time.Millisecond)
	f.DelayReplies(200 * time.Millisecond)
	start := time.Now()
	f.wantSuccess(f.insert(t.Context()))
	if took := time.Since(start); took < 300*time.Millisecond {
		t.Errorf("the call took %v, want at least 300ms", took)
	}
}

func TestLostReplyStrikesOneCommandAfterItIsApplied(t *testing.T) {
	f := newFixture(t)
	f.LoseReply("insert")
	if err := f.faulty.FindOne(t.Context(), bson.D{}).Err(); err != nil {
		t.Fatalf("a command of another name: %v", err)
	}
	if err := <-f.insert(t.Context()); !mongo.IsNetworkError(err) {
		t.Fatalf("got %v, want a network error", err)
	}
	f.wantCount(2)
	f.wantSuccess(f.insert(t.Context()))
}

func TestHeldReplyHoldsUpNoOtherCall(t *testing.T) {
	f := newFixture(t)
	trap := f.HoldReply("insert")
	result := f.insert(t.Context())
	mongotest.Receive(t, "the reply", trap.Caught())
	f.wantCount(2)
	f.wantSuccess(f.insert(t.Context()))
	f.wantPending(result)
	trap.Release()
	f.wantSuccess(result)
}

func TestHeldRequestLandsAfterTheClientGaveUp(t *testing.T) {
	f := newFixture(t)
	trap := f.HoldRequest("insert")
	defer trap.Release()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result := f.insert(ctx)
	mongotest.Receive(t, "the request", trap.Caught())
	cancel()
	if err := mongotest.Receive(t, "the call to fail", result); err == nil {
		t.Fatal("the call succeeded")
	}
	f.wantCount(1)
	trap.Release()
	mongotest.Receive(t, "the server's reply", trap.Answered())
	f.wantCount(2)
}

func TestReleaseDisarmsATrap(t *testing.T) {
	f := newFixture(t)
	f.LoseReply("insert").Release()
	f.wantSuccess(f.insert(t.Context()))
}

func TestLargeMessagesPassWhole(t *testing.T) {
	f := newFixture(t)
	type document struct {
		ID   int `bson:"_id"`
		Text string
	}
	want := document{1, strings.Repeat("0123456789", 300_000)}
	if _, err := f.faulty.InsertOne(t.Context(), want); err != nil {
		t.Fatal(err)
	}
	var got document
	if err := f.faulty.FindOne(t.Context(), bson.M{"_id": 1}).Decode(&got); err != nil || got != want {
		t.Fatalf("read back %d bytes and error %v, want the %d written", len(got.Text), err, len(want.Text))
	}
}

func TestLoseReplyOutlastsACommandThatGetsNoReply(t *testing.T) {
	f := newFixture(t)
	// An open transaction keeps the server from answering a write to its document.
	session, err := f.direct.Database().Client().StartSession()
	if err == nil {
		defer session.EndSession(t.Context())
		err = session.StartTransaction()
	}
	if err == nil {
		_, err = f.direct.InsertOne(mongo.NewSessionContext(t.Context(), session), bson.M{"_id": 1})
	}
	if err != nil {
		t.Fatal(err)
	}
	trap := f.LoseReply("insert")
	ctx, cancel := context.WithCancel(t.Context())
	defer time.AfterFunc(300*time.Millisecond, cancel).Stop()
	if _, err := f.faulty.InsertOne(ctx, bson.M{"_id": 1}); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want the call to be cancelled", err)
	}
	mongotest.Eventually(t, "a reply to be lost", func() bool { return <-f.insert(t.Context()) != nil })
	mongotest.Receive(t, "the trap", trap.Caught())
}
