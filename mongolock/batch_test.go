package mongolock

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.mongodb.org/mongo-driver/v2/bson"
	"pgregory.net/rapid"

	"github.com/tenure/tenure/internal/mongotest"
)

// The ids are few, so that removals, extensions and repeats often find a claim.
var someIDs = []string{"a", "b", "c", "d", "e", "f", "g", "h"}

func drawShare(t *rapid.T) share {
	limit := rapid.SampledFrom([]int64{0, 1, 3, 5, 9}).Draw(t, "limit")
	return share{rapid.Int64Range(1, max(limit/2, 1)).Draw(t, "weight"), limit}
}

func drawHours(t *rapid.T, label string) time.Duration {
	return time.Duration(rapid.IntRange(1, 5).Draw(t, label)) * time.Hour
}

func drawIDs(t *rapid.T, label string, most int) []string {
	return rapid.SliceOfNDistinct(rapid.SampledFrom(someIDs), 0, most, rapid.ID).Draw(t, label)
}

// drawRecord has claims that are live, expired and revoked, and may be nearly full.
func drawRecord(t *rapid.T, name string, now time.Time) *record {
	rec := &record{name: name, now: now, fenceToken: 100}
	add := func(c claim) {
		rec.fenceToken++
		c.token, c.queuedAt = rec.fenceToken, now.Add(-9*time.Hour)
		rec.claims = append(rec.claims, &c)
	}
	for _, id := range drawIDs(t, "stored", 5) {
		add(claim{
			id: id, share: drawShare(t), owner: "before", value: "old", revoked: rapid.IntRange(0, 5).Draw(t, "revoked") == 5,
			expiresAt: now.Add(drawHours(t, "expiry") - 90*time.Minute),
		})
	}
	if rapid.IntRange(0, 40).Draw(t, "nearly full") == 20 {
		for i := range maxClaims - 5 {
			add(claim{id: fmt.Sprint("other", i), share: share{Weight: 1}, expiresAt: now.Add(time.Hour)})
		}
	}
	return rec
}

func drawBatch(t *rapid.T, rec *record, extensions int) batch {
	b := batch{name: rec.name, removals: drawIDs(t, "removals", 3)}
	for _, id := range drawIDs(t, "extensions", extensions) {
		e := extension{claimRef: claimRef{id: id, token: 101}, ttl: drawHours(t, "ttl"), holds: rapid.Bool().Draw(t, "holds"), heldFor: time.Hour}
		if i := rec.claims.index(id); i >= 0 && rapid.IntRange(0, 5).Draw(t, "wrong token") < 5 {
			e.token = rec.claims[i].token
		}
		if rapid.IntRange(0, 3).Draw(t, "adopts") == 3 {
			e.id, e.adoption = "adopted-"+id, &adoption{fromID: id, owner: "$adopter", value: rapid.SampledFrom([]string{"", "$$NOW"}).Draw(t, "value")}
		}
		b.extensions = append(b.extensions, e)
	}
	for _, id := range drawIDs(t, "requests", 6) {
		ttl := drawHours(t, "ttl")
		b.requests = append(b.requests, request{
			id: id, share: drawShare(t), owner: "$owner", value: "$value", holding: []claimKey{{"$name", 1}},
			try: rapid.Bool().Draw(t, "try"), ttl: ttl, waiterTTL: min(ttl, 2*time.Hour),
		})
	}
	return b
}

// parts is b's operations, each as a batch of its own.
func parts(b batch) (all []batch) {
	for _, id := range b.removals {
		all = append(all, batch{name: b.name, removals: []string{id}})
	}
	for _, e := range b.extensions {
		all = append(all, batch{name: b.name, extensions: []extension{e}})
	}
	for _, req := range b.requests {
		all = append(all, batch{name: b.name, requests: []request{req}})
	}
	return all
}

func oneByOne(b batch, rec *record) result {
	var absent []string
	for _, part := range parts(b) {
		res := part.apply(rec)
		rec, absent = res.rec, append(absent, res.absent...)
	}
	return result{rec, absent}
}

