package runner

import (
	"context"
	"time"

	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/runner/internal/wake"
	"github.com/tenure/tenure/semaphore"
)

// A permit lets one attempt of a job with a cluster limit execute.
type permit struct {
	*mongolock.Lease
	release func()
}

// seekPermits takes a job with a cluster limit away from the dispatcher for as long as it has due
// runs, so that waiting for its permits holds up no other job.
func (w *worker) seekPermits(def *definition) {
	w.mu.Lock()
	seeking := w.seeking[def.name]
	w.seeking[def.name] = true
	w.mu.Unlock()
	if seeking {
		return
	}
	w.spawn(func() {
		what := "claim runs of " + def.name
		for more := true; more && w.registry.job(def.name) == def; {
			var err error
			if more, err = w.claimWithPermit(def); w.taking.Err() != nil {
				break
			}
			if w.report(what, err); err != nil {
				more = wake.Pause(w.taking, min(w.config.TTL/10, time.Second))
			}
		}
		w.forgetTrouble(what)
		w.mu.Lock()
		delete(w.seeking, def.name)
		w.mu.Unlock()
		w.dispatching.Ring()
	})
}

// claimWithPermit waits for a permit and a slot, and claims one run. It reports whether one was due.
func (w *worker) claimWithPermit(def *definition) (bool, error) {
	sem, err := semaphore.New(w.locks, "job:"+def.name, def.limit, semaphore.WithTTL(w.config.TTL), semaphore.WithOwner(w.config.Node))
	if err != nil {
		return false, err
	}
	lease, err := sem.Acquire(w.taking, 1)
	if err != nil {
		return false, err
	}
	p := &permit{Lease: lease, release: func() { _ = lease.Release(w.writes) }} // or else it lapses
	select {
	case w.slots <- struct{}{}:
	case <-time.After(time.Second): // A node that is full lets the others have the permit.
		p.release()
		return true, nil
	case <-w.taking.Done():
		p.release()
		return false, nil
	}

	ctx, cancel := context.WithTimeout(w.taking, w.writeTimeout())
	defer cancel()
	claimed := 0
	due, err := w.dueRuns(ctx, w.dispatching, w.readyQueues(), []string{def.name}, 1)
	if len(due) > 0 && w.registry.job(def.name) == def { // A reload may have come during the wait.
		claimed, err = w.claim([]string{due[0].ID}, map[string]*definition{def.name: def}, p)
	}
	if claimed == 0 {
		w.freeSlot()
		p.release()
	}
	return len(due) > 0, err
}
