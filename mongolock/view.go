package mongolock

import (
	"slices"
	"time"
)

// A change is news of one name. All of it is committed.
type change struct {
	removed []string   // claim ids
	added   []claimRef // new claims, and adopted ones under their new ids
	unknown bool       // anything may have happened
}

// A view is what a client knows of a name's stored queue.
//
// Nobody can join the queue ahead of a waiter. So any committed state that has
// its claim, less the claims since known to be released, is a superset of what is
// ahead of it now. If its claim holds in that superset and has not reached its
// deadline, it holds. That is why a grant needs no command.
type view struct {
	claims queue
	readAt time.Time // when they were read, by the server's clock
	seenAt time.Time // when they arrived, by ours
	stale  bool      // there was news that could not be applied, perhaps of a revocation
}

func viewOf(rec *record) view {
	return view{claims: slices.Clone(rec.claims), readAt: rec.now, seenAt: time.Now()}
}

// apply takes in news, which may be older than the view.
func (v *view) apply(news change) {
	v.stale = v.stale || news.unknown
	// An adoption removes a claim's old id, which must not pass for a release.
	for _, ref := range news.added {
		if i := v.claims.withToken(ref.token); i >= 0 && v.claims[i].id != ref.id {
			adopted := *v.claims[i]
			adopted.id, v.claims[i] = ref.id, &adopted
		}
	}
	for _, id := range news.removed {
		v.remove(id)
	}
}

func (v *view) remove(id string) {
	if i := v.claims.index(id); i >= 0 {
		v.claims = slices.Delete(v.claims, i, i+1)
	}
}

// upTo returns the queue up to and including the claim with the token, or nil.
func (v *view) upTo(token int64) queue {
	if i := v.claims.withToken(token); i >= 0 {
		return v.claims[:i+1]
	}
	return nil
}

// lastHolder is the highest token that holds, or 0.
func (v *view) lastHolder() int64 {
	if n := v.claims.holders(); n > 0 {
		return v.claims[n-1].token
	}
	return 0
}

// serverTime estimates the server's clock, and localTime is its inverse.
func (v *view) serverTime(t time.Time) time.Time { return v.readAt.Add(t.Sub(v.seenAt)) }
func (v *view) localTime(t time.Time) time.Time  { return v.seenAt.Add(t.Sub(v.readAt)) }
