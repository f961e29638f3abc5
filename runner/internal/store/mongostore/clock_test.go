package mongostore

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/internal/faultnet"
	"github.com/tenure/tenure/internal/mongotest"
)

const day = 24 * time.Hour

// A machine has a network that can fail, and a wall clock that can be set forward by a day.
type machine struct {
	clock   *ServerClock
	network *faultnet.Network
	stepped atomic.Bool
}

func newMachine(t *testing.T) *machine {
	t.Helper()
	m := &machine{network: faultnet.New()}
	m.clock = &ServerClock{db: mongotest.DB(t, m.network.Options()), read: func() reading {
		now := readClocks()
		if m.stepped.Load() {
			now.wall = now.wall.Add(day)
		}
		return now
	}}
	t.Cleanup(m.network.Heal)
	check(t, m.clock.Sync(t.Context()))
	return m
}

// checkLatest relies on the server's clock being this machine's real one.
func (m *machine) checkLatest(t *testing.T) {
	t.Helper()
	before := time.Now()
	latest, err := m.clock.Latest(t.Context())
	check(t, err)
	if ahead := latest.Sub(before); ahead < 0 || ahead > time.Hour {
		t.Errorf("the upper bound is %v ahead of the server", ahead)
	}
}

func TestAJumpGivesNoUpperBoundUntilTheServerAnswers(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.network.Drop()
	m.checkLatest(t)

	m.stepped.Store(true)
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if latest, err := m.clock.Latest(ctx); !driver.Transient(err) {
		t.Errorf("Latest = %v, %v, want an error that is worth a retry", latest, err)
	}
	m.network.Heal()
	m.checkLatest(t)
}

func TestAJumpWhileTheServerIsAskedIsNotTakenForASlowReply(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	read := m.clock.read
	m.clock.read = func() reading {
		defer m.stepped.Store(true) // after the reading that comes before the request
		return read()
	}
	check(t, m.clock.Sync(t.Context()))
	m.checkLatest(t)
}

func TestTheTimeOfASuspendCountsTowardsTheUpperBound(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	// The sample is a day old by every clock but the monotonic one.
	c := m.clock
	c.sampled.wall, c.low, c.high = c.sampled.wall.Add(-day), c.low.Add(-day), c.high.Add(-day)
	m.checkLatest(t)
}
