package node

import (
	"context"
	"sync"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/runner/internal/schedule"
	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/wake"
)

// presence keeps this node's clock and notice fresh, and warns of its schedules that do not fire.
type presence struct {
	site       *site
	alarm      *wake.Alarm
	attempts   *attempts
	leadership *leadership
}

// Run works until the node has stopped.
func (p *presence) Run() {
	s := p.site
	audit := schedule.NewAuditor(s.Schedules(), s.ttl.Duration())
	notice := store.Node{ID: s.id, Format: store.Format1, Name: s.Name, Labels: s.Labels, Reads: store.Format, StartedAt: s.clock.Now()}
	announce := sync.OnceFunc(func() { s.Env.Runs.Bus.Publish(store.Event{ID: s.id, Node: true}) })
	s.poller.Loop(s.writes, "reach MongoDB", p.alarm, s.poller.Seldom, func(ctx context.Context) (err error) {
		if notice.SeenAt.IsZero() {
			if notice.BatchGroup, err = s.Store.BatchGroup(ctx); err != nil {
				return err
			}
		}
		if err := s.clock.Sync(ctx); err != nil {
			return err
		}
		catalog, now := s.Catalog(), s.clock.Now()
		notice.Jobs, notice.Digest, notice.Schedules = catalog.Names(), catalog.digest(), len(catalog.Schedules)
		notice.Limits = catalog.Limits()
		notice.Versions = catalog.versions()
		notice.Running, notice.Draining = p.attempts.count(), s.taking.Err() != nil
		notice.SeenAt, notice.ExpiresAt = now, now.Add(s.ttl.Duration())
		// A write that was abandoned could land after the node has taken its notice down, and put it up again.
		put, cancel := driver.Outliving(ctx, context.WithoutCancel(ctx), s.poller.Timeout)
		defer cancel()
		if err := s.Store.PutNode(put, notice); err != nil {
			return err
		}
		if announce(); notice.Draining || p.leadership.leads() {
			return nil
		}
		return audit.Check(ctx)
	})
}
