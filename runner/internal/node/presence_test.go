package node

import (
	"context"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/bubble"
	"github.com/tenure/tenure/runner/internal/store"
)

// lateNotices stores each notice after a delay. Like a server, it does so even if the sender has given up.
type lateNotices struct {
	store.Store
	delay time.Duration
}

func (s lateNotices) PutNode(ctx context.Context, node store.Node) error {
	stored := make(chan error, 1)
	time.AfterFunc(s.delay, func() { stored <- s.Store.PutNode(context.WithoutCancel(ctx), node) })
	select {
	case err := <-stored:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func TestANodeThatStopsWhileItsNoticeIsUnderWayLeavesNone(t *testing.T) {
	const delay = 200 * time.Millisecond
	for name, stopAfter := range map[string]time.Duration{"the first": delay / 2, "a later one": 10*time.Second + 3*delay/2} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				c := newCluster(t)
				c.store = lateNotices{c.store, delay}
				t.Cleanup(func() { // after the node has stopped
					time.Sleep(2 * delay)
					if nodes, err := c.store.Nodes(context.Background()); err != nil || len(nodes) > 0 {
						t.Errorf("got %d nodes and error %v, want neither", len(nodes), err)
					}
				})
				c.start(1)
				time.Sleep(stopAfter)
			})
		})
	}
}
