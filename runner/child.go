package runner

import (
	"context"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/replay"
	"github.com/tenure/tenure/runner/internal/store"
)

// A ChildRun is a run that another run has started.
type ChildRun[Out any] struct{ id, name, parent string }

// StartChild is a step that starts a run of job, once, and does not wait for it. The child's id is
// the parent's, a slash and name. It executes on any node that has the job, by that job's policies.
// The job must be of the parent's namespace.
//
// If the parent fails or is cancelled, its unfinished children are cancelled, and have ended before
// its compensations begin. If it succeeds they go on.
func StartChild[In, Out any](ctx context.Context, name string, job *Job[In, Out], in In, _ ...ChildOption) (*ChildRun[Out], error) {
	c, err := replay.Enter(ctx, name, store.KindChild)
	if err != nil {
		return nil, err
	}
	defer c.Leave()
	if !c.Memo.Ended() {
		input, err := encodeChild(c, job, in)
		if err != nil {
			return nil, err
		}
		if err := c.StartChild(ctx, *job.newRun(ctx, "", input)); err != nil {
			return nil, err
		}
	}
	return &ChildRun[Out]{id: c.Memo.Child, name: name, parent: c.Pass().Lease().Hold.ID}, nil
}

// encodeChild gives the input for a run that the call is to start. Its error has failed the call.
func encodeChild[In, Out any](c *replay.Call, job *Job[In, Out], in In) (string, error) {
	input, err := encodeCall(job, in)
	if home := c.Pass().Env().Home; err == nil && job.r.env.Home != home {
		err = failure.Invalid("job %q is of the namespace %s, and this run of %s; start it in a step, with Start and WithID", job.name, job.r.env.Home, home)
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
	if p, err := replay.From(ctx); err == nil && p.Lease().Hold.ID != c.parent {
		return none, failure.Invalid("run %q is not a child of run %q", c.id, p.Lease().Hold.ID)
	}
	call, err := replay.AwaitChild(ctx, c.name)
	if err != nil {
		return none, err
	}
	defer call.Leave()
	return resultOf[Out](call, "child")
}
