package runner

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/internal/times"
	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/store/mongostore"
)

const (
	// A stream of starts puts a debounced run off by at most this many times the first one's delay.
	debounceFactor = 10
	maxDebounce    = 365 * 24 * time.Hour
)

type debounce struct {
	key   string
	delay time.Duration
}

// WithUnique starts a run only if no run of the job that was started with this key is unfinished.
// Otherwise Start returns that run, whatever its input, and changes nothing. The key is up to 256
// bytes. The run gets an id of its own, so the option does not go with [WithID].
func WithUnique(key string) StartOption { return func(c *startConfig) { c.unique = &key } }

// WithDebounce makes one run of a burst of starts of the job with this key. It begins d after the
// last of them, or ten times d after the first if that is sooner. It has the input of the last, and
// the other options of the first. Once a node has taken it up, the next start makes another run.
//
// The key is up to 256 bytes, and d up to a year. The option does not go with [WithID], [WithUnique],
// [WithDelay] or [WithStartTime].
func WithDebounce(key string, d time.Duration) StartOption {
	return func(c *startConfig) { c.debounce = &debounce{key, d} }
}

// merge applies WithUnique and WithDebounce to a new run.
func (c *startConfig) merge(run *store.Run, now time.Time) error {
	switch d := c.debounce; {
	case d != nil && (c.id != nil || c.unique != nil || c.delay != 0 || !c.at.IsZero()):
		return store.Invalid("WithDebounce does not go with WithID, WithUnique, WithDelay or WithStartTime")
	case d != nil && (d.delay <= 0 || d.delay > maxDebounce):
		return store.Invalid("the delay of WithDebounce is %v, and must be above 0 and at most a year", d.delay)
	case d != nil:
		run.Due = store.Ceil(now.Add(d.delay))
		run.MakeDebounced(store.Debounce{Key: d.key, Until: store.Ceil(now.Add(debounceFactor * d.delay))})
		return failure.CheckName("key of WithDebounce", d.key, maxID)
	case c.unique != nil && c.id != nil:
		return store.Invalid("WithUnique does not go with WithID")
	case c.unique != nil:
		run.MakeUnique(*c.unique)
		return failure.CheckName("key of WithUnique", *c.unique, maxID)
	}
	return nil
}

func merges(run *store.Run) bool { return run.Unique != "" || run.Debounce != nil }

// insertMerged stores those of the runs that are unique or debounced, and returns by their groups
// the ids of the runs that stand for them.
func (r *Runner) insertMerged(ctx context.Context, runs []*store.Run) (map[string]string, error) {
	var unique, debounced []*store.Run
	firsts := map[string]*store.Run{}
	for _, run := range runs {
		switch first := firsts[run.Group]; {
		case run.Unique != "":
			unique = append(unique, run)
		case run.Debounce == nil:
		case first != nil:
			first.Input, first.Due = run.Input, times.Earliest(run.Due, first.Debounce.Until)
		default:
			debounced, firsts[run.Group] = append(debounced, run), run
		}
	}
	ids, err := r.backend.Store.InsertUnique(ctx, unique)
	if err != nil {
		return nil, err
	}
	inTransaction := mongostore.InTransaction(ctx)
	more := make([]string, len(debounced))
	var group errgroup.Group
	if group.SetLimit(16); inTransaction {
		group.SetLimit(1) // A session is not for concurrent use.
	}
	for i, run := range debounced {
		group.Go(func() (err error) {
			more[i], err = r.backend.Store.InsertDebounced(ctx, run)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	ids = append(ids, more...)
	byGroup := make(map[string]string, len(ids))
	for i, run := range append(unique, debounced...) {
		if byGroup[run.Group] = ids[i]; ids[i] == run.ID && !inTransaction {
			r.env.Runs.Announce(ctx, run)
		}
	}
	return byGroup, nil
}
