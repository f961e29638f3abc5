package mongolock

import (
	"context"
	"slices"
	"time"
)

// An extendCall is one attempt to extend a claim that holds.
type extendCall struct {
	extension
	values   context.Context
	timeout  time.Duration
	deadline time.Time // of its lease; zero if it has none in this client
	retry    bool      // of a renewal that failed
	done     func(extendAnswer)
}

type extendAnswer struct {
	sent    time.Time
	claim   *claim // as it was extended
	refusal error  // why it cannot be
	err     error  // why neither is known
}

// submit has call.done called once, on another goroutine.
func (c *Client) submit(call *extendCall) {
	c.dispatcher.update(call.name, func(q *localQueue) {
		q.extensions = append(q.extensions, call)
		q.command.hurry(call.timeout)
	})
}

// extend submits call, and waits for the answer or the end of ctx.
func (c *Client) extend(ctx context.Context, call *extendCall) extendAnswer {
	if err := ctx.Err(); err != nil {
		return extendAnswer{err: err}
	}
	answers := make(chan extendAnswer, 1)
	call.values, call.done = ctx, func(a extendAnswer) { answers <- a }
	c.submit(call)
	select {
	case a := <-answers:
		return a
	case <-ctx.Done():
		c.dispatcher.update(call.name, func(q *localQueue) { q.extensions = without(q.extensions, call) })
		return extendAnswer{err: ctx.Err()}
	}
}

// takeExtensions returns the calls for the next command: one for each claim, and
// none for a lease that has run out meanwhile.
func (q *localQueue) takeExtensions() (taken []*extendCall) {
	if len(q.extensions) == 0 {
		return nil
	}
	var left, late []*extendCall
	seen := map[string]bool{}
	for _, call := range q.extensions {
		switch {
		case !call.deadline.IsZero() && passed(call.deadline):
			late = append(late, call)
		case len(taken) == maxClaims || slices.ContainsFunc(call.ids(), func(id string) bool { return seen[id] }):
			left = append(left, call)
		default:
			taken = append(taken, call)
			for _, id := range call.ids() {
				seen[id] = true
			}
		}
	}
	q.extensions = left
	q.answer(late, time.Time{}, nil, errUnavailable)
	return taken
}

// answer tells the calls what rec says of their claims, or else err.
func (q *localQueue) answer(calls []*extendCall, sent time.Time, rec *record, err error) {
	if len(calls) == 0 {
		return
	}
	q.dispatcher.client.spawn(func() {
		for _, call := range calls {
			a := extendAnswer{sent: sent, err: err}
			if err == nil {
				a.claim, a.refusal = rec.usable(call.claimRef)
			}
			call.done(a)
		}
	})
}
