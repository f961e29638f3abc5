package runner

import (
	"maps"

	"github.com/tenure/tenure/runner/internal/setup"
)

// WithNodeLabels gives this process labels for [NodeInfo] to show. They decide nothing: a run
// executes on the nodes that have defined its job.
func WithNodeLabels(labels map[string]string) Option {
	return func(c *setup.Config) { c.NodeLabels = maps.Clone(labels) }
}

// WithVersion names this node's code of the job, in up to 128 bytes, so that [NodeInfo] shows where
// nodes differ. It decides nothing.
func WithVersion(version string) JobOption { return func(d *definition) { d.Version = version } }

// OutlastLease lets an attempt go on when its lease lapses, as in an outage of MongoDB. Once MongoDB
// answers again the node has a TTL to renew it, and the outcome is then recorded as usual.
//
// That gives up the promise of one attempt at a time. If only this node was cut off, the others count
// the attempt as lost after two TTLs, and a retry or the next tick may then run beside it. The end of
// the leader's term or of a cluster limit's permit still stops the attempt.
func OutlastLease() JobOption { return func(d *definition) { d.OutlastsLease = true } }
