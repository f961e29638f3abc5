//go:build unix

package faults

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/integration/faults/history"
	"github.com/tenure/tenure/internal/mongotest"
)

// These tests run a workload with flaws, and no fault, until the checks have caught each. A round
// runs the same workloads without them.

// startBroken starts two clients on a database of their own.
func startBroken(t *testing.T, workloads, flaws string, ttl time.Duration) *round {
	t.Helper()
	uri := mongotest.URI(t)
	r := &round{record: newRecord(t), set: &set{t: t}, db: mongotest.Connect(t, uri)}
	for i := range uint64(2) {
		s := spec{uri: uri, ttl: ttl, seed: i, workloads: workloads, flaw: flaws, flags: []string{"-pace=30ms"}}
		r.clients = append(r.clients, r.start(fmt.Sprint("c", i), s))
	}
	return r
}

// awaitBreach waits until the history breaks a rule, in a way whose description begins with name.
func (r *record) awaitBreach(rule history.Rule, name string) {
	r.t.Helper()
	mongotest.Eventually(r.t, fmt.Sprintf("%q to break %q", name, rule), func() bool {
		return slices.ContainsFunc(history.Check(r.all()), func(v history.Violation) bool {
			return v.Rule == rule && strings.HasPrefix(v.Detail, name)
		})
	})
}

func TestACrowdThatSharesOneClaimIsCaught(t *testing.T) {
	t.Parallel()
	r := startBroken(t, "crowd", "one-claim", time.Hour)
	r.awaitBreach(history.TokensRise, "crowd")
	r.awaitBreach(history.LockLinear, "crowd")
}

func TestAStoreThatLosesBatchesIsCaught(t *testing.T) {
	t.Parallel()
	startBroken(t, "batches", "loses-batches", time.Second).awaitBreach(history.StepsAreDurable, "")
}

func TestLimitsThatAllowOneTooManyAreCaught(t *testing.T) {
	t.Parallel()
	r := startBroken(t, "flow", "one-too-many", roundTTL)
	for rule, names := range map[history.Rule][]string{
		history.WithinLimit: {"cluster-limit", "shared-limit", "key-limit"},
		history.WithinRate:  {"rate", "shared-rate", "key-rate"},
		history.OneRunAKey:  {"unique"},
	} {
		for _, name := range names {
			r.awaitBreach(rule, name)
		}
	}
}

func TestBrokenSagasAreCaught(t *testing.T) {
	t.Parallel()
	r := startBroken(t, "sagas", "no-refund,no-signal-key,drops-signal,tosses-coin,split-lock,sender-tokens", time.Hour)
	for _, rule := range []history.Rule{history.SignalOnce, history.OneBranch, history.OneHolder, history.TokensRise} {
		r.awaitBreach(rule, "")
	}
	// The other rules can be judged only at the end, which must come after a refund has failed.
	r.scan(0, func(e history.Event) bool { return e.Kind == history.Settled && e.Value == "compensation_failed" })
	r.drain(r.openRunner())
	r.catches(history.TotalIsKept, history.AllOrNothing, history.NoLostSignal, history.SagasEnd)
}
