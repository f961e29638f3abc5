package replica

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/connect"
	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/internal/output"
	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/runner"
)

// userLocks opens the users' lock collection when it is first needed, since a
// replica that neither serves nor takes locks needs no rights on it.
type userLocks struct {
	coll    *mongo.Collection
	options []mongolock.ClientOption

	mu     sync.Mutex
	client *mongolock.Client
}

func (l *userLocks) open(ctx context.Context) (_ *mongolock.Client, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.client == nil {
		l.client, err = connect.Locks(ctx, l.coll, l.options...)
	}
	return l.client, err
}

func (l *userLocks) close(ctx context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.client != nil {
		_ = l.client.Close(ctx) // Claims that it cannot release lapse.
	}
}

// openOutput returns nil if the user has no rights on the collection, as one
// with the least privileges of the first release has not.
func (p *replica) openOutput(ctx context.Context, db *mongo.Database) (*output.Store, error) {
	store := output.NewStore(db, p.Namespace)
	if ready, err := store.Prepare(ctx); err != nil || ready {
		return store, err
	}
	p.Log.Warn("only the last 16 KiB of a command's output are stored; to store all of it, grant find, insert, update, remove, listIndexes and createIndex, and restart",
		"collection", store.Name())
	return nil, nil
}

// sweep deletes the outputs of expired runs, about as often as MongoDB deletes those.
func (p *replica) sweep(ctx context.Context, store *output.Store, r *runner.Runner) {
	exists := func(ctx context.Context, id string) (bool, error) {
		_, err := r.DescribeRun(ctx, id)
		if errors.Is(err, runner.ErrNotFound) {
			return false, nil
		}
		return true, nil // One that cannot be read now is asked for again later, and holds up no other.
	}
	for {
		err := store.Sweep(ctx, time.Now(), min(p.Retention, time.Hour), exists)
		if err != nil && ctx.Err() == nil && !driver.Transient(err) {
			p.Log.Warn("cannot delete the output of expired runs", "error", connect.Explain(err))
		}
		if !driver.Sleep(ctx, time.Minute) {
			return
		}
	}
}
