package mongolock

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.mongodb.org/mongo-driver/v2/bson"
	"pgregory.net/rapid"
)

func TestLastHoldsAtIsTheFirstMomentThatPromotes(t *testing.T) {
	t.Parallel()
	epoch := time.Unix(1000, 0)
	anyClaim := rapid.Custom(func(t *rapid.T) *claim {
		limit := rapid.Int64Range(0, 4).Draw(t, "limit")
		return &claim{
			share:     share{rapid.Int64Range(1, max(limit, 1)).Draw(t, "weight"), limit},
			expiresAt: epoch.Add(time.Duration(rapid.IntRange(1, 9).Draw(t, "expiry")) * time.Second),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		all := queue(rapid.SliceOfN(anyClaim, 20, 20).Draw(t, "claims"))
		for i := range all {
			q := all[i:]
			var want time.Time
			for now := epoch; !append(q[:len(q)-1].liveAt(now), q[len(q)-1]).lastHolds(); want = now {
				now = now.Add(time.Second)
			}
			if got := q.lastHoldsAt(); !got.Equal(want) {
				t.Fatalf("from claim %d on: got %v, want %v", i, got, want)
			}
		}
	})
}

func TestOnlyAReleaseIsTakenAtItsWord(t *testing.T) {
	t.Parallel()
	update := func(set bson.M, removed ...string) bson.M {
		return bson.M{"operationType": "update", "updateDescription": bson.M{"updatedFields": set, "removedFields": removed}}
	}
	for name, test := range map[string]struct {
		event bson.M
		want  change
	}{
		"release":        {update(bson.M{}, "claims.a"), change{removed: []string{"a"}}},
		"adoption":       {update(bson.M{"claims.b": bson.M{"token": 7}}, "claims.a"), change{removed: []string{"a"}, added: []claimRef{{id: "b", token: 7}}}},
		"no token":       {update(bson.M{"claims.b": bson.M{}}, "claims.a"), change{removed: []string{"a"}, added: []claimRef{{id: "b"}}, unknown: true}},
		"with a renewal": {update(bson.M{"claims.b.renewals": 1}, "claims.a"), change{removed: []string{"a"}}},
		"all claims":     {update(bson.M{"claims": bson.M{}}), change{unknown: true}},
		"revocation":     {update(bson.M{"revokedAt": 1}), change{unknown: true}},
		"arrival":        {update(bson.M{"fenceToken": 2, "claims.b": bson.M{"token": 2}}), change{added: []claimRef{{id: "b", token: 2}}}},
		"insert":         {bson.M{"operationType": "insert"}, change{}},
		"replace":        {bson.M{"operationType": "replace"}, change{unknown: true}},
		"delete":         {bson.M{"operationType": "delete"}, change{unknown: true}},
	} {
		raw, err := bson.Marshal(test.event)
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(test.want, decodeChange(raw), cmp.AllowUnexported(change{}, claimRef{})); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

// After a pause, the caller's code may run before the lease's timer does.
func TestValidityDoesNotWaitForTheTimer(t *testing.T) {
	t.Parallel()
	c, _ := NewInMemory()
	lease, err := c.Acquire(t.Context(), "x", WithTTL(time.Hour))
	if err != nil {
		t.Fatal(err)
	}
	lease.hold.mu.Lock()
	lease.hold.validUntil = time.Now().Round(0).Add(-time.Second)
	lease.hold.mu.Unlock()
	if lease.Err() == nil || lease.Context().Err() == nil {
		t.Fatal("the lease is valid after its deadline")
	}
}

// A ticket from the first release must work in every later one.
func TestTicketFormatIsStable(t *testing.T) {
	t.Parallel()
	const ticket = "tenure1_wgMAf-qcPj4ABmN3CkzfIw-PrVvZy0afoWVwhncolQ5wYXltZW50OjEyMw"
	want := claimRef{"payment:123", "0f8fad5b-d9cb-469f-a165-70867728950e", 1798212785332003}
	if got, err := decodeTicket("app.locks", ticket); err != nil || got != want {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func TestHowManyClaimsMustLeave(t *testing.T) {
	t.Parallel()
	one, reader := share{1, 1}, share{1, 0}
	for want, shares := range map[int][]share{
		3: {one, reader, reader, one},
		1: {{1, 3}, {1, 3}, {2, 3}},
		0: {one, reader, reader, reader}, // One removal can free every reader.
	} {
		var q queue
		for _, s := range shares {
			q = append(q, &claim{share: s})
		}
		if got := q.mustLeave(); got != want {
			t.Errorf("%v: got %d, want %d", shares, got, want)
		}
	}
}
