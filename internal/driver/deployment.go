package driver

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

// A Topology is a kind of deployment.
type Topology int

// The topologies.
const (
	Standalone Topology = iota
	ReplicaSet
	Sharded
)

// A Deployment is what the primary, or a mongos, says of itself.
type Deployment struct {
	Topology Topology

	committed bson.Timestamp // of the last write that a majority has, in a replica set
}

// Describe asks the server. It needs no privilege.
func Describe(ctx context.Context, db *mongo.Database) (Deployment, error) {
	hello, err := db.RunCommand(WithoutSession(ctx), bson.D{{Key: "hello", Value: 1}}).Raw()
	if err != nil {
		return Deployment{}, err
	}
	var d Deployment
	if role, _ := hello.Lookup("msg").StringValueOK(); role == "isdbgrid" {
		d.Topology = Sharded
	} else if !hello.Lookup("setName").IsZero() {
		d.Topology = ReplicaSet
	}
	d.committed.T, d.committed.I, _ = hello.Lookup("lastWrite", "majorityOpTime", "ts").TimestampOK()
	return d, nil
}

// WithoutSession leaves the caller's session. A write made in the caller's
// transaction would be invisible to others, and be rolled back with it.
func WithoutSession(ctx context.Context) context.Context {
	if mongo.SessionFromContext(ctx) == nil {
		return ctx
	}
	return mongo.NewSessionContext(ctx, nil)
}
