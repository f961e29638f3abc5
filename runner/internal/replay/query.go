package replay

import (
	"context"
	"maps"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/payload"
	"github.com/tenure/tenure/runner/internal/store"
)

// MaxQueries is the most queries that one run may publish.
const MaxQueries = 16

// A publication is a pass's latest value for a query, and which of its calls for that query gave it.
type publication struct {
	value string
	call  int
}

// SetQuery publishes a value, unless the pass is only replaying calls that an earlier one made.
func (p *Pass) SetQuery(ctx context.Context, name, value string) error {
	p.publishing.Lock()
	defer p.publishing.Unlock()
	p.mu.Lock()
	next := publication{value: value, call: p.path.published[name].call + 1}
	stored, known := p.run.Queries[store.KeyOf(name)]
	err := p.refusal()
	switch outer, inside := Inside(ctx); {
	case err != nil:
	case inside:
		err = p.misuse(failure.Invalid("query %q is set inside step %q; set it from the step's result", name, outer.Step))
	case !known && len(p.run.Queries) >= MaxQueries:
		err = p.misuse(failure.TooLarge("query %q: a run has at most %d queries", name, MaxQueries))
	default:
		put(&p.path.published, name, next)
	}
	caughtUp := p.path.fresh && p.path.unvisited == 0 && !p.goroutines.several
	p.mu.Unlock()
	if err != nil || !caughtUp && stored.Generation == p.run.Generation && next.call <= stored.Call {
		return err
	}
	if !p.publish(name, next) {
		return p.Misuse(failure.ErrLost)
	}
	return nil
}

// PublishHeldBack publishes the last values of a pass that has got as far as any before it. They are
// other than those stored if an earlier pass took another path, and made more calls on it.
func (p *Pass) PublishHeldBack(out Outcome) {
	p.mu.Lock()
	var latest map[string]publication
	if out.Err == nil && (out.Park == nil || p.path.unvisited == 0 && !out.Again && !p.path.yielded) {
		latest = maps.Clone(p.path.published)
	}
	p.mu.Unlock()
	if len(latest) == 0 {
		return
	}
	p.publishing.Lock()
	defer p.publishing.Unlock()
	for name, last := range latest {
		if !p.sameValue(p.run.Queries[store.KeyOf(name)].Value, last.value) {
			p.publish(name, last)
		}
	}
}

func (j *Journal) sameValue(a, b string) bool {
	if a == b {
		return true
	}
	a, errA := payload.Decode(j.env.Codec, a)
	b, errB := payload.Decode(j.env.Codec, b)
	return errA == nil && errB == nil && a == b
}

// publish reports false if the lease is lost. The caller holds publishing.
func (j *Journal) publish(name string, next publication) bool {
	q := store.Query{Name: name, Value: next.value, Call: next.call, Generation: j.run.Generation, Seq: j.run.Queries[store.KeyOf(name)].Seq + 1}
	if !j.lease.Write(func(ctx context.Context) (bool, error) { return j.env.Runs.Store.SaveQuery(ctx, j.lease.Hold, q) }) {
		j.lease.Lose()
		return false
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.run.SetQuery(q)
	return true
}

// put makes the map if it must, so that a pass that does not use it costs nothing.
func put[V any](m *map[string]V, key string, v V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[key] = v
}
