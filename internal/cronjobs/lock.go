package cronjobs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/tenure/tenure/internal/child"
	"github.com/tenure/tenure/mongolock"
)

// runLocked is run under the entry's lock, for which it waits.
func (x *Executor) runLocked(ctx context.Context, j Job, owner string, command child.Command) (child.Result, error) {
	name := j.Options.Lock
	locks, err := x.Locks(ctx)
	var lease *mongolock.Lease
	if err == nil {
		lease, err = locks.Acquire(ctx, name, mongolock.WithTTL(x.TTL), mongolock.WithOwner(owner))
	}
	if err != nil {
		return child.Result{Code: -1}, fmt.Errorf("take the entry's lock: %w", errors.Join(err, context.Cause(ctx)))
	}
	// The command's outcome must not wait for MongoDB, and a lease that is not released lapses.
	defer x.background.Go(func() { _ = lease.Release(x.lingering) })

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer context.AfterFunc(lease.Context(), func() { stop(lease.Err()) })()
	attempt := command.ValidUntil
	command.ValidUntil = func() time.Time { return slices.MinFunc([]time.Time{attempt(), lease.ValidUntil()}, time.Time.Compare) }
	// The lock's token is the one that "scheduler lock" gives, and so the one that can be compared.
	command.Vars = append(command.Vars, "SCHEDULER_LOCK="+name, "SCHEDULER_FENCE_TOKEN="+strconv.FormatInt(lease.Token(), 10))
	return x.run(ctx, j, command)
}
