package node

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/tenure/tenure/runner/internal/attempt"
	"github.com/tenure/tenure/runner/internal/schedule"
	"github.com/tenure/tenure/runner/internal/store"
)

// A Catalog is the jobs and declared schedules of a node. One that a node has been given never changes.
type Catalog struct {
	Jobs      map[string]*attempt.Job
	Schedules schedule.Declarations

	once   sync.Once
	sorted []string
	sum    string
}

// NewCatalog returns an empty one.
func NewCatalog() *Catalog {
	return &Catalog{Jobs: map[string]*attempt.Job{}, Schedules: schedule.Declarations{}}
}

// Clone returns a copy that may be changed.
func (c *Catalog) Clone() *Catalog {
	return &Catalog{Jobs: maps.Clone(c.Jobs), Schedules: maps.Clone(c.Schedules)}
}

// Names lists the jobs in order. The caller must not change the list.
func (c *Catalog) Names() []string {
	c.once.Do(func() {
		c.sorted = slices.Sorted(maps.Keys(c.Jobs))
		sum := sha256.Sum256([]byte(strings.Join(c.sorted, "\x00")))
		c.sum = hex.EncodeToString(sum[:8])
	})
	return c.sorted
}

// Limits lists the limits of the jobs that have any.
func (c *Catalog) Limits() (all []store.JobLimits) {
	for _, name := range c.Names() {
		job := c.Jobs[name]
		limits := slices.Clone(job.Limits)
		if job.ClusterLimit > 0 {
			limits = append(limits, store.Limit{Max: job.ClusterLimit})
		}
		if len(limits) > 0 {
			all = append(all, store.JobLimits{Job: name, Limits: limits})
		}
	}
	return all
}

// digest is the same for catalogs with the same jobs.
func (c *Catalog) digest() string {
	c.Names()
	return c.sum
}

func (c *Catalog) versions() map[string]string {
	versions := map[string]string{}
	for name, job := range c.Jobs {
		if job.Version != "" {
			versions[name] = job.Version
		}
	}
	return versions
}

func (c *Catalog) empty() bool { return len(c.Jobs) == 0 && len(c.Schedules) == 0 }

// job returns one without code if the catalog lacks it.
func (c *Catalog) job(name string) *attempt.Job {
	if job := c.Jobs[name]; job != nil {
		return job
	}
	return &attempt.Job{Name: name}
}
