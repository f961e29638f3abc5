package metrics

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tenure/tenure/runner"
)

// A survey is reused for ten times as long as it took, within these bounds, so that no number of
// scrapers makes much work for MongoDB.
const (
	minReuse = 2 * time.Second
	maxReuse = 30 * time.Second
)

type source struct {
	runner    *runner.Runner
	namespace string
}

// A collector turns surveys into gauges.
type collector struct {
	log    *slog.Logger
	source atomic.Pointer[source]
	stale  atomic.Bool // the last reload failed

	up, leading, leaders, nodes, schedules, partial *prometheus.Desc
	failing, lastFailure, overdue, running, skipped *prometheus.Desc
	dormant, scheduled, dropped, reloadFailed       *prometheus.Desc
	backlog, backlogAge, differs                    *prometheus.Desc
	all                                             []*prometheus.Desc

	mu      sync.Mutex
	latest  *survey // nil if it failed
	expires time.Time
	warned  bool
}

func newCollector(log *slog.Logger) *collector {
	c := &collector{log: log}
	desc := func(name, help string, labels ...string) *prometheus.Desc {
		c.all = append(c.all, prometheus.NewDesc(name, help, labels, nil))
		return c.all[len(c.all)-1]
	}
	// Prometheus has a label "job" of its own, and on Kubernetes "namespace" too.
	const namespace, job = "tenure_namespace", "tenure_job"
	c.up = desc("tenure_database_up", "1 if this replica could read the namespace from MongoDB.")
	c.leading = desc("tenure_node_leading", "1 if this replica leads.", namespace)
	c.leaders = desc("tenure_leaders", "1 if some replica leads, else 0.", namespace)
	c.nodes = desc("tenure_nodes", "Replicas that have been heard from within their TTL.", namespace)
	c.schedules = desc("tenure_schedules", "Schedules, by state.", namespace, "tenure_state")
	c.partial = desc("tenure_metrics_partial", "1 if the namespace has more jobs, runs or schedules than a scrape reads.", namespace)
	c.failing = desc("tenure_job_failing", "1 if the job's newest run that succeeded or failed has failed.", namespace, job)
	c.lastFailure = desc("tenure_job_last_failure_timestamp_seconds", "When a run of the job last failed for good.", namespace, job)
	c.overdue = desc("tenure_job_overdue_seconds", "The longest that a tick or a run of the job has been due without being taken up.", namespace, job)
	c.dormant = desc("tenure_job_dormant", "1 if a schedule of the job is dormant because the leader lacks the job, which a follower has.", namespace, job)
	c.backlog = desc("tenure_job_backlog_runs", "Runs of the job that are due, and that no node has taken up.", namespace, job)
	c.backlogAge = desc("tenure_job_backlog_age_seconds", "How long the first run of the job's backlog has been due.", namespace, job)
	c.running = desc("tenure_job_running_seconds", "The age of the job's oldest running attempt.", namespace, job)
	c.skipped = desc("tenure_job_skipped_ticks", "Ticks that the job's schedules have skipped because a run was unfinished.", namespace, job)
	c.dropped = desc("tenure_job_dropped_ticks", "Ticks that the job's schedules have missed, and not caught up.", namespace, job)
	c.scheduled = desc("tenure_job_scheduled", "1 if the job has a schedule that is not dormant.", namespace, job)
	c.differs = desc("tenure_job_commands_differ", "1 if the replicas have different commands for the job.", namespace, job)
	c.reloadFailed = desc("tenure_reload_failed", "1 if this replica's last reload of its crontabs failed.", namespace)
	return c
}

func (c *collector) Describe(ch chan<- *prometheus.Desc) {
	for _, desc := range c.all {
		ch <- desc
	}
}

// Collect leaves out what it could not read: an old value would hide trouble, and a zero invent it.
func (c *collector) Collect(ch chan<- prometheus.Metric) {
	src := c.source.Load()
	var s *survey
	if src != nil {
		s = c.survey(src.runner)
	}
	ch <- prometheus.MustNewConstMetric(c.up, prometheus.GaugeValue, oneIf(s != nil))
	if src == nil {
		return
	}
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		m, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, append([]string{src.namespace}, labels...)...)
		if err != nil {
			m = prometheus.NewInvalidMetric(desc, err)
		}
		ch <- m
	}
	gauge(c.leading, oneIf(src.runner.IsLeader()))
	if s == nil {
		return
	}
	gauge(c.reloadFailed, oneIf(c.stale.Load()))
	gauge(c.leaders, oneIf(s.led))
	gauge(c.nodes, float64(s.nodes))
	gauge(c.partial, oneIf(s.partial))
	gauge(c.schedules, float64(s.active), "active")
	gauge(c.schedules, float64(s.paused), "paused")
	gauge(c.schedules, float64(s.dormant), "dormant")
	for name, job := range s.jobs {
		gauge(c.failing, oneIf(job.failing), name)
		gauge(c.overdue, job.overdue.Seconds(), name)
		gauge(c.dormant, oneIf(job.dormant), name)
		gauge(c.running, job.running.Seconds(), name)
		gauge(c.skipped, float64(job.skipped), name)
		if job.onLeader || job.onFollower {
			gauge(c.differs, oneIf(job.differs), name)
		}
		gauge(c.dropped, float64(job.dropped), name)
		gauge(c.scheduled, oneIf(job.scheduled), name)
		if job.backlog.Runs > 0 {
			gauge(c.backlog, float64(job.backlog.Runs), name)
			gauge(c.backlogAge, job.backlog.Age.Seconds(), name)
		}
		if !job.lastFailure.IsZero() {
			gauge(c.lastFailure, float64(job.lastFailure.UnixMilli())/1000, name)
		}
	}
}

func (c *collector) survey(r *runner.Runner) *survey {
	c.mu.Lock()
	defer c.mu.Unlock()
	began := time.Now()
	if began.Before(c.expires) {
		return c.latest
	}
	s, err := takeSurvey(context.Background(), r)
	reuse := minReuse
	if err == nil {
		reuse = min(max(10*time.Since(began), minReuse), maxReuse)
	} else if !c.warned {
		c.log.Warn("metrics lack the namespace's state", "error", err)
	}
	c.latest, c.expires, c.warned = s, time.Now().Add(reuse), err != nil
	return s
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
