package mongolock

import (
	"context"
	"time"

	"github.com/tenure/tenure/internal/driver"
)

const (
	// minGroup is how many names make a transaction cheaper than their own writes.
	// So many writes go by themselves before the rest wait for company.
	minGroup = 4
	maxGroup = 256

	// groupDelay is how long a group commit waits for the callers of the last one to
	// come back. Without it busy callers would split into two groups that take turns.
	groupDelay = 2 * time.Millisecond
)

// A grouper decides which writes share a transaction, of which there is one at a
// time. It is guarded by the dispatcher's mutex.
type grouper struct {
	dispatcher *dispatcher
	committer  *groupCommitter
	least      int // names in a transaction

	alone    int  // writes in flight by themselves
	inFlight bool // a transaction is
	expected int  // names that the next one waits for, within groupDelay
	delay    *time.Timer
}

// dispatch reports whether it has started anything.
func (g *grouper) dispatch() bool {
	switch ready := len(g.dispatcher.ready[grouped]); {
	case g.inFlight || ready == 0 || ready < g.expected:
		return false
	case ready >= g.least:
		g.send()
	case g.alone < g.least:
		g.dispatcher.send(grouped, &g.alone)
	default:
		return false
	}
	return true
}

func (g *grouper) send() {
	d := g.dispatcher
	var commands []*command
	var batches []batch
	var sequences []*sequence
	for size := 0; len(d.ready[grouped]) > 0 && size < maxGroup; {
		if c := d.take(grouped); c != nil {
			commands, batches, sequences = append(commands, c), append(batches, c.batch), append(sequences, &c.queue.sequence)
			size += c.size()
		}
	}
	if g.inFlight = len(commands) > 0; g.inFlight {
		d.start(commands, func() { g.answered(len(commands)) }, func(ctx context.Context) ([]result, error) {
			return g.committer.write(ctx, batches, sequences)
		})
	}
}

func (g *grouper) answered(names int) {
	d := g.dispatcher
	g.inFlight, g.expected = false, min(len(d.ready[grouped])+names, maxGroup)
	if g.delay != nil {
		g.delay.Stop()
	}
	g.delay = time.AfterFunc(groupDelay, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		g.expected = 0
		d.dispatch()
	})
}

// suspectBlock is called when a write hangs, as it does on a document that a
// frozen client has written in a group commit, or behind a change to the collection
// that waits for an abandoned transaction.
func (d *dispatcher) suspectBlock() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.blocked = true
	d.dispatch()
}

// unblock counts as a renewal, since leases may depend on it.
func (d *dispatcher) unblock() {
	c := d.client
	if d.blocked = false; c.stopped.Err() != nil {
		return
	}
	d.inFlight.renewals++
	d.inFlight.unblocks++
	c.spawn(func() {
		ctx, cancel := context.WithTimeout(c.stopped, commandTimeout)
		defer cancel()
		if err := c.store.unblock(ctx); driver.Unsupported(err) {
			c.logger.Warn("a write hangs, and this client may not end the sessions of group commits", "error", err)
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		d.inFlight.renewals--
		d.inFlight.unblocks--
		d.dispatch()
	})
}
