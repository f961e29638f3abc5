package mongolock

import (
	"cmp"
	"slices"
	"time"

	"github.com/tenure/tenure/internal/times"
)

// A batch is one atomic write to a name. It does what its removals, then its
// extensions and then its requests would do one by one, at one instant. No two
// of its extensions, and no two of its requests, name the same id.
type batch struct {
	name       string
	removals   []string // claim ids
	extensions []extension
	requests   []request
}

func (b batch) size() int { return len(b.removals) + len(b.extensions) + len(b.requests) }

// A claimRef is all that it takes to act on a claim.
type claimRef struct {
	name  string
	id    string
	token int64
}

// A request asks for a new claim. It is refused if the queue is full, or if it
// cannot wait and would have to.
type request struct {
	share
	id           string
	owner, value string
	holding      []claimKey
	try          bool
	ttl          time.Duration // if it holds at once
	waiterTTL    time.Duration // if it has to wait
}

// An extension asks for a usable claim to last for at least ttl from now.
type extension struct {
	claimRef
	ttl time.Duration

	// holds says that the claim has held for heldFor, to be recorded if it is not yet.
	holds   bool
	heldFor time.Duration

	adoption *adoption
}

// An adoption first moves a claim from another id to the extension's.
type adoption struct {
	fromID string
	owner  string
	value  string // empty to keep the old one
}

// ids lists the ids under which the extension may find its claim.
func (e extension) ids() []string {
	if e.adoption != nil {
		return []string{e.id, e.adoption.fromID}
	}
	return []string{e.id}
}

// A result is what a store says of a batch.
type result struct {
	rec    *record  // afterwards; it may be nil if the batch had only removals
	absent []string // the removals that found no claim
}

// changedBy reports whether b certainly changed the document. Only then is the
// result durable: a write that changes nothing is acknowledged without a majority.
func (r result) changedBy(b batch) bool {
	return len(r.absent) < len(b.removals) ||
		slices.ContainsFunc(b.requests, func(req request) bool { return r.rec.claims.index(req.id) >= 0 }) ||
		slices.ContainsFunc(b.extensions, func(e extension) bool {
			_, why := r.rec.usable(e.claimRef)
			return why == nil
		})
}

// apply is the meaning of a batch, which writePipeline restates for the server.
// It leaves before as it is.
func (b batch) apply(before *record) result {
	after := &record{name: b.name, fenceToken: before.fenceToken, now: before.now}
	res := result{rec: after}
	for _, id := range b.removals {
		if before.claims.index(id) < 0 {
			res.absent = append(res.absent, id)
		}
	}
	kept := slices.DeleteFunc(slices.Clone(before.claims), func(c *claim) bool { return slices.Contains(b.removals, c.id) })
	after.claims = kept.liveAt(after.now)
	for _, e := range b.extensions {
		after.extend(e)
	}
	for _, req := range b.requests {
		after.enqueue(req)
	}
	if len(b.extensions) == 0 && after.fenceToken == before.fenceToken {
		after.claims = kept // Expired claims are dropped only on behalf of one that stays.
	}
	return res
}

func (r *record) extend(e extension) {
	i := r.claims.withToken(e.token)
	if i < 0 || r.claims[i].revoked || !slices.Contains(e.ids(), r.claims[i].id) {
		return
	}
	c := *r.claims[i]
	c.id, c.expiresAt = e.id, times.Latest(c.expiresAt, r.now.Add(e.ttl))
	if e.holds && c.acquiredAt.IsZero() {
		c.acquiredAt = r.now.Add(-e.heldFor)
	}
	if a := e.adoption; a != nil {
		c.owner, c.value = a.owner, cmp.Or(a.value, c.value)
	}
	r.claims[i] = &c
}

func (r *record) enqueue(req request) {
	if r.claims.index(req.id) >= 0 {
		// A repeat leaves the claim as it is, and uses up a token so as to be a change.
		r.fenceToken++
		return
	}
	c := &claim{
		share: req.share, id: req.id, token: r.fenceToken + 1, owner: req.owner, value: req.value,
		holding: req.holding, queuedAt: r.now, expiresAt: r.now.Add(req.waiterTTL),
	}
	q := append(r.claims, c) //nolint:gocritic // It is kept only if the claim is admitted.
	holds := q.lastHolds()
	if len(q) > maxClaims || (req.try && !holds) {
		return
	}
	if holds {
		c.acquiredAt, c.expiresAt = r.now, r.now.Add(req.ttl)
	}
	r.fenceToken, r.claims = c.token, q
}

// longestTTL is the longest that the batch can make a claim last.
func (b batch) longestTTL() (ttl time.Duration) {
	for _, e := range b.extensions {
		ttl = max(ttl, e.ttl)
	}
	for _, req := range b.requests {
		ttl = max(ttl, req.ttl)
	}
	return ttl
}

// changeFrom is the news that the step from before to r makes.
func (r *record) changeFrom(before *record) (news change) {
	for _, c := range before.claims {
		if i := r.claims.withToken(c.token); i < 0 || r.claims[i].id != c.id {
			news.removed = append(news.removed, c.id)
		}
	}
	for _, c := range r.claims {
		if i := before.claims.withToken(c.token); i < 0 || before.claims[i].id != c.id {
			news.added = append(news.added, claimRef{id: c.id, token: c.token})
		}
	}
	return news
}
