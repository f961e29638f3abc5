package runner

import (
	"context"
	"fmt"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/replay"
	"github.com/tenure/tenure/runner/internal/store"
)

// A Query is the name of state of type T that runs publish. Declare it once for both sides:
//
//	const status = runner.Query[Status]("status")
type Query[T any] string

// Set publishes v, of up to 64 KiB, in one write. It is not a step, and takes no name. While the job
// only replays calls that it has made before, Set writes nothing, so a reader never sees the value go
// back. A value stays through [Continue]. A run has up to 16 queries.
//
// Call it between steps. Inside one it fails the run, as does a value that cannot be stored.
func (q Query[T]) Set(ctx context.Context, v T) error {
	p, err := replay.From(ctx)
	if err != nil {
		return fmt.Errorf("set query %.140q: %w", string(q), err)
	}
	value, err := pack(p.Env().Codec, "the value", v, maxProgress)
	if bad := failure.CheckName("query name", string(q), maxName); bad != nil {
		err = failure.Invalid("%v", bad)
	}
	if err != nil {
		return p.Misuse(fmt.Errorf("query %.140q: %w", string(q), err))
	}
	return p.SetQuery(ctx, string(q), value)
}

// Get returns what the run has published last. It needs no node, and works until the run's retention
// has passed. It returns [ErrNotFound] if there is no such run, or it has published nothing yet.
func (q Query[T]) Get(ctx context.Context, r *Runner, runID string) (T, error) {
	var v T
	run, err := r.backend.Store.GetOutcome(ctx, runID)
	if err == nil {
		err = fmt.Errorf("%w: the run has not set it", ErrNotFound)
		if stored, set := run.Queries[store.KeyOf(string(q))]; set {
			v, err = unpack[T](r.env.Codec, "the value", stored.Value)
		}
	}
	if err != nil {
		return v, fmt.Errorf("query %.140q of run %.300q: %w", string(q), runID, err)
	}
	return v, nil
}
