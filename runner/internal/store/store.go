package store

import "context"

// A Store is all of one namespace.
type Store interface {
	Runs
	Queues
	Merging
	Listing
	Schedules
	Nodes
	Pauses
	Turns
	Windows
	Feed
	// BuildIndexes builds those that the store can open without. That may take hours.
	BuildIndexes(ctx context.Context) error
}
