package mongolock

import (
	"cmp"
	"slices"
	"time"
)

// A share is how much of a name a claim takes.
type share struct {
	Weight int64
	Limit  int64 // 0 for none
}

// plus is what s and other take together.
func (s share) plus(other share) share {
	s.Weight += other.Weight
	if s.Limit == 0 || (other.Limit != 0 && other.Limit < s.Limit) {
		s.Limit = other.Limit
	}
	return s
}

func (s share) fits() bool { return s.Limit == 0 || s.Weight <= s.Limit }

// covers reports whether a holder of s excludes all that a holder of other would.
func (s share) covers(other share) bool {
	alone := s.Weight == s.Limit
	return alone || (s.Limit == other.Limit && s.Weight >= other.Weight)
}

// A claim is one holder's or waiter's entry in a name's document. One that a
// store has returned never changes, so it can be shared.
type claim struct {
	share
	id         string // the secret that lets its bearer extend and release
	token      int64
	owner      string
	value      string
	queuedAt   time.Time
	acquiredAt time.Time // zero until the claim is recorded as holding
	expiresAt  time.Time
	revoked    bool
	holding    []claimKey // what the caller held when it queued
}

// A claimKey identifies a claim without giving power over it.
type claimKey struct {
	Name  string `bson:"name"`
	Token int64  `bson:"token"`
}

// A queue is the claims on one name, in the order of their tokens.
type queue []*claim

// holders is the rule. A claim holds when, counting it and all before it, the
// weights add up to no more than the smallest limit among them. Those that
// hold are a prefix of the queue; holders returns its length.
func (q queue) holders() int {
	var total share
	for i, c := range q {
		if total = total.plus(c.share); !total.fits() {
			return i
		}
	}
	return len(q)
}

// lastHolds reports whether the last claim, and so every claim, holds.
func (q queue) lastHolds() bool { return q.holders() == len(q) }

// mustLeave is at least how many claims have to go before the last one holds.
func (q queue) mustLeave() int {
	last := q[len(q)-1]
	if last.Limit == 0 {
		return 0
	}
	// Every claim weighs at least 1.
	return max(len(q)-1-int(last.Limit-last.Weight), 0)
}

// lastHoldsAt returns when enough of the others will have expired, unless they
// are renewed, for the last claim to hold. It is zero if that claim holds now.
func (q queue) lastHoldsAt() time.Time {
	total, ahead := q[len(q)-1].share, q[:len(q)-1]
	byExpiry := func(a, b *claim) int { return a.expiresAt.Compare(b.expiresAt) }
	if len(ahead) > 0 && total.Weight == total.Limit {
		return slices.MaxFunc(ahead, byExpiry).expiresAt
	}
	for _, c := range slices.Backward(slices.SortedFunc(slices.Values(ahead), byExpiry)) {
		if total = total.plus(c.share); !total.fits() {
			return c.expiresAt
		}
	}
	return time.Time{}
}

// index returns the position of the claim with the given id, or -1.
func (q queue) index(id string) int {
	return slices.IndexFunc(q, func(c *claim) bool { return c.id == id })
}

// withToken returns the position of the claim with the given token, or -1.
func (q queue) withToken(token int64) int {
	if i, found := slices.BinarySearchFunc(q, token, func(c *claim, token int64) int { return cmp.Compare(c.token, token) }); found {
		return i
	}
	return -1
}

// liveAt returns a copy of q without the claims that have expired by now.
func (q queue) liveAt(now time.Time) queue {
	return slices.DeleteFunc(slices.Clone(q), func(c *claim) bool { return !c.expiresAt.After(now) })
}

// A record is a name's document as one command saw it.
type record struct {
	name       string
	fenceToken int64
	claims     queue
	expiresAt  time.Time // the document's, if it was read
	now        time.Time // the server's clock
}

// usable returns the claim that ref names, or why it cannot be extended.
func (r *record) usable(ref claimRef) (*claim, error) {
	i := r.claims.withToken(ref.token)
	switch {
	case i < 0 || r.claims[i].id != ref.id || !r.claims[i].expiresAt.After(r.now):
		return nil, errVanished
	case r.claims[i].revoked:
		return nil, ErrRevoked
	}
	return r.claims[i], nil
}
