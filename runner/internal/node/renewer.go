package node

import (
	"context"
	"slices"
	"time"

	"github.com/tenure/tenure/runner/internal/attempt"
	"github.com/tenure/tenure/runner/internal/store"
)

// maxRenewal is the most leases that one command renews.
const maxRenewal = 1000

// A renewer keeps the leases of all this node's attempts, each renewed at about a third of the TTL.
type renewer struct {
	site     *site
	attempts *attempts
}

// Run works until the node has stopped.
func (r renewer) Run() {
	ticker := time.NewTicker(r.site.ttl.Duration() / 12)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-r.site.writes.Done():
			return
		}
		due := slices.DeleteFunc(r.attempts.all(), func(a *attempt.Attempt) bool { return !a.Lease.WantsRenewal() })
		for attempts := range slices.Chunk(due, maxRenewal) {
			r.renew(attempts)
		}
	}
}

func (r renewer) renew(attempts []*attempt.Attempt) {
	s, ttl := r.site, r.site.ttl.Duration()
	holds := make([]store.Hold, len(attempts))
	for i, a := range attempts {
		holds[i] = a.Lease.Hold
	}
	// Short tries find a new primary in time, where one long call would wait for the old.
	ctx, cancel := context.WithTimeout(s.writes, max(ttl/10, min(ttl/2, 2*time.Second)))
	defer cancel()
	sent := time.Now()
	until, err := s.clock.Latest(ctx)
	var standings []*store.Standing
	if until = until.Add(ttl); err == nil {
		standings, err = s.Store.Renew(ctx, holds, until)
	}
	if err != nil {
		s.log.Debug("cannot renew leases", "error", err)
		return
	}
	byID := standingsByID(standings)
	for _, a := range attempts {
		switch now := byID[a.Lease.Hold.ID]; {
		case a.Lease.Superseded(now.Claim, now.Claims):
			a.Lease.Lose()
		case now.Claim == a.Lease.Hold.Claim && now.Queue == store.Held && !now.Due.Before(until):
			a.Lease.Confirm(sent)
			a.Journal.Notice(now.Version)
		}
	}
}

func standingsByID(standings []*store.Standing) map[string]store.Standing {
	byID := make(map[string]store.Standing, len(standings))
	for _, s := range standings {
		byID[s.ID] = *s
	}
	return byID
}
