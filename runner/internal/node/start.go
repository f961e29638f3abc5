package node

import (
	"context"
	"time"

	"github.com/google/uuid"

	"github.com/tenure/tenure/runner/internal/attempt"
	"github.com/tenure/tenure/runner/internal/lifecycle"
	"github.com/tenure/tenure/runner/internal/store"
)

// Started is what came of StartHere.
type Started struct {
	store.Inserted
	// Result is set if the run's first attempt is this node's.
	Result *Handoff
	Err    error
}

// A Handoff passes a result from an attempt to the caller that started it in the same process.
type Handoff struct {
	Done chan struct{}
	// Output is set before Done is closed, if the run has succeeded.
	Output string
}

// StartHere stores a new run as claimed by this node, which saves the round trips of a claim. It
// returns nil if the run must go through the queue.
func (n *Node) StartHere(ctx context.Context, pending *store.Run) <-chan Started {
	s := n.site
	job := s.Catalog().Jobs[pending.Job]
	if job == nil || pending.Due.After(pending.CreatedAt) {
		return nil
	}
	t := n.admission.admitNew(ctx, job, pending)
	if t == nil {
		return nil
	}
	result := make(chan Started, 1)
	run, sent := *pending, time.Now()
	now, err := s.Env.Runs.Moment(ctx)
	if err != nil || !n.attempts.spawn(func() {
		defer t.giveBack()
		move, _ := lifecycle.Next(&run, lifecycle.Event{Kind: lifecycle.Claimed, Moment: now}) // A new run is queued.
		move.Apply(&run)
		run.Lease = store.Lease{Claim: uuid.NewString(), Claims: 1, Node: s.Name, ClaimedAt: run.CreatedAt}
		a, handoff := n.attempts.add(job, &run, sent), &Handoff{Done: make(chan struct{})}
		a.Lease.Depend(t.guards...)
		var settled *store.Run
		if n.insertClaimed(a, run, handoff, result) {
			if settled = a.Execute(); settled != nil {
				handoff.Output = settled.Output
			}
		}
		n.dispatcher.claims.finish(a, settled)
		close(handoff.Done)
	}) {
		t.giveBack()
		return nil
	}
	return result
}

// insertClaimed answers the caller of Start, and reports whether the run is this node's.
func (n *Node) insertClaimed(a *attempt.Attempt, run store.Run, handoff *Handoff, result chan<- Started) bool {
	s := n.site
	results, err := s.Store.Insert(s.writes, []*store.Run{&run})
	if err == nil {
		// The driver may have sent the insert twice.
		if old := results[0].Existing; old != nil && old.Hold() != a.Lease.Hold {
			result <- Started{Inserted: results[0]}
			return false
		}
		result <- Started{Result: handoff}
		return true
	}
	result <- Started{Err: err}
	var stored *store.Run
	err = s.ttl.Persist(s.taking, func(ctx context.Context) (err error) {
		stored, err = s.Store.Get(ctx, run.ID)
		return err
	})
	return err == nil && stored.Hold() == a.Lease.Hold
}
