package runner

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/runner/internal/schedule"
	"github.com/tenure/tenure/runner/internal/store"
)

const electionName = "leader"

// An office is this node's term as leader.
type office struct {
	*worker
	term     leader.Term
	attempts sync.WaitGroup // of leader-only runs, and claims that may get some
}

// lead fires ticks until the term ends or the node drains. It returns, and so lets the node resign,
// when the last leader-only attempt has ended.
func (w *worker) lead(ctx context.Context, term leader.Term) error {
	o := &office{worker: w, term: term}
	w.tenure.Store(&term)
	defer w.tenure.Store(nil)
	w.office.Store(o)
	w.wakeAll()
	w.firer.Run(ctx, term)
	w.forgetTrouble("fire ticks")
	w.mu.Lock()
	w.office.Store(nil)
	w.mu.Unlock()
	o.attempts.Wait()
	return nil
}

// enterOffice returns the office if this node leads. The caller must then call attempts.Done.
func (w *worker) enterOffice() *office {
	w.mu.Lock()
	defer w.mu.Unlock()
	o := w.office.Load()
	if o == nil || o.term.Err() != nil {
		return nil
	}
	o.attempts.Add(1)
	return o
}

func (r *Runner) scheduleConfig() schedule.Config {
	return schedule.Config{
		Store: r.db, Clock: r.clock, Log: r.log,
		Declared: func() schedule.Declarations { return r.registry.current.Load().schedules },
		Announce: func(e store.Event) {
			if w := r.worker.Load(); w != nil {
				w.hear(e)
			}
		},
	}
}

func (w *worker) newFirer() *schedule.Firer {
	return schedule.NewFirer(schedule.FirerConfig{
		Config: w.scheduleConfig(), Count: w.telemetry.countTicks,
		Poll: w.patience, Timeout: w.writeTimeout(), Backoff: min(w.config.TTL/10, time.Second),
		Report: func(err error) { w.report("fire ticks", err) },
		Cancel: func(ctx context.Context, id string) error {
			if err := w.cancel(ctx, id); !errors.Is(err, ErrEnded) && !errors.Is(err, ErrNotFound) {
				return err
			}
			return nil
		},
	})
}
