package runner

import (
	"context"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/replay"
	"github.com/tenure/tenure/runner/internal/store"
)

// A ChildRun is a run that another run has started.
type ChildRun[Out any] struct{ id, name, parent string }

type childConfig struct{ detached bool }

// A ChildOption configures [StartChild]. None applies to [Compensate].
type ChildOption func(*childConfig)

// Detached lets a child go on when its parent fails or is cancelled. The parent can still wait for it.
func Detached() ChildOption { return func(c *childConfig) { c.detached = true } }

// StartChild is a step that starts a run of job, once, and does not wait for it. The child's id is
// PARENT/NAME, or PARENT~GENERATION/NAME after [Continue]. It executes on any node that has the job,
// by that job's policies. The job must be of the parent's namespace.
//
// If the parent fails or is cancelled, its unfinished children are cancelled, and have ended before
// its compensations begin. If it succeeds they go on.
func StartChild[In, Out any](ctx context.Context, name string, job *Job[In, Out], in In, opts ...ChildOption) (*ChildRun[Out], error) {
	c, err := replay.Enter(ctx, name, store.KindChild)
	if err != nil {
		return nil, err
	}
	defer c.Leave()
	if !c.Memo.Ended() {
		input, err := encodeChild(ctx, c, job, in)
		if err != nil {
			return nil, err
		}
		var config childConfig
		apply(&config, opts)
		c.Memo.Detached = config.detached
		if err := c.StartChild(ctx, *job.newRun(ctx, "", input), recode[In]); err != nil {
			return nil, err
		}
	}
	return &ChildRun[Out]{id: c.Memo.Child, name: name, parent: c.Pass().Lease().Hold.ID}, nil
}

// encodeChild gives the input for a run that the call is to start. Its error has failed the call.
func encodeChild[In, Out any](ctx context.Context, c *replay.Call, job *Job[In, Out], in In) (string, error) {
	input, err := encodeCall(job, in)
	if home := c.Pass().Env().Home; err == nil && job.r.env.Home != home {
		err = failure.Invalid("job %q is of the namespace %s, and this run of %s; start it in a step, with Start and WithID", job.name, job.r.env.Home, home)
	}
	if err == nil {
		err = checkCarried(ctx)
	}
	if err == nil {
		input, err = packJSON(c.Pass().Env().Codec, "the input", input, maxValue)
	}
	if err != nil {
		return "", c.Fail(err)
	}
	return input, nil
}

func encodeCall[In, Out any](job *Job[In, Out], in In) (string, error) {
	if job == nil {
		return "", failure.Invalid("the job is nil")
	}
	if err := failure.CheckName("job name", job.name, maxName); err != nil {
		return "", failure.Invalid("%v", err)
	}
	return encode("the input", in, maxValue)
}

// ID returns the child's id.
func (c *ChildRun[Out]) ID() string { return c.id }

// Result returns the child's result, or an error that wraps its [*Failure]. Until the child has
// ended it parks the parent, as [Sleep] does. Only the parent may call it.
func (c *ChildRun[Out]) Result(ctx context.Context) (Out, error) {
	var none Out
	if p, err := replay.From(ctx); err == nil && c.checkParent(p) != nil {
		return none, c.checkParent(p)
	}
	call, err := replay.AwaitChild(ctx, c.name)
	if err != nil {
		return none, err
	}
	defer call.Leave()
	return resultOf[Out](call, "child")
}

// Cancel is a step that asks the child to stop, as [Runner.Cancel] does. It does nothing if the child
// has ended. It does not wait; call [ChildRun.Result] to learn how the child ended. Only the parent
// may call it, and only once for each child.
func (c *ChildRun[Out]) Cancel(ctx context.Context) error {
	if p, err := replay.From(ctx); err == nil && c.checkParent(p) != nil {
		return c.checkParent(p)
	}
	return replay.CancelChild(ctx, c.name)
}

func (c *ChildRun[Out]) checkParent(p *replay.Pass) error {
	if id := p.Lease().Hold.ID; id != c.parent {
		return failure.Invalid("run %q is not a child of run %q", c.id, id)
	}
	return nil
}
