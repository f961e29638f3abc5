package attempt

import (
	"context"

	"github.com/tenure/tenure/runner/internal/store"
)

// An Interceptor stands between the runner and a job. Any of its functions may be nil.
type Interceptor struct {
	// Attempt is called in place of each attempt, and must call next once. That makes the attempt,
	// stores how it ended, and returns the history's entry for it, if there is one.
	Attempt func(ctx context.Context, info Info, next func(context.Context) *store.Attempt) *store.Attempt
	// Step is called in place of each try of a step.
	Step func(ctx context.Context, name string, next func(context.Context) error) error
	// Stored is called when a step or a wait has stored its outcome. An error is returned to the job in
	// place of that outcome, and must come from halting the pass.
	Stored func(ctx context.Context, memo store.Step) error
}

// Info describes an attempt that is about to be made.
type Info struct {
	// Run must not be changed, nor read after next has been called.
	Run *store.Run
	// Lost says that the attempt was another node's, and is only settled here.
	Lost bool
}

// Intercept adds an interceptor, around those that were added before.
func (env *Env) Intercept(i Interceptor) {
	if inner := env.around; i.Attempt != nil {
		if env.around = i.Attempt; inner != nil {
			env.around = func(ctx context.Context, info Info, next func(context.Context) *store.Attempt) *store.Attempt {
				return i.Attempt(ctx, info, func(ctx context.Context) *store.Attempt { return inner(ctx, info, next) })
			}
		}
	}
	if inner := env.Step; i.Step != nil {
		if env.Step = i.Step; inner != nil {
			env.Step = func(ctx context.Context, name string, next func(context.Context) error) error {
				return i.Step(ctx, name, func(ctx context.Context) error { return inner(ctx, name, next) })
			}
		}
	}
	if inner := env.Stored; i.Stored != nil {
		if env.Stored = i.Stored; inner != nil {
			env.Stored = func(ctx context.Context, memo store.Step) error {
				if err := inner(ctx, memo); err != nil {
					return err
				}
				return i.Stored(ctx, memo)
			}
		}
	}
}
