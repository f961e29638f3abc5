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
	// firstCalls has the key of each goroutine's first call.
	firstCalls map[uint64]string
	// givenUp has the error that each call returned that was given up by a cancel.
	givenUp map[string]error

	// fresh says that the pass has done what none before it had, and yielded that it was cut short on
	// purpose. trying counts the steps that execute, and logged the records from outside steps.
	fresh, yielded bool
	trying, logged int
	published      map[string]publication
	patches        map[string]func() (bool, error)
	// unlocked has the keys of the memos of each lock that the job has replayed, but not its unlock.
	unlocked map[string][]string
}

func newPath(run *store.Run) path {
	p := path{visits: map[string]int{}}
	for _, memo := range run.Steps {
		if p.seq = max(p.seq, memo.Seq); memo.GivenUp == "" {
			p.storedSeq = max(p.storedSeq, memo.Seq)
		}
		if store.Named(memo.Kind) && !memo.Item && run.Failure == nil {
			p.unvisited++
		}
	}
	return p
}

// goOn notes that a goroutine begins a call. It has then dealt with the failures that it was given.
// The job's own goroutine has dealt with all, since it is where the others' errors end up.
func (p *path) goOn(call string, goroutine uint64, own bool) {
	if _, seen := p.firstCalls[goroutine]; !seen && !own {
		if p.firstCalls == nil {
			p.firstCalls = map[uint64]string{}
		}
		p.firstCalls[goroutine] = call
	}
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
	keys := append([]string{}, p.wentOn...)
	for key := range p.failures {
		if p.followed(run, run.Steps[key]) {
			keys = append(keys, key)
		}
	}
	keys = slices.DeleteFunc(keys, func(key string) bool { return slices.Contains(err.Steps, run.Steps[key].Name) })
	slices.Sort(keys)
	return slices.Compact(keys)
}

// followed reports whether a new goroutine began something after a failure that has not failed in turn.
// That may be the job's answer to the failure, and to reopen it then would take both branches.
func (p *path) followed(run *store.Run, failed store.Step) bool {
	for _, key := range p.firstCalls {
		memo, stored := run.Steps[key]
		after := memo.Seq > failed.LastSeq
		if failed.LastSeq == 0 { // A child's report does not say, nor does format 1.
			after = !memo.StartedAt.Before(failed.EndedAt)
		}
		if stored && after && (memo.Failure == nil || slices.Contains(p.wentOn, key)) {
			return true
		}
	}
	return false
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
