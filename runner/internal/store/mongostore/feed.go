package mongostore

import (
	"context"
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/runner/internal/store"
)

const (
	changed = "updateDescription.updatedFields."
	removed = "updateDescription.removedFields"

	// awaitTime is how long the server may hold an empty reply, and so how often an idle stream speaks.
	awaitTime = 10 * time.Second
)

// WatchWork tells of runs to claim, messages to running ones, and edits to schedules, until ctx ends.
func (m *Store) WatchWork(ctx context.Context, l store.Listener) {
	ready, exists := in([]store.Queue{store.AnyNode, store.Leader}), bson.M{"$exists": true}
	m.watch(ctx, l, bson.A{
		bson.M{"ns.coll": m.runs.Name(), "$or": bson.A{
			bson.M{"operationType": "insert", "fullDocument.queue": ready},
			bson.M{changed + "queue": ready},
			bson.M{changed + "version": exists},
			bson.M{removed: "slot"},
			bson.M{"operationType": "replace"}, // how the server may log a message to a small run
		}},
		bson.M{"ns.coll": m.schedules.Name(), "$or": bson.A{bson.M{"operationType": "insert"}, bson.M{changed + "edit": exists}}},
	})
}

// WatchEnds tells of runs that end, until ctx does.
func (m *Store) WatchEnds(ctx context.Context, l store.Listener) {
	m.watch(ctx, l, bson.A{bson.M{"ns.coll": m.runs.Name(), changed + "endedAt": bson.M{"$exists": true}}})
}

func (m *Store) watch(ctx context.Context, l store.Listener, alternatives bson.A) {
	pipeline := bson.A{
		bson.M{"$match": bson.M{"$or": alternatives}},
		bson.M{"$project": bson.M{
			"id":        "$documentKey._id",
			"schedule":  bson.M{"$eq": bson.A{"$ns.coll", m.schedules.Name()}},
			"job":       "$fullDocument.job",
			"due":       bson.M{"$ifNull": bson.A{"$" + changed + "due", "$fullDocument.due"}},
			"posted":    bson.M{"$gt": bson.A{bson.M{"$ifNull": bson.A{"$" + changed + "version", "$fullDocument.version", 0}}, 0}},
			"slotFreed": bson.M{"$in": bson.A{"slot", orEmpty(removed)}},
		}},
	}
	for {
		pause := time.Second
		if err := m.stream(detach(ctx), l, pipeline); Hopeless(err) || errors.Is(err, errNoStreams) {
			pause = time.Minute
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

var errNoStreams = errors.New("this deployment is polled")

func (m *Store) openStream(ctx context.Context, pipeline bson.A) (*mongo.ChangeStream, error) {
	var hello struct {
		LastWrite struct {
			Majority struct {
				Time bson.Timestamp `bson:"ts"`
			} `bson:"majorityOpTime"`
		} `bson:"lastWrite"`
		SetName string `bson:"setName"`
	}
	if err := m.db.RunCommand(ctx, bson.D{{Key: "hello", Value: 1}}).Decode(&hello); err != nil {
		return nil, err
	}
	// A standalone server has no streams, and a mongos holds an event back for up to ten seconds.
	if hello.SetName == "" {
		return nil, errNoStreams
	}
	// By default a stream starts after the last write that was applied. One that is not committed
	// yet would be in neither the stream nor the majority read that the listener makes next.
	opts := options.ChangeStream().SetMaxAwaitTime(awaitTime)
	if committed := hello.LastWrite.Majority.Time; !committed.IsZero() {
		opts.SetStartAtOperationTime(&committed)
	}
	return m.db.Watch(ctx, pipeline, opts)
}

// stream follows one change stream until it breaks. Every call has a deadline of its own: a frozen
// server would otherwise hold it for long, and a client-wide timeout would end an idle stream.
func (m *Store) stream(ctx context.Context, l store.Listener, pipeline bson.A) error {
	const patience = awaitTime + 5*time.Second
	opening, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	stream, err := m.openStream(opening, pipeline)
	if err != nil {
		return err
	}
	l.Live(true)
	defer func() {
		l.Live(false)
		closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), 250*time.Millisecond)
		defer cancel()
		_ = stream.Close(closing) // The server drops an abandoned cursor by itself.
	}()
	for {
		call, cancel := context.WithTimeout(ctx, patience)
		got := stream.TryNext(call)
		cancel()
		var event store.Event
		switch {
		case got && stream.Decode(&event) == nil:
			l.Event(event)
		case stream.Err() != nil:
			return stream.Err()
		case stream.ID() == 0:
			return errors.New("the change stream was invalidated")
		}
	}
}
