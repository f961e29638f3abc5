// Package runneropt has the runner's options that only the scheduler command uses. They are here, and
// not in package runner, so that they are no part of its public API.
//
// The caller names the kind of option, as in Version[runner.JobOption]("1"). The settings behind each
// kind have a type that other packages cannot name, so an option reaches them through a method.
package runneropt

import "time"

// NodeLabels is a runner.Option that gives a node labels for runner.NodeInfo to show. They decide
// nothing: a run executes on the nodes that have defined its job.
func NodeLabels[Option ~func(C), C interface{ SetNodeLabels(map[string]string) }](labels map[string]string) Option {
	return func(c C) { c.SetNodeLabels(labels) }
}

// Version is a runner.JobOption that names a node's code of the job, so that runner.NodeInfo shows
// where nodes differ.
func Version[JobOption ~func(C), C interface{ SetVersion(string) }](version string) JobOption {
	return func(c C) { c.SetVersion(version) }
}

// OutlastLease is a runner.JobOption that lets an attempt go on when its lease lapses, as in an outage
// of MongoDB. Once MongoDB answers again the node has a TTL to renew the lease, and the outcome is then
// recorded as usual.
//
// That gives up the promise of one attempt at a time. If only this node was cut off, the others count
// the attempt as lost after two TTLs, and a retry or the next tick may then run beside it. The end of
// the leader's term or of a cluster limit's permit still stops the attempt.
func OutlastLease[JobOption ~func(C), C interface{ OutlastLease() }]() JobOption {
	return func(c C) { c.OutlastLease() }
}

// QueueTick is a runner.TriggerOption with which Trigger starts no run itself, and returns no id. It
// gives the schedule a tick within the same second as the given one. The tick waits its turn whatever
// the overlap policy, as a backfilled one does, and is passed over while the schedule is paused. A
// repeat with the same key and time adds nothing, as far as the retention remembers.
func QueueTick[TriggerOption ~func(C), C interface{ QueueTick(string, time.Time) }](key string, tick time.Time) TriggerOption {
	return func(c C) { c.QueueTick(key, tick) }
}
