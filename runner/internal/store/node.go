package store

import "time"

// A Node is a process's notice that it is running. It informs people; no decision rests on it.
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
}
