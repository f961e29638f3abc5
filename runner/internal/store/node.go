package store

import (
	"context"
	"time"
)

// Nodes keeps the notices of running processes.
type Nodes interface {
	// PutNode posts or refreshes a notice, and DeleteNode takes it down.
	PutNode(ctx context.Context, node Node) error
	DeleteNode(ctx context.Context, id string) error
	// Nodes returns the notices that have not expired, in order of name.
	Nodes(ctx context.Context) ([]*Node, error)
	// Peers is Nodes with at most one job of each, and no limits.
	Peers(ctx context.Context) ([]*Node, error)
	// BatchGroup is the same on all nodes that can end each other's transactions, and "" on a node that
	// can end none.
	BatchGroup(ctx context.Context) (string, error)
	// AllowTransactions lets batches go in transactions, which is safe while all nodes are of one group.
	AllowTransactions(allowed bool)
}

// A Node is a process's notice that it is running. It informs people, and lets nodes share work out.
// No promise rests on it.
type Node struct {
	ID        string    `bson:"_id"`
	Format    int       `bson:"v"`
	Name      string    `bson:"name"`
	Jobs      []string  `bson:"jobs"`
	Running   int       `bson:"running"`
	Draining  bool      `bson:"draining"`
	StartedAt time.Time `bson:"startedAt"`
	SeenAt    time.Time `bson:"seenAt"`
	ExpiresAt time.Time `bson:"expiresAt"`

	// Reads is the newest format that the node reads, and 0 for format 1. Digest is the same on nodes
	// with the same jobs. Schedules counts its declared ones. These are advisory.
	Reads      int    `bson:"reads,omitempty"`
	Digest     string `bson:"digest,omitempty"`
	Schedules  int    `bson:"schedules,omitempty"`
	BatchGroup string `bson:"batchGroup,omitempty"`
	// Limits has those of its jobs that have any. It is advisory too.
	Limits []JobLimits `bson:"limits,omitempty"`

	// Versions has those of the jobs that name one. These two are only shown.
	Versions map[string]string `bson:"versions,omitempty"`
	Labels   map[string]string `bson:"labels,omitempty"`
}
