package replay

import (
	"errors"
	"slices"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/store"
)

// A path is what a pass has been through.
type path struct {
	visits map[string]int // by key
	// unvisited counts the stored memos that the job has named before, and not yet in this pass.
	unvisited int
	// seq is the latest memo's, and storedSeq that of the latest from before the pass that was not
	// given up.
	seq, storedSeq int
	// failures has the goroutine that each failure was returned to, until the job goes on from it.
	failures map[string]uint64
	wentOn   []string
	// givenUp has the error that each call returned that was given up by a cancel.
	givenUp map[string]error
}

func newPath(run *store.Run) path {
	p := path{visits: map[string]int{}}
	for _, memo := range run.Steps {
		if p.seq = max(p.seq, memo.Seq); memo.GivenUp == "" {
			p.storedSeq = max(p.storedSeq, memo.Seq)
		}
		if named(memo.Kind) && run.Failure == nil {
			p.unvisited++
		}
	}
	return p
}

// named reports whether memos of a kind stand for a name that the job may use once in a pass.
func named(kind string) bool { return kind != store.KindResult && kind != store.KindAwait }

// goOn notes that a goroutine begins a call. It has then dealt with the failures that it was given.
// The job's own goroutine has dealt with all, since it is where the others' errors end up.
func (p *path) goOn(goroutine uint64, own bool) {
	for key, givenTo := range p.failures {
		if own || givenTo == goroutine {
			p.wentOn = append(p.wentOn, key)
			delete(p.failures, key)
		}
	}
}

func (p *path) fail(key string, goroutine uint64) {
	if p.failures == nil {
		p.failures = map[string]uint64{}
	}
	p.failures[key] = goroutine
}

func (p *path) giveUp(key string, cause error) {
	if p.givenUp == nil {
		p.givenUp = map[string]error{}
	}
	p.givenUp[key] = cause
}

// handled gives the failures that the job went on from, and that are not part of its own. It gives
// nil if the pass did not get as far as an earlier one.
func (p *path) handled(run *store.Run, err *failure.Error) []string {
	if p.unvisited > 0 {
		return nil
	}
	keys := []string{}
	for _, key := range p.wentOn {
		if !slices.Contains(err.Steps, run.Steps[key].Name) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// givenUpFor gives the calls that were given up only because the attempt was failing, as an errgroup
// has it. The next attempt makes them afresh.
func (p *path) givenUpFor(err error) []string {
	var keys []string
	for key, cause := range p.givenUp {
		if errors.Is(err, cause) {
			keys = append(keys, key)
		}
	}
	return keys
}
