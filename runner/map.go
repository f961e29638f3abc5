package runner

import (
	"context"
	"fmt"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/replay"
	"github.com/tenure/tenure/runner/internal/store"
)

const (
	maxMapItems = 100_000
	maxParallel = 500
	// maxMapName leaves room for an item's number in the name of its child.
	maxMapName = maxName - 8
)

type mapConfig struct{ parallel int }

// A MapOption configures [Map].
type MapOption func(*mapConfig)

// WithParallel sets how many of a map's children may be unfinished at once, from 1 to 500. The
// default is 10.
func WithParallel(n int) MapOption { return func(c *mapConfig) { c.parallel = n } }

// Map runs job as a child for each input, and returns the results in the order of the inputs. It
// counts as one step, and parks the run while it waits, as [Sleep] does. The child for input 7 is
// named NAME/7. There may be up to 100,000 inputs, and they must be the same in every attempt. The
// results count towards the 4 MiB that a run's steps may take.
//
// When an item fails, Map starts no more items and waits for those under way. It then returns an error
// that names the first failed item and has that item's code. After [Runner.Retry] it retries the
// failed items and goes on. Items that have succeeded do not execute again.
func Map[In, Out any](ctx context.Context, name string, job *Job[In, Out], inputs []In, opts ...MapOption) ([]Out, error) {
	c, err := replay.Enter(ctx, name, store.KindMap)
	if err != nil {
		return nil, err
	}
	defer c.Leave()
	config := mapConfig{parallel: 10}
	apply(&config, opts)
	if err := checkMap(c, config, job, inputs); err != nil {
		return nil, c.Fail(err)
	}
	outputs, err := c.Map(ctx, replay.Map{Items: len(inputs), Parallel: config.parallel, Recode: recode[In], Child: func(item int) (*store.Run, error) {
		input, err := encodeChild(ctx, c, job, inputs[item])
		if err != nil {
			return nil, err
		}
		return job.newRun(ctx, "", input), nil
	}})
	if err != nil {
		return nil, err
	}
	if f := c.Memo.Failure; f != nil {
		return nil, fmt.Errorf("map %q: %w", name, fromFailure(f))
	}
	results := make([]Out, len(outputs))
	for item, output := range outputs {
		if results[item], err = load[Out](c.Pass(), "its stored result", output); err != nil {
			return nil, c.Fail(fmt.Errorf("item %d: %w", item, err))
		}
	}
	return results, nil
}

func checkMap[In, Out any](c *replay.Call, config mapConfig, job *Job[In, Out], inputs []In) error {
	switch {
	case len(inputs) > maxMapItems:
		return failure.TooLarge("it has %d inputs, and the limit is %d; map over batches of them", len(inputs), maxMapItems)
	case config.parallel < 1 || config.parallel > maxParallel:
		return failure.Invalid("WithParallel: %d must be between 1 and %d", config.parallel, maxParallel)
	case len(c.Memo.Name) > maxMapName:
		return failure.Invalid("its name is %d bytes, and the limit for a map is %d", len(c.Memo.Name), maxMapName)
	case !c.Memo.Due.IsZero(): // An earlier attempt has checked the inputs.
		return nil
	}
	for item, in := range inputs {
		if _, err := encodeCall(job, in); err != nil {
			return fmt.Errorf("item %d: %w", item, err)
		}
	}
	return nil
}
