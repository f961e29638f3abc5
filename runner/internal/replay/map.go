package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/store"
)

// A Map is a child for each of some items.
//
// An item that is under way has the memo of any other child, so it is reported, cancelled and retried
// as one. When it has succeeded, its output moves to a page and its memos are deleted. So a write
// is the same size however many items there are.
type Map struct {
	Items, Parallel int
	// Child makes an item's run, as for StartChild. Its error must have halted the pass.
	Child  func(item int) (*store.Run, error)
	Recode Recode
}

// A mapping is a pass's work on a Map.
type mapping struct {
	Map
	*Call
	// outputs has "" for an item that has not succeeded. open has the keys of those under way or failed.
	outputs []string
	open    map[int]string
	// next is an item before which all are open or have succeeded.
	next int
}

// Map ends the memo, and returns the items' outputs unless it has a failure. It returns an error only
// if the pass has halted, or the wait was given up.
func (c *Call) Map(ctx context.Context, spec Map) ([]string, error) {
	items := strconv.Itoa(spec.Items)
	if c.Memo.Input = cmp.Or(c.Memo.Input, items); c.Memo.Input != items {
		return nil, c.Fail(failure.Invalid("it had %s inputs, and now has %s; make the inputs in a step, or from the run's input", c.Memo.Input, items))
	}
	if c.Memo.GivenUp != "" {
		if err := c.replayGivenUp(ctx); err != nil {
			return nil, err
		}
	}
	m := &mapping{Map: spec, Call: c, outputs: make([]string, spec.Items), open: map[int]string{}}
	c.pass.View(m.load)
	if c.Memo.Ended() {
		return m.outputs, nil
	}
	if err := m.work(ctx); err != nil {
		return nil, err
	}
	return m.outputs, c.stored(ctx)
}

func (m *mapping) load(run *store.Run) {
	for first := 0; first < m.Items; first += store.PageSize {
		if page, stored := run.Steps[store.PageKey(m.key, first/store.PageSize)]; stored {
			copy(m.outputs[first:], store.SplitPage(page))
		}
	}
	for key, memo := range run.Steps {
		if !memo.Item {
			continue
		}
		if name, item, _ := store.ItemOf(memo.Name); name == m.Memo.Name && item < m.Items {
			m.open[item] = key
		}
	}
}

func (m *mapping) work(ctx context.Context) error {
	defer m.markWaiting(ctx)()
	if err := m.arm(ctx, Wait{Awaits: store.Awaited(store.KindMap, m.Memo.Name)}); err != nil {
		return err
	}
	for {
		if errors.Is(ctx.Err(), context.Canceled) {
			return m.cancelled(ctx)
		}
		waiting, err := m.round(ctx)
		if err != nil || m.Memo.Ended() {
			return err
		}
		reported := func() bool {
			return slices.ContainsFunc(waiting, func(key string) bool { return m.pass.run.Steps[store.ResultKey(key)].Ended() })
		}
		if err := m.blockOn(block{ctx: ctx, until: m.until(), ready: reported}); err != nil && !errors.Is(err, errContextEnded) {
			return err
		}
		if now := m.clock().Now(); !now.Before(m.until()) || errors.Is(ctx.Err(), context.DeadlineExceeded) {
			m.markGivenUp(store.ByDeadline, now)
			return cmp.Or(m.save(), context.DeadlineExceeded)
		}
	}
}

// round takes in the results that have come, and starts items in their place. After a failure it
// starts no more. It returns the keys of the items under way, and with none it has ended the memo.
func (m *mapping) round(ctx context.Context) (waiting []string, _ error) {
	w := store.StepWrite{With: map[string]store.Step{}}
	failed, unstarted, err := m.collect(&w)
	if err != nil {
		return nil, err
	}
	for ; len(failed) == 0 && len(m.open) < m.Parallel && m.next < m.Items; m.next++ {
		if m.outputs[m.next] == "" && m.open[m.next] == "" {
			memo := store.Step{Name: store.ItemName(m.Memo.Name, m.next), Kind: store.KindChild, Item: true, Seq: m.Memo.Seq, StartedAt: m.clock().Now()}
			memo.Child = m.pass.run.ChildID(memo.Name)
			m.open[m.next], unstarted[m.next] = store.KeyOf(memo.Name), memo
		}
	}
	for item, key := range m.open {
		if failed[item] == nil {
			waiting = append(waiting, key)
		}
	}
	if len(waiting) > 0 {
		return waiting, m.start(ctx, w, unstarted)
	}
	for _, key := range m.open {
		w.Forget = append(w.Forget, key, store.ResultKey(key))
	}
	if len(failed) > 0 {
		item := slices.Min(slices.Collect(maps.Keys(failed)))
		m.Memo.Failure = &store.Failure{Code: failed[item].Code, Message: fmt.Sprintf("item %d: %s", item, failed[item].Message), Step: m.Memo.Name}
	}
	m.Memo.EndedAt, m.Memo.Awaits = m.clock().Now(), ""
	return nil, m.commit(w)
}

