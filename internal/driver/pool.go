package driver

import (
	"context"
	"fmt"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
)

// ErrSmallPool means that a change stream would take the client's last connection.
var ErrSmallPool = fmt.Errorf("%w: the client's maxPoolSize leaves no connection for one", ErrNoStreams)

// smallPool matches the error of a command that waited for one of fewer than ten connections. The
// driver tells the size of its pool in no other way.
var smallPool = regexp.MustCompile(`total connections: ([1-9]), maxPoolSize: ([1-9])\b`)

// guardPool returns a context for a stream that has just opened. It ends with ErrSmallPool if a
// command gets no connection while one of the stream's calls, which calls counts, is under way.
func guardPool(ctx context.Context, db *mongo.Database, calls *atomic.Int64) (_ context.Context, stop func()) {
	const headStart, timeout = 100 * time.Millisecond, 400 * time.Millisecond
	guarded, cancel := context.WithCancelCause(ctx)
	var probing sync.WaitGroup
	probing.Go(func() {
		for call := calls.Load(); Sleep(guarded, headStart); call = calls.Load() {
			if calls.Load() != call { // While events flow, others get their turn between two calls.
				continue
			}
			probe, done := context.WithTimeout(guarded, timeout)
			_, err := Describe(probe, db)
			if done(); err == nil && call > 0 && calls.Load() == call {
				return
			}
			if sizes := smallPool.FindStringSubmatch(fmt.Sprint(err)); sizes != nil && sizes[1] == sizes[2] {
				cancel(ErrSmallPool)
			}
		}
	})
	return guarded, func() { cancel(nil); probing.Wait() }
}
