package node

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tenure/tenure/runner/internal/attempt"
	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/wake"
)

// limitPoll is how often a node looks whether another has made room under a limit.
const limitPoll = 250 * time.Millisecond

// keyLimits is the gate of jobs with a key limit. A run's lease is its permit, so there is nothing
// else to renew, release or rescue: the limit is on how many runs of a job and key are held.
//
// Two nodes may both see room and both claim. So each counts again after its claim, and gives back
// what is too much. Each has written before it reads, so at least one of them sees the other.
//
// Only the dispatcher's goroutine uses it.
type keyLimits struct {
	site  *site
	alarm *wake.Alarm
	// held is as last read, and passed counts the runs of this batch.
	held, passed map[jobKey]int
}

type jobKey struct{ job, key string }

func jobKeyOf(run store.Candidate) jobKey { return jobKey{run.Job, run.Turn.Key} }

// keyLimit is 0 for a run that has none.
func keyLimit(job *attempt.Job, run store.Candidate) int {
	for _, limit := range job.Limits {
		if limit.PerKey && limit.Per == 0 && run.Turn.Key != "" {
			return limit.Max
		}
	}
	return 0
}

func (k *keyLimits) reset() { clear(k.passed) }

func (k *keyLimits) room(*attempt.Job) int { return unlimited }

func (k *keyLimits) read(ctx context.Context, c *Catalog, runs []store.Candidate) error {
	_, err := k.count(ctx, c, runs)
	return err
}

// count sets held for the runs' keys, and returns the ids that it has counted.
func (k *keyLimits) count(ctx context.Context, c *Catalog, runs []store.Candidate) (map[string]bool, error) {
	jobs, keys := map[string]bool{}, map[string]bool{}
	for _, run := range runs {
		if keyLimit(c.Jobs[run.Job], run) > 0 {
			jobs[run.Job], keys[run.Turn.Key] = true, true
		}
	}
	if len(keys) == 0 {
		return nil, nil
	}
	holders, err := k.site.Store.Holders(ctx, slices.Collect(maps.Keys(jobs)), slices.Collect(maps.Keys(keys)))
	clear(k.held)
	ids := make(map[string]bool, len(holders))
	for _, run := range holders {
		k.held[jobKeyOf(run)]++
		ids[run.ID] = true
	}
	return ids, err
}

func (k *keyLimits) pass(job *attempt.Job, run store.Candidate, t *ticket) bool {
	limit, key := keyLimit(job, run), jobKeyOf(run)
	if limit == 0 {
		return true
	}
	free := limit - k.held[key] - k.passed[key]
	if t.keyFull = free <= 1; free <= 0 {
		k.alarm.Set(k.site.clock.Now().Add(limitPoll))
		return false
	}
	k.passed[key]++
	return true
}

// confirm returns the ids of those of the runs, which this node has just claimed, that must not begin.
func (k *keyLimits) confirm(c *Catalog, claimed []admittedRun, except []string) map[string]bool {
	var runs []store.Candidate
	for _, run := range claimed {
		if keyLimit(c.Jobs[run.Job], run.Candidate) > 0 {
			runs, run.ticket.returns = append(runs, run.Candidate), append(run.ticket.returns, k.alarm.Ring)
		}
	}
	if len(runs) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(k.site.writes, k.site.ttl.Timeout())
	defer cancel()
	refused := map[string]bool{}
	counted, err := k.count(ctx, c, runs)
	if err == nil {
		err = k.refuseOvertakers(ctx, c, runs, except, refused)
	}
	slices.SortFunc(runs, func(a, b store.Candidate) int { return cmp.Or(a.Turn.Priority-b.Turn.Priority, b.Turn.Compare(a.Turn)) })
	for _, run := range runs { // the last in order first
		// A read that lacks this node's own claim is stale.
		if key := jobKeyOf(run); err != nil || !counted[run.ID] {
			refused[run.ID] = true
		} else if k.held[key] > keyLimit(c.Jobs[run.Job], run) {
			refused[run.ID] = true
			k.held[key]--
		}
	}
	return refused
}

// refuseOvertakers keeps the order under a limit of 1. A run was first only for a moment, if another
// node then held the one before it, and has given that back since.
func (k *keyLimits) refuseOvertakers(ctx context.Context, c *Catalog, runs []store.Candidate, except []string, refused map[string]bool) error {
	levels := map[store.Level]map[string]store.Candidate{}
	for _, run := range runs {
		if keyLimit(c.Jobs[run.Job], run) == 1 {
			if levels[run.Level()] == nil {
				levels[run.Level()] = map[string]store.Candidate{}
			}
			levels[run.Level()][run.Turn.Key] = run
		}
	}
	for level, byKey := range levels {
		page, err := k.site.Store.Heads(ctx, store.KeySearch{
			Level: level, Keys: slices.Collect(maps.Keys(byKey)), By: k.site.clock.Now(), Except: except, Limit: len(byKey),
		})
		if err != nil {
			return err
		}
		for _, head := range page.Runs {
			if run := byKey[head.Turn.Key]; head.Turn.Compare(run.Turn) < 0 {
				refused[run.ID] = true
			}
		}
	}
	return nil
}
