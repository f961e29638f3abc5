package runnertest

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/replay"
	"github.com/tenure/tenure/runner/internal/store"
)

// faults has the errors that steps are to return instead of executing.
type faults struct {
	mu     sync.Mutex
	byStep map[string][]error
}

func (f *faults) add(step string, errs []error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.byStep == nil {
		f.byStep = map[string][]error{}
	}
	f.byStep[step] = append(f.byStep[step], errs...)
}

func (f *faults) step(ctx context.Context, name string, next func(context.Context) error) (err error) {
	f.mu.Lock()
	if errs := f.byStep[name]; len(errs) > 0 {
		err, f.byStep[name] = errs[0], errs[1:]
	}
	if f.mu.Unlock(); err != nil {
		return err
	}
	return next(ctx)
}

// A checker looks for jobs that are not safe to resume.
type checker struct {
	replay bool
	// racing counts the waits that have completed, and are being held back.
	racing atomic.Int32
}

func (c *checker) stored(ctx context.Context, memo store.Step) error {
	p, err := replay.From(ctx)
	switch {
	case err != nil:
		return err
	case !memo.Due.IsZero() && ctx.Done() != p.Context().Done() && !p.OnOwnGoroutine():
		return c.checkRace(ctx, p, memo)
	case c.replay:
		return p.Yield()
	}
	return nil
}

// checkRace holds back a wait that may be one side of a race, so that any other side completes too,
// and that one for longer. If the job cancels it meanwhile, it has picked a winner by chance.
func (c *checker) checkRace(ctx context.Context, p *replay.Pass, memo store.Step) error {
	const hold = 25 * time.Millisecond
	place := c.racing.Add(1)
	defer c.racing.Add(-1)
	if place == 1 {
		time.Sleep(hold)
		return nil
	}
	select {
	case <-time.After(4 * hold):
	case <-ctx.Done():
		if errors.Is(context.Cause(ctx), context.Canceled) {
			return p.Misuse(failure.Invalid("wait %q lost a race although it had completed, and could win it in a later attempt; use Select", memo.Name))
		}
	}
	return nil
}
