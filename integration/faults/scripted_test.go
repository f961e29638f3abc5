//go:build unix

package faults

import (
	"context"
	"slices"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/integration/faults/history"
	"github.com/tenure/tenure/internal/mongod"
	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/mongolock"
)

// These tests script every move, so that a flaw shows for certain. Those with an
// unsafe lock put the real one through the same moves.

// catches fails the test unless the history breaks each of the rules.
func (r *record) catches(rules ...history.Rule) {
	r.t.Helper()
	violations := history.Check(r.all())
	for _, rule := range rules {
		if !slices.ContainsFunc(violations, func(v history.Violation) bool { return v.Rule == rule }) {
			r.t.Errorf("the flaw was not caught breaking %q; the violations are %v", rule, violations)
		}
	}
}

func TestTokensThatRestartAreCaught(t *testing.T) {
	t.Parallel()
	takeTurns := func(flaw string) *record {
		r, s := newRecord(t), spec{uri: mongotest.URI(t), ttl: time.Hour, flaw: flaw}
		for _, name := range []string{"first", "second"} {
			c := r.start(name, s)
			c.acquire()
			c.release()
		}
		return r
	}
	takeTurns("").verify()
	takeTurns("restarting-tokens").catches(history.TokensRise, history.LockLinear)
}

func TestALockWithoutALocalDeadlineIsCaught(t *testing.T) {
	t.Parallel()
	cutOffHolder := func(flaw string) *record {
		r, s := newRecord(t), spec{uri: mongotest.URI(t), ttl: 2 * time.Second, flaw: flaw}
		holder := r.start("holder", s)
		s.ttl = time.Hour
		successor := r.start("successor", s)
		holder.acquire()
		holder.tell("drop")
		successor.acquire()
		holder.release()
		return r
	}
	cutOffHolder("").verify()
	cutOffHolder("no-deadline").catches(history.WithinLimit, history.LockLinear)
}

// The set has two primaries for a while. Every client asks for w=1 and reads
// from secondaries: the unsafe lock obeys, and the real one must not.
func TestWithTwoPrimariesOnlyALockThatObeysW1HasTwoHolders(t *testing.T) {
	t.Parallel()
	const careless = "&w=1&readPreference=secondaryPreferred"
	s := newSet(t, time.Hour) // so that the old primary does not notice
	safe, unsafe := newRecord(t), newRecord(t)
	client := func(r *record, name string, m *mongod.Member) *process {
		if r == unsafe {
			return r.start(name, spec{uri: directURI(m, "unsafe") + careless, ttl: time.Hour, flaw: "w1"})
		}
		return r.start(name, spec{uri: directURI(m, "safe") + careless, ttl: time.Hour})
	}

	old := s.primary()
	misled, unsafeMisled := client(safe, "misled", old), client(unsafe, "misled", old)
	// Both locks have a past, so that the token that is rolled back is also the next one.
	for _, c := range []*process{misled, unsafeMisled} {
		c.acquire()
		c.release()
	}
	s.awaitWhole()

	_, rejoin := s.cutOffPrimary()
	unsafeMisled.acquire()
	mark := misled.tell("acquire")
	s.until("the old primary to apply the claim", func(ctx context.Context) error {
		locks := s.probes[old].Database().Client().Database("safe").Collection("locks")
		return locks.FindOne(ctx, bson.M{"claims": bson.M{"$ne": bson.M{}}}).Err()
	})

	next := s.peers(old)[0]
	s.until("a second primary", func(ctx context.Context) error {
		_, err := next.Command(ctx, bson.D{{Key: "replSetStepUp", Value: 1}})
		return err
	})
	client(unsafe, "successor", next).acquire()
	client(safe, "successor", next).acquire()
	rejoin()

	if slices.ContainsFunc(safe.all()[mark:], func(e history.Event) bool { return e.Kind == history.Grant && e.Client == misled.name }) {
		t.Error("a claim that no majority had was granted")
	}
	safe.verify()
	unsafe.catches(history.WithinLimit, history.TokensRise, history.LockLinear)

	// An orderly step-down, with a holder and a waiter that follow the primary.
	r, following := newRecord(t), spec{uri: s.uri("stepdown") + careless, ttl: time.Hour}
	s.awaitWhole()
	holder, waiter := r.start("holder", following), r.start("waiter", following)
	holder.acquire()
	mark = waiter.tell("acquire")
	s.stepDown()
	if !holder.release().Valid {
		t.Error("the step-down cost the holder its lease")
	}
	waiter.await(mark, history.Grant)
	r.verify()
}

