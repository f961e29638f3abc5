package runner

import (
	"context"
	"encoding/json"
	"maps"

	"github.com/tenure/tenure/runner/internal/attempt"
	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/setup"
	"github.com/tenure/tenure/runner/internal/store"
)

// An Interceptor wraps starts, attempts and steps, as middleware wraps an HTTP handler. Any of its
// functions may be nil.
//
// A function normally calls next once, with ctx or a context made from it, and returns next's error or
// one that wraps it. It may instead return an error without calling next. It cannot turn a failure
// into a success.
type Interceptor struct {
	// Start is around [Job.Start] and [Job.StartMany], once for each call.
	Start func(ctx context.Context, job string, next func(context.Context) error) error
	// Attempt is around each call of a job's function, which ends with [ErrHalted] when the run parks.
	// [Current] and [Carried] work in it.
	Attempt func(ctx context.Context, job string, next func(context.Context) error) error
	// Step is around each try of a step or of an update's handler. A stored step is not tried.
	Step func(ctx context.Context, step string, next func(context.Context) error) error
}

// WithInterceptor adds an interceptor. The first that is given is the outermost.
func WithInterceptor(i Interceptor) Option {
	return func(c *setup.Config) {
		if i.Start != nil {
			c.AroundStart = append(c.AroundStart, guarded(i.Start))
		}
		if i.Attempt != nil {
			c.AroundJob = append(c.AroundJob, guarded(i.Attempt))
		}
		if i.Step != nil {
			c.UserInterceptors = append(c.UserInterceptors, attempt.Interceptor{Step: guarded(i.Step)})
		}
	}
}

// guarded holds an interceptor to its rules. Otherwise a result that nothing made could be stored.
func guarded(around setup.Around) setup.Around {
	return func(ctx context.Context, name string, next func(context.Context) error) error {
		calls, result := 0, error(nil)
		err := around(ctx, name, func(ctx context.Context) error {
			if calls++; calls > 1 {
				return failure.Invalid("an interceptor of %q called next twice", name)
			}
			result = next(ctx)
			return result
		})
		switch {
		case err != nil:
			return err
		case calls == 0:
			return failure.Invalid("an interceptor of %q returned nil without calling next", name)
		}
		return result
	}
}

// intercept calls do inside a chain of interceptors, the first outermost.
func intercept(ctx context.Context, chain []setup.Around, name string, do func(context.Context) error) error {
	if len(chain) == 0 {
		return do(ctx)
	}
	return chain[0](ctx, name, func(ctx context.Context) error { return intercept(ctx, chain[1:], name, do) })
}

const maxCarried = 4 << 10

type carriedKey struct{}

// Carry returns a context that carries a value, such as a tenant or a request's id. A run that is
// started with that context stores the value, and [Carried] reads it back in the run's attempts and
// steps. The run passes it on to its children, its compensations, its end hook, and the runs that its
// steps start. All of a run's carried values together may take 4 KiB as JSON.
func Carry(ctx context.Context, key, value string) context.Context {
	values := map[string]string{}
	maps.Copy(values, carried(ctx))
	values[key] = value
	return context.WithValue(ctx, carriedKey{}, values)
}

// Carried returns the value that ctx carries under key, or "".
func Carried(ctx context.Context, key string) string { return carried(ctx)[key] }

func carried(ctx context.Context) map[string]string {
	values, _ := ctx.Value(carriedKey{}).(map[string]string)
	return values
}

// carriedJSON gives what a run that is started with ctx keeps, or "".
func carriedJSON(ctx context.Context) string {
	values := carried(ctx)
	if len(values) == 0 {
		return ""
	}
	text, _ := json.Marshal(values) // Strings always encode.
	return string(text)
}

func checkCarried(ctx context.Context) error {
	if size := len(carriedJSON(ctx)); size > maxCarried {
		return failure.TooLarge("the carried values are %d bytes of JSON, and the limit is %d", size, maxCarried)
	}
	return nil
}

// withCarried gives ctx a run's values, in place of any that the node's own context has.
func withCarried(ctx context.Context, stored string) (_ context.Context, err error) {
	var values map[string]string
	if stored != "" {
		values, err = decode[map[string]string]("the carried values", stored)
	} else if carried(ctx) == nil {
		return ctx, nil
	}
	return context.WithValue(ctx, carriedKey{}, values), err
}

// WithOnEnd gives a job an end hook. Each time that a run of the job ends, in any state, a run of hook
// starts with the ended run's [RunInfo] as its input. It starts exactly once, whichever node dies, and
// is retried by the hook job's own policy. [Continue] does not count as an end. The
// hook's run inherits the key, the priority and the carried values.
//
// The hook's name is stored in a run when a process that has defined the job starts the run or first
// executes it. So a run that was started through [Remote], and is cancelled before it executes, has no
// hook.
func WithOnEnd[Out any](hook *Job[RunInfo, Out]) JobOption {
	return func(d *definition) {
		if d.OnEnd = nilHook; hook != nil && hook.name != "" {
			d.OnEnd, d.HookHome = hook.name, hook.r.env.Home
		}
	}
}

// nilHook is not a job's name, so that Define refuses it.
const nilHook = "\x00"

func (r *Runner) checkHook(d *definition) error {
	switch {
	case d.OnEnd == "":
		return nil
	case d.OnEnd == nilHook:
		return store.Invalid("WithOnEnd: the hook is nil, or has no name")
	case d.OnEnd == d.Name:
		return store.Invalid("WithOnEnd: a job that is its own hook would never stop")
	case d.HookHome != r.env.Home:
		return store.Invalid("WithOnEnd: job %q is of the namespace %s, and this one of %s", d.OnEnd, d.HookHome, r.env.Home)
	}
	return failure.CheckName("hook's name", d.OnEnd, maxName)
}

// hookInput has no payload, so any node can make it, with a codec or without.
func hookInput(run *store.Run) (string, error) {
	return encode("the run's description", describeRun(run), maxValue)
}
