package runner

import (
	"context"
	"fmt"
	"time"

	"github.com/tenure/tenure/runner/internal/lease"
	"github.com/tenure/tenure/runner/internal/replay"
	"github.com/tenure/tenure/runner/internal/store"
)

// An Attempt is what a job can know about the attempt that it executes in.
type Attempt struct {
	RunID, Job, Node string
	// Number is 1, plus the attempts that have failed. Parking and deploys do not raise it.
	Number int
	// Schedule and Tick are set in a scheduled run. The tick of a triggered run is when it was
	// triggered.
	Schedule string
	Tick     time.Time
	// Token is set in a scheduled run. It is a fence token, higher than that of every attempt of the
	// schedule that ended or was lost before this one began.
	Token int64
	// Generation is how often the run has called [Continue].
	Generation int
	// StepAttempt is 1 in a step's first try, 2 in its second, and so on. It is 0 outside a step.
	StepAttempt int

	lease *lease.Lease
}

// Current returns the attempt that ctx belongs to, and false outside a run.
func Current(ctx context.Context) (Attempt, bool) {
	p, err := replay.From(ctx)
	if err != nil {
		return Attempt{}, false
	}
	current := Attempt{Token: p.Lease().Token, lease: p.Lease()}
	try, _ := replay.Inside(ctx)
	current.StepAttempt = try.Number
	p.View(func(run *store.Run) {
		current.Generation = run.Generation
		current.RunID, current.Job, current.Node, current.Number = run.ID, run.Job, run.Node, run.AttemptNumber()
		if run.Origin != nil {
			current.Schedule, current.Tick = run.Origin.Schedule, run.Origin.Tick
		}
	})
	return current, true
}

// ValidUntil returns the local time before which no other node can take the run over, nor the
// leadership if the run needs it. It moves on with every renewal, and is past once a lease is lost.
// It is for work that the job's context cannot stop, such as another process.
func (at Attempt) ValidUntil() time.Time {
	if at.lease == nil {
		return time.Time{}
	}
	return at.lease.ValidUntil()
}

// Heartbeat stores progress, of up to 64 KiB, for [LastProgress] and the run's history, and restarts
// the heartbeat timeout. Each call is one write. It still works after the attempt's context has
// ended, so that a job can say how far it got, and returns [ErrHalted] once the attempt is settled.
func Heartbeat[T any](ctx context.Context, progress T) error {
	p, err := replay.From(ctx)
	if err != nil {
		return fmt.Errorf("heartbeat: %w", err)
	}
	value, err := pack(p.Env().Codec, "the progress", progress, maxProgress)
	if err != nil {
		return fmt.Errorf("heartbeat: %w", err)
	}
	if !p.Heartbeat(value) {
		return p.Halted()
	}
	return nil
}

// LastProgress returns what the run last gave to [Heartbeat], in this attempt or an earlier one, and
// the zero value if it has given nothing.
func LastProgress[T any](ctx context.Context) (T, error) {
	var none T
	p, err := replay.From(ctx)
	if err != nil {
		return none, fmt.Errorf("last progress: %w", err)
	}
	var progress *store.Progress
	p.View(func(run *store.Run) { progress = run.Progress })
	if progress == nil {
		return none, nil
	}
	return load[T](p, "the stored progress", progress.Value)
}
