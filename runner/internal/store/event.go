package store

import (
	"context"
	"time"
)

// Feed tells of changes until the context ends. Events only shorten waits: whoever listens also polls.
type Feed interface {
	// WatchWork tells of runs to claim, messages to running ones, edits to schedules, and nodes.
	WatchWork(ctx context.Context, l Listener)
	// WatchEnds tells of runs that end.
	WatchEnds(ctx context.Context, l Listener)
}

// An Event hints that a run, a schedule or the list of nodes is worth a look.
type Event struct {
	ID       string `bson:"id"`
	Schedule bool   `bson:"schedule"`
	Node     bool   `bson:"node"`
	// Job is known only for a new run, and for a write of this process.
	Job string `bson:"job"`
	// Queue and Due are set if the write changed them.
	Queue Queue     `bson:"queue"`
	Due   time.Time `bson:"due"`
	// Posted says that the run got a message, and SlotFreed that it gave up its schedule's slot.
	Posted    bool `bson:"posted"`
	SlotFreed bool `bson:"slotFreed"`
	Ended     bool `bson:"ended"`
	// Claimed says that a node has taken the run, with an announced claim.
	Claimed bool `bson:"claimed"`
}

// A Listener receives a feed.
type Listener struct {
	// Live is called with true when events have begun to come, and with false when they have stopped.
	// Events from in between are lost.
	Live  func(bool)
	Event func(Event)
	// Refused, if not nil, is called when events are not to be had, though the deployment has them.
	Refused func(error)
}
