package node

import (
	"context"

	"github.com/tenure/tenure/runner/internal/order"
	"github.com/tenure/tenure/runner/internal/store"
)

// A batch is the runs that are admitted for one claim. It implements order.Batch.
type batch struct {
	admission *admission
	catalog   *Catalog
	room      int
	bytes     int
	runs      []admittedRun
	// fullJobs has the jobs that met a limit.
	fullJobs map[string]bool
}

// newBatch begins a batch of up to size runs. The one before must have been claimed or given back.
func (a *admission) newBatch(c *Catalog, size int) *batch {
	a.keys.reset()
	a.rates.reset()
	return &batch{admission: a, catalog: c, room: size, fullJobs: map[string]bool{}}
}

// Room implements order.Batch.
func (b *batch) Room() int { return b.room }

// Offer implements order.Batch.
func (b *batch) Offer(ctx context.Context, runs []store.Candidate) ([]order.Verdict, error) {
	if err := b.admission.read(ctx, b.catalog, runs); err != nil {
		return nil, err
	}
	verdicts := make([]order.Verdict, len(runs))
	for i, run := range runs {
		if b.room == 0 || len(b.runs) > 0 && b.bytes+run.Size > maxClaimBytes {
			b.room = 0
			break
		}
		t, verdict := b.admission.admit(b.catalog.Jobs[run.Job], run)
		if t == nil && b.admission.slots.room(nil) == 0 {
			b.room = 0
			break
		}
		if verdicts[i] = verdict; t != nil {
			b.runs, b.room, b.bytes = append(b.runs, admittedRun{run, t}), b.room-1, b.bytes+run.Size
		} else if verdict == order.JobFull {
			b.fullJobs[run.Job] = true
		}
	}
	return verdicts, b.admission.rates.postpone(ctx)
}
