package node

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tenure/tenure/runner/internal/attempt"
	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/wake"
)

// A rescuer deals with the runs that no node would come to in the usual way.
type rescuer struct {
	site           *site
	lapses, strays *wake.Alarm
	claims         *claimer
	peers          *peers
	pauses         *pauses
	reprieve       reprieve
}

// RunLapses settles attempts whose leases have lapsed, until the node drains.
func (r *rescuer) RunLapses() {
	r.site.poller.Loop(r.site.taking, "look for lost attempts", r.lapses, r.site.poller.Idle, r.settleLapsed)
}

// RunStrays ends cancelled and failed runs whose jobs are paused, have a rate or nobody has, and passes on results
// that an older node could not, until the node drains.
func (r *rescuer) RunStrays() {
	idle := func() time.Duration {
		if r.peers.anyOlder() {
			return min(r.site.poller.Interval, time.Second)
		}
		return r.site.poller.Interval
	}
	r.site.poller.Loop(r.site.taking, "look for stray runs", r.strays, idle, func(ctx context.Context) error {
		return errors.Join(r.endAbandoned(ctx), r.relay(ctx))
	})
}

func (r *rescuer) search(by time.Time) store.Search {
	return store.Search{Jobs: r.site.Catalog().Names(), By: by, Except: r.claims.skipped(), Limit: maxClaim}
}

func (r *rescuer) settleLapsed(ctx context.Context) error {
	s := r.site
	found, err := s.Store.Lapsing(ctx, r.search(s.clock.Now().Add(s.poller.Idle())))
	// This node's own attempts settle themselves, and know what they got done during an outage.
	lapsed := slices.DeleteFunc(dueNow(found, s.clock.Now(), r.lapses), func(run store.Candidate) bool { return r.claims.attempts.holds(run.ID) })
	if lapsed = r.reprieve.due(lapsed, s.Catalog(), s.clock.Now(), s.ttl.Duration()); len(lapsed) == 0 {
		return err
	}
	r.lapses.Ring()
	return r.claims.settle(lapsed, []store.Queue{store.Held}, (*attempt.Attempt).SettleLost)
}

// endAbandoned gives a node that has the job a second to do it first.
func (r *rescuer) endAbandoned(ctx context.Context) error {
	now := r.site.clock.Now()
	search := r.search(now)
	search.Queues, search.Jobs = store.UnclaimedQueues(), r.pauses.without(search.Jobs)
	jobs := r.site.Catalog().Jobs
	search.Jobs = slices.DeleteFunc(search.Jobs, func(name string) bool { return jobs[name] == nil || hasRate(jobs[name]) })
	found, err := r.site.Store.Abandoned(ctx, search)
	for i := range found {
		found[i].Due = found[i].Due.Add(time.Second)
	}
	if found = dueNow(found, now, r.strays); len(found) == 0 {
		return err
	}
	r.strays.Set(now.Add(time.Second)) // They may go on to unwind.
	return r.claims.settle(found, search.Queues, (*attempt.Attempt).Execute)
}

func (r *rescuer) relay(ctx context.Context) error {
	const most = 100
	s := r.site
	ids, err := s.Store.Unrelayed(ctx, most, r.peers.anyOlder())
	if len(ids) == most {
		r.strays.Ring()
	}
	for _, id := range ids {
		child, err := s.Store.Get(ctx, id)
		if err == nil && child.Ended() {
			err = s.Env.Runs.Report(ctx, child)
		}
		if err != nil && !errors.Is(err, store.ErrNotFound) && !errors.Is(err, store.ErrUnreadable) {
			return err
		}
	}
	return err
}
