package node

import (
	"slices"
	"time"

	"github.com/tenure/tenure/runner/internal/store"
)

// A reprieve gives the attempts of jobs that outlast their leases time to renew them. After an outage
// all leases have lapsed, and the first node to be back would otherwise declare the others' lost.
// It has, for each run, when this node first saw that the lease had lapsed.
type reprieve map[string]time.Time

// due returns those of the lapsed runs that are to be settled now.
func (r *reprieve) due(lapsed []store.Candidate, catalog *Catalog, now time.Time, ttl time.Duration) []store.Candidate {
	before := *r
	*r = reprieve{}
	return slices.DeleteFunc(lapsed, func(run store.Candidate) bool {
		if !catalog.job(run.Job).OutlastsLease {
			return false
		}
		seen := before[run.ID]
		if seen.Before(run.Due) {
			seen = now
		}
		(*r)[run.ID] = seen
		return now.Sub(seen) < ttl
	})
}