// wantSame allows for the time between the test's clock and the server's.
func wantSame(t *rapid.T, got, want result, slack time.Duration) {
	t.Helper()
	type outcome struct {
		FenceToken int64
		Live       queue
		Absent     []string
	}
	of := func(r result) outcome {
		return outcome{r.rec.fenceToken, r.rec.claims.liveAt(want.rec.now), slices.Sorted(slices.Values(r.absent))}
	}
	if diff := cmp.Diff(of(want), of(got), cmp.AllowUnexported(claim{}), cmpopts.EquateEmpty(), cmpopts.EquateApproxTime(slack)); diff != "" {
		t.Fatal(diff)
	}
}

// checkMany is rapid.Check with more cases than the package's default, which is for slow tests.
func checkMany(t *testing.T, times int, property func(*rapid.T)) {
	t.Helper()
	rapid.Check(t, func(t *rapid.T) {
		for range times {
			property(t)
		}
	})
}

func TestBatchGivesWhatItsOperationsGiveOneByOne(t *testing.T) {
	t.Parallel()
	checkMany(t, 20, func(t *rapid.T) {
		rec := drawRecord(t, "x", time.Unix(1e9, 0))
		b := drawBatch(t, rec, 3)
		res := b.apply(rec)
		wantSame(t, res, oneByOne(b, rec), 0)

		// A view that hears of the change never loses a claim that is still there.
		v := viewOf(rec)
		v.apply(res.rec.changeFrom(rec))
		for _, c := range rec.claims {
			if (res.rec.claims.withToken(c.token) >= 0) != (v.upTo(c.token) != nil) {
				t.Fatalf("the view is wrong about claim %q", c.id)
			}
		}
	})
}

func TestServerAppliesBatchesAsTheRuleDoes(t *testing.T) {
	t.Parallel()
	s, ctx := newMongoStore(mongotest.DB(t).Collection("locks")), t.Context()
	if _, err := s.coll.InsertOne(ctx, bson.M{"_id": "so that the collection exists"}); err != nil {
		t.Fatal(err)
	}
	group, err := newGroupCommitter(ctx, s)
	if err != nil {
		t.Fatal(err)
	}
	must := func(t *rapid.T, err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	writers := map[string]func(*rapid.T, batch) []string{
		"in one write": func(t *rapid.T, b batch) []string {
			res, err := s.write(ctx, b, new(sequence))
			must(t, err)
			return res.absent
		},
		"one by one": func(t *rapid.T, b batch) (absent []string) {
			for _, part := range parts(b) {
				res, err := s.write(ctx, part, new(sequence))
				must(t, err)
				absent = append(absent, res.absent...)
			}
			return absent
		},
		"in a group commit": func(t *rapid.T, b batch) []string {
			res, err := group.write(ctx, []batch{b}, nil)
			must(t, err)
			return res[0].absent
		},
	}
	names := 0
	for how, write := range writers {
		t.Run(how, func(t *testing.T) {
			checkMany(t, 4, func(t *rapid.T) {
				names++
				rec, extensions := drawRecord(t, fmt.Sprint(names), time.Now()), 3
				if how == "in a group commit" {
					extensions = 0
				}
				_, err := s.coll.InsertOne(ctx, newDocument(rec, batch{requests: []request{{ttl: 4 * time.Hour}}}))
				must(t, err)
				b := drawBatch(t, rec, extensions)
				if b.size() == 0 {
					return
				}
				absent := write(t, b)
				raw, err := s.coll.FindOne(ctx, field("_id", b.name)).Raw()
				must(t, err)
				after, err := decodeRecord(raw)
				must(t, err)
				wantSame(t, result{after, absent}, oneByOne(b, rec), 10*time.Minute)
				if slices.ContainsFunc(after.claims, func(c *claim) bool { return c.expiresAt.After(after.expiresAt) }) {
					t.Fatalf("a claim outlasts its document, which expires at %v", after.expiresAt)
				}
			})
		})
	}
}
