package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// ErrNoStreams means that this deployment, or this user, has no change streams
// worth having, so that the listener must poll for good.
var ErrNoStreams = errors.New("change streams are not used")

var errInvalidated = errors.New("the collection was dropped or renamed")

const (
	defaultAwait = 2 * time.Second

	// streamSlack is how much longer than Await a call may take before it counts as hung.
	streamSlack = 3 * time.Second

	// maxStreamBackoff is also how long a stream must last to count as having worked.
	maxStreamBackoff = 2 * time.Second

	// recheckStreams is how often to see whether streams have become available.
	recheckStreams = time.Minute
)

// A Stream says which changes of a collection to follow, and whom to tell. Its
// functions are called one at a time, by the goroutine of [Stream.Follow].
type Stream struct {
	Collection *mongo.Collection
	// WholeDatabase follows all collections of Collection's database.
	WholeDatabase bool
	Pipeline      bson.A

	// Await is how long the server may hold a request while nothing happens, and
	// so how often an idle stream speaks. The default is 2 seconds.
	Await time.Duration

	// Opened is called when a stream has opened. Events from before are lost, so
	// the listener must look for itself. Every change that a majority read made
	// from now on does not show will come as an event.
	Opened func()

	// Event gets each event, which is valid only during the call.
	Event func(bson.Raw)

	// Drained, if not nil, is called before more events are asked for.
	Drained func(context.Context)

	// Closed is called when a stream has ended or could not be opened, and the
	// listener must poll. The reason is nil if Follow's context has ended, and
	// may match [ErrNoStreams].
	Closed func(reason error)
}

// Follow keeps a stream open until ctx ends. The driver resumes it where it can.
// Otherwise Follow opens a new one after a backoff. An open stream keeps one of
// the client's connections busy.
func (s Stream) Follow(ctx context.Context) {
	s.Await = cmp.Or(s.Await, defaultAwait)
	keepOpen(WithoutSession(ctx), s.relay, s.Closed)
}

func keepOpen(ctx context.Context, relay func(context.Context) (open time.Duration, _ error), closed func(error)) {
	for failures := 0; ctx.Err() == nil; failures++ {
		open, err := relay(ctx)
		if ctx.Err() != nil {
			closed(nil)
			return
		}
		if open > maxStreamBackoff {
			failures = 0
		}
		pause := Backoff(failures, maxStreamBackoff)
		if Unsupported(err) {
			err = fmt.Errorf("%w: %w", ErrNoStreams, err)
		}
		if errors.Is(err, ErrNoStreams) || Hopeless(err) {
			pause = recheckStreams
		}
		if errors.Is(err, ErrSmallPool) { // A pool does not grow.
			pause = math.MaxInt64
		}
		closed(err)
		Sleep(ctx, pause)
	}
}

// relay follows one stream until it breaks, and says how long it was open.
func (s Stream) relay(ctx context.Context) (time.Duration, error) {
	events, err := s.open(ctx)
	if err != nil {
		return 0, err
	}
	cursor := events.ID()
	defer func() { s.close(ctx, events, cursor) }()
	var calls atomic.Int64
	ctx, stop := guardPool(ctx, s.Collection.Database(), &calls)
	defer stop()
	opened := time.Now()
	s.Opened()
	for err == nil {
		calls.Add(1)
		cursor = events.ID()
		if err = s.next(ctx, events); err == nil && s.Drained != nil && events.RemainingBatchLength() == 0 {
			s.Drained(ctx)
		}
	}
	if cause := context.Cause(ctx); errors.Is(cause, ErrSmallPool) {
		err = cause
	}
	return time.Since(opened), err
}

// close does not try long, since the server drops an abandoned cursor by itself.
func (s Stream) close(ctx context.Context, events *mongo.ChangeStream, cursor int64) {
	interrupted := ctx.Err() != nil && events.ID() == 0
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), CancelGrace/2)
	defer cancel()
	_ = events.Close(ctx)
	if !interrupted || cursor == 0 {
		return
	}
	// The driver forgets the cursor of a call that was interrupted, and the server would go on reading
	// the oplog for it until Await has passed.
	name := s.Collection.Name()
	if s.WholeDatabase {
		name = "$cmd.aggregate"
	}
	_ = s.Collection.Database().RunCommand(ctx, bson.D{{Key: "killCursors", Value: name}, {Key: "cursors", Value: bson.A{cursor}}})
}

func (s Stream) open(ctx context.Context) (*mongo.ChangeStream, error) {
	ctx, cancel := context.WithTimeout(ctx, s.Await+streamSlack)
	defer cancel()
	server, err := Describe(ctx, s.Collection.Database())
	switch {
	case err != nil:
		return nil, err
	case server.Topology == Standalone:
		return nil, fmt.Errorf("%w: the server is standalone", ErrNoStreams)
	case server.Topology == Sharded:
		// A mongos holds an event back until every shard has moved past it,
		// which takes an idle shard up to ten seconds.
		return nil, fmt.Errorf("%w: polling is quicker on a sharded cluster", ErrNoStreams)
	}
	// By default a stream starts after the last write that was applied. One that
	// is applied and not yet committed would be in neither the stream nor the
	// majority read that the listener makes next.
	opts := options.ChangeStream().SetMaxAwaitTime(s.Await)
	if !server.committed.IsZero() {
		opts.SetStartAtOperationTime(&server.committed)
	}
	if s.WholeDatabase {
		return s.Collection.Database().Watch(ctx, append(bson.A{}, s.Pipeline...), opts)
	}
	return s.Collection.Watch(ctx, append(bson.A{}, s.Pipeline...), opts)
}

// next passes on the next event, if one comes within Await. Its deadline ends a
// call to a frozen server, and keeps a client-wide timeout from ending an idle stream.
func (s Stream) next(ctx context.Context, events *mongo.ChangeStream) error {
	ctx, cancel := context.WithTimeout(ctx, s.Await+streamSlack)
	defer cancel()
	switch {
	case events.TryNext(ctx):
		s.Event(events.Current)
		return nil
	case events.Err() != nil:
		return events.Err()
	case events.ID() == 0:
		return errInvalidated
	}
	return ctx.Err()
}
