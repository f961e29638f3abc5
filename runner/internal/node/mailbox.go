package node

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/tenure/tenure/runner/internal/wake"
)

// A mailbox looks for messages to running attempts that no event has told of: all the time while
// there is no change stream, and once when one has opened.
type mailbox struct {
	site     *site
	alarm    *wake.Alarm
	attempts *attempts
	behind   atomic.Bool
}

// Run works until the node has stopped.
func (m *mailbox) Run() {
	m.site.poller.Loop(m.site.writes, "look for messages", m.alarm, m.site.poller.Idle, m.look)
}

func (m *mailbox) missed() {
	m.behind.Store(true)
	m.alarm.Ring()
}

func (m *mailbox) look(ctx context.Context) error {
	switch behind, live := m.behind.Swap(false), m.site.poller.Live(); {
	case live && !behind:
		return nil
	case live: // There will be no next look for the claims that are on their way.
		m.attempts.postedToAny()
	}
	for attempts := range slices.Chunk(m.attempts.all(), maxRenewal) {
		ids := make([]string, len(attempts))
		for i, a := range attempts {
			ids[i] = a.Lease.Hold.ID
		}
		standings, err := m.site.Store.Standings(ctx, ids)
		if err != nil {
			m.behind.Store(true)
			return err
		}
		byID := standingsByID(standings)
		for _, a := range attempts {
			a.Journal.Notice(byID[a.Lease.Hold.ID].Version)
		}
	}
	return nil
}