func TestClocksThatAreMinutesOffCauseNoTheftAndNoLateTakeover(t *testing.T) {
	t.Parallel()
	for name, off := range map[string]time.Duration{"the holder is behind": -skew, "the holder is ahead": skew} {
		t.Run(name, func(t *testing.T) {
			const ttl = 6 * time.Second
			r, uri := newRecord(t), mongotest.URI(t)
			holder := r.start("holder", spec{uri: uri, ttl: ttl, skew: off})
			waiter := r.start("waiter", spec{uri: uri, ttl: ttl, skew: -off})
			holder.acquire()
			mark := waiter.tell("acquire")
			locks := mongotest.Connect(t, uri).Collection("locks")
			mongotest.Eventually(t, "the waiter to join the queue", func() bool {
				var lock struct{ Claims bson.M }
				return locks.FindOne(t.Context(), bson.M{}).Decode(&lock) == nil && len(lock.Claims) == 2
			})
			holder.await(r.mark(), history.Renew)
			holder.kill()
			// A takeover that went by either wall clock would come minutes later than this waits.
			waiter.await(mark, history.Grant)
			r.verify()
		})
	}
}

// Without an answer from the server, a node cannot tell the jump from a suspend.
func TestAClockJumpDuringAnOutageIsNotAddedToARetry(t *testing.T) {
	t.Parallel()
	const ttl = time.Second // less than the slow schedule's step takes
	r := newRecord(t)
	node := r.start("node", spec{uri: mongotest.URI(t), ttl: ttl, workloads: "runner"})
	awaitTickAfter := func(run string) string {
		t.Helper()
		e, ok := r.scan(0, func(e history.Event) bool { return e.Kind == history.Tick && e.Name == "slow" && e.ID > run })
		if !ok {
			t.Fatalf("no tick after %q has run within %v", run, patience)
		}
		return e.ID
	}
	interrupted := awaitTickAfter("")
	node.tell("drop")
	node.setSkew(clockStep)
	time.Sleep(4 * ttl) // The attempt loses its lease, and tries to store its retry.
	node.tell("heal")
	awaitTickAfter(interrupted) // The schedule forbids overlap, so this waits for that retry.
}

func TestADefaultLeaseOutlastsAKilledPrimaryAndAStepDown(t *testing.T) {
	t.Parallel()
	server := mongotest.Start(t, mongod.WithMembers(3))
	s := &set{t: t, server: server}
	locks, err := mongolock.New(t.Context(), mongotest.Connect(t, mongotest.URIOn(t, server)).Collection("locks"))
	must(t, err)
	defer locks.Close(t.Context())
	lease, err := locks.Acquire(t.Context(), "kept")
	must(t, err)
	awaitRenewal := func(fault string) {
		t.Helper()
		// Only a renewal that was sent from now on gives a deadline past this.
		renewed := time.Now().Add(mongolock.DefaultTTL * 9 / 10)
		mongotest.Eventually(t, "a renewal", func() bool { return lease.Err() != nil || lease.ValidUntil().After(renewed) })
		if err := lease.Err(); err != nil {
			t.Fatalf("after %s: %v", fault, err)
		}
	}

	// The worst moment is just before a renewal, with two thirds of the TTL left.
	primary := s.primary()
	time.Sleep(time.Until(lease.ValidUntil().Add(-mongolock.DefaultTTL * 6 / 10)))
	must(t, primary.Kill())
	awaitRenewal("the primary was killed")
	s.stepDown()
	awaitRenewal("a step-down")

	state, err := locks.Inspect(t.Context(), "kept")
	must(t, err)
	if len(state.Holders) != 1 || state.Holders[0].Token != lease.Token() {
		t.Errorf("the holders are %+v, want the token %d", state.Holders, lease.Token())
	}
	must(t, lease.Release(t.Context()))
}
