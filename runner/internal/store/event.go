package store

import "time"

// An Event hints that a run or a schedule is worth a look. Events only shorten waits: whoever
// listens also polls.
type Event struct {
	ID       string `bson:"id"`
	Schedule bool   `bson:"schedule"`
	// Job is known only for a new run.
	Job string `bson:"job"`
	// Due is set if the write changed it.
	Due time.Time `bson:"due"`
	// Posted says that the run got a message, and SlotFreed that it gave up its schedule's slot.
	Posted    bool `bson:"posted"`
	SlotFreed bool `bson:"slotFreed"`
}

// A Listener receives a change stream.
type Listener struct {
	// Live is called with true when a stream has opened, and with false when it has broken.
	// Events from between two streams are lost.
	Live  func(bool)
	Event func(Event)
}
