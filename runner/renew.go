package runner

import (
	"context"
	"slices"
	"time"

	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/wake"
)

// maxRenewal is the most leases that one command renews.
const maxRenewal = 1000

// renew keeps the leases of all this node's attempts, each renewed at about a third of the TTL.
func (w *worker) renew() {
	ttl := w.config.TTL
	ticker := time.NewTicker(ttl / 12)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-w.writes.Done():
			return
		}
		due := slices.DeleteFunc(w.held(), func(a *attempt) bool {
			a.mu.Lock()
			defer a.mu.Unlock()
			return a.leaseLeft() <= 0 || time.Since(a.renewed) < ttl/4
		})
		for attempts := range slices.Chunk(due, maxRenewal) {
			w.renewTogether(attempts)
		}
	}
}

func (w *worker) renewTogether(attempts []*attempt) {
	holds := make([]store.Hold, len(attempts))
	for i, a := range attempts {
		holds[i] = a.hold
	}
	// Short tries find a new primary in time, where one long call would wait for the old.
	ctx, cancel := context.WithTimeout(w.writes, max(w.config.TTL/10, min(w.config.TTL/2, 2*time.Second)))
	defer cancel()
	sent := time.Now()
	until := w.clock.Latest().Add(w.config.TTL)
	standings, err := w.db.Renew(ctx, holds, until)
	if err != nil {
		w.log.Debug("cannot renew leases", "error", err)
		return
	}
	byID := standingsByID(standings)
	for _, a := range attempts {
		switch s := byID[a.hold.ID]; {
		case a.superseded(s.Claim, s.Claims):
			a.lose()
		case s.Claim == a.hold.Claim && s.Queue == store.Held && !s.Due.Before(until):
			a.confirm(sent)
			a.notice(s.Version)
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

// checkMail looks for messages to running attempts that no event has told of: all the time while
// there is no change stream, and once when one has opened.
func (w *worker) checkMail(ctx context.Context) error {
	if w.live.Load() && !w.mailMissed.Load() {
		return nil
	}
	w.mailMissed.Store(false)
	w.posts.Add(1) // for a claim that is on its way
	for attempts := range slices.Chunk(w.held(), maxRenewal) {
		ids := make([]string, len(attempts))
		for i, a := range attempts {
			ids[i] = a.hold.ID
		}
		standings, err := w.db.Standings(ctx, ids)
		if err != nil {
			w.mailMissed.Store(true)
			return err
		}
		byID := standingsByID(standings)
		for _, a := range attempts {
			a.notice(byID[a.hold.ID].Version)
		}
	}
	return nil
}

// notice makes the attempt read its run again if that has had more messages than it has seen.
func (a *attempt) notice(version int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if version > a.run.Version {
		wake.Nudge(a.posted)
	}
}
