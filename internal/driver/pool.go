package driver

import (
	"context"
	"fmt"
	"regexp"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
)

// ErrSmallPool means that a change stream would take the client's last connection.
var ErrSmallPool = fmt.Errorf("%w: the client's maxPoolSize leaves no connection for one", ErrNoStreams)

// smallPool matches the error of a command that waited for one of fewer than ten connections. The
// driver tells the size of its pool in no other way.
var smallPool = regexp.MustCompile(`total connections: ([1-9]), maxPoolSize: ([1-9])\b`)

// guardPool returns a context for a stream that has just opened. It ends with ErrSmallPool if a
// command that is sent beside the stream gets no connection.
func guardPool(ctx context.Context, db *mongo.Database) (_ context.Context, stop func()) {
	const headStart, timeout = 100 * time.Millisecond, 400 * time.Millisecond
	guarded, cancel := context.WithCancelCause(ctx)
	var probing sync.WaitGroup
	probing.Go(func() {
		if !Sleep(guarded, headStart) {
			return
		}
		probe, done := context.WithTimeout(guarded, timeout)
		defer done()
		if _, err := Describe(probe, db); err != nil {
			if sizes := smallPool.FindStringSubmatch(err.Error()); sizes != nil && sizes[1] == sizes[2] {
				cancel(ErrSmallPool)
			}
		}
	})
	return guarded, func() { cancel(nil); probing.Wait() }
}