// collect moves the outputs that have come to their pages, in w. It returns the open items that have
// failed, and those whose children may not exist.
func (m *mapping) collect(w *store.StepWrite) (failed map[int]*store.Failure, unstarted map[int]store.Step, _ error) {
	failed, unstarted = map[int]*store.Failure{}, map[int]store.Step{}
	pages := map[int]bool{}
	for item, key := range m.open {
		var start, result store.Step
		m.pass.View(func(run *store.Run) { start, result = run.Steps[key], run.Steps[store.ResultKey(key)] })
		switch {
		case !result.Ended() && !start.Ended():
			unstarted[item] = start
		case !result.Ended():
		case result.Failure != nil:
			failed[item] = result.Failure
		default:
			if m.outputs[item] = result.Output; result.Output == "" {
				var err error
				if m.outputs[item], err = m.outputOf(start.Child); err != nil {
					return nil, nil, err
				}
			}
			pages[item/store.PageSize], w.Forget = true, append(w.Forget, key, store.ResultKey(key))
			delete(m.open, item)
		}
	}
	for page := range pages {
		outputs := m.outputs[page*store.PageSize : min((page+1)*store.PageSize, m.Items)]
		w.With[store.PageKey(m.key, page)] = store.Step{
			Name: m.Memo.Name, Kind: store.KindPage, Seq: m.Memo.Seq, EndedAt: m.clock().Now(), Output: store.JoinPage(outputs),
		}
	}
	return failed, unstarted, nil
}

// commit stores the map's memo with w, unless that would change nothing.
func (m *mapping) commit(w store.StepWrite) error {
	if len(w.With)+len(w.Forget) == 0 && !m.Memo.Ended() {
		return nil
	}
	m.Memo.Round++
	_, err := m.saveIf(w)
	return err
}

// start makes the write w, and starts the items' children. It does so for all at once, except where a
// child may exist already.
func (m *mapping) start(ctx context.Context, w store.StepWrite, items map[int]store.Step) error {
	p := m.pass
	order := slices.Sorted(maps.Keys(items))
	children := make([]*store.Run, len(order))
	calls := make([]*Call, len(order))
	for i, item := range order {
		// It is part of the map's wait, and so must not wait for that to give up.
		calls[i] = &Call{pass: p, key: m.open[item], Memo: items[item], waitCtx: ctx}
		child, err := m.Child(item)
		if children[i] = child; err == nil {
			err = calls[i].checkItem()
		}
		if err != nil {
			return err
		}
		if p.run.Retries == 0 {
			w.With[calls[i].key] = calls[i].Memo
		}
	}
	if err := m.commit(w); err != nil || len(order) == 0 {
		return err
	}
	var started store.StepWrite
	if p.run.Retries == 0 {
		var err error
		if started.With, err = m.insert(calls, children); err != nil {
			return err
		}
	}
	for i, c := range calls {
		if _, done := started.With[c.key]; !done {
			if err := c.StartChild(ctx, *children[i], m.Recode); err != nil {
				return err
			}
		}
	}
	return m.commit(started)
}

// namesItem reports whether one of the run's maps has an item of that name. A finished item has no
// memo, but another child would still be taken for its run.
func namesItem(run *store.Run, name string) bool {
	mapName, item, ok := store.ItemOf(name)
	if !ok {
		return false
	}
	memo := run.Steps[store.KeyOf(mapName)]
	items, _ := strconv.Atoi(memo.Input)
	return memo.Kind == store.KindMap && item < items
}

func (c *Call) checkItem() error {
	var other store.Step
	if c.pass.View(func(run *store.Run) { other = run.Steps[c.key] }); other.Kind != "" && !other.Item {
		return c.Fail(failure.Invalid("a map's item and a %s have this name; rename one", other.Kind))
	}
	return c.checkChildID()
}

// insert stores children in one command, and returns the ended memos of those that were new.
func (m *mapping) insert(calls []*Call, children []*store.Run) (map[string]store.Step, error) {
	if err := m.check(); err != nil {
		return nil, err
	}
	for i, c := range calls {
		c.makeChild(children[i])
	}
	var results []store.Inserted
	if !m.pass.lease.Do(func(ctx context.Context) (err error) {
		results, err = m.pass.env.Runs.Insert(ctx, children...)
		return err
	}) {
		return nil, m.check()
	}
	started := map[string]store.Step{}
	for i, c := range calls {
		if results[i].Existing == nil {
			c.Memo.EndedAt = m.clock().Now()
			started[c.key] = c.Memo
		}
	}
	return started, nil
}
