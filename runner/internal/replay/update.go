package replay

import (
	"context"

	"github.com/tenure/tenure/runner/internal/store"
)

// Request is the oldest unread request for an update.
func Request(update string) Source {
	oldest := Signal(store.RequestName(update))
	return func(run *store.Run) (Arrival, bool) {
		a, ok := oldest(run)
		a.Ticket = a.Consume
		return a, ok
	}
}

// Answer executes the handler for the request that a wait has taken, and returns a call whose memo has
// the answer, and which the caller must leave. The sender is owed an answer, so only the end of the
// pass stops the handler, and not that of ctx.
func Answer(ctx context.Context, wait store.Step, handler Step) (*Call, error) {
	c, err := enter(ctx, store.AnswerKey(store.KeyOf(wait.Name)), wait.Name, store.KindAnswer)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	defer stop(nil)
	defer context.AfterFunc(c.pass.ctx, func() { stop(context.Cause(c.pass.ctx)) })()
	c.Memo.Ticket = wait.Ticket
	if err := c.Execute(ctx, handler); err != nil {
		c.Leave()
		return nil, err
	}
	return c, nil
}
