package mongolock

import (
	"container/heap"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/times"
)

// The commands that a client has in flight, at most. With the change stream they
// fit in the driver's default pool of 100 connections.
const (
	maxRenewers    = 32 // renewals, which no other command can keep from starting
	maxCommands    = 48 // the other commands of the local queues
	maxInspections = 12

	// strainedCommands takes the place of maxCommands while renewals are slow, since
	// the server gives them no priority.
	strainedCommands = 6

	// maxUpkeepInARow keeps busy names, which always have a release to send, from
	// starving the others.
	maxUpkeepInARow = 7
)

// A priority says what a command is needed for. Higher ones are sent first.
type priority int

const (
	idle     priority = iota
	grouped           // releases and new claims that may share a transaction
	ordinary          // new claims, and reads
	upkeep            // releases, and the claims of waiters and of tickets
	renewal           // a lease depends on it
)

// A rank is a place among the queues that are ready to send.
type rank struct {
	priority priority
	at       time.Time // the lease's deadline, or else since when it has been waited for
}

// A dispatcher bounds a client's commands in flight, and decides which name's is
// next. Its mutex also guards the local queues and the hub, and is never held
// during a command or a call to the application's code.
type dispatcher struct {
	client *Client
	group  *grouper // nil without group commit
	hub    *hub

	mu            sync.Mutex
	queues        map[string]*localQueue
	ready         [renewal + 1]readyQueues
	inFlight      struct{ renewals, others, unblocks int }
	upkeepInARow  int
	blocked       bool // a write has hung since the last attempt to unblock
	strainedUntil time.Time
	answered      time.Time // when a command last succeeded
	swept         time.Time // when those who wait to send were last told of an outage
}

// update lets change act on the local queue of name, and starts what is then due.
func (d *dispatcher) update(name string, change func(*localQueue)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	q := d.queues[name]
	if q == nil {
		q = &localQueue{dispatcher: d, name: name}
		d.queues[name] = q
	}
	change(q)
	q.advance()
	d.dispatch()
}

// use keeps the local queue of name until it is called again with -n.
func (d *dispatcher) use(name string, n int) { d.update(name, func(q *localQueue) { q.users += n }) }

// stop fails all that is left, once the client has stopped.
func (d *dispatcher) stop() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, q := range d.queues {
		q.advance()
	}
}

// enqueue gives q the rank r, unless it has as good a one of that priority.
func (d *dispatcher) enqueue(q *localQueue, r rank) {
	if r.priority == q.queuedAs.priority && !r.at.Before(q.queuedAs.at) {
		return
	}
	if q.queuedAs.priority != idle {
		heap.Remove(&d.ready[q.queuedAs.priority], q.readyIndex)
	}
	if q.queuedAs = r; r.priority != idle {
		heap.Push(&d.ready[r.priority], q)
	}
}

// dispatch starts commands while there is room.
func (d *dispatcher) dispatch() {
	for n, ready := &d.inFlight, &d.ready; ; {
		switch {
		case n.renewals < maxRenewers && d.blocked && n.unblocks == 0:
			d.unblock()
		case n.renewals < maxRenewers && len(ready[renewal]) > 0:
			d.send(renewal, &n.renewals)
		case d.group != nil && len(ready[renewal]) == 0 && d.group.dispatch(): // It has its own bounds.
		case n.others >= maxCommands || (n.others >= strainedCommands && time.Now().Before(d.strainedUntil)):
			return
		case d.upkeepInARow >= maxUpkeepInARow && len(ready[ordinary]) > 0 && len(ready[renewal]) == 0:
			d.upkeepInARow = 0
			d.send(ordinary, &n.others)
		case len(ready[upkeep]) > 0:
			d.upkeepInARow++
			d.send(upkeep, &n.others)
		case len(ready[renewal]) > 0:
			return // A client that cannot keep up with its leases takes no more.
		case len(ready[ordinary]) > 0:
			d.send(ordinary, &n.others)
		default:
			return
		}
	}
}

// take returns the command of the first queue with priority p, or nil if that
// turns out to need none.
func (d *dispatcher) take(p priority) *command {
	q := d.ready[p][0]
	d.enqueue(q, rank{})
	c := q.gather(time.Now())
	if c.size() == 0 && len(q.waiting) == 0 {
		q.advance()
		return nil
	}
	q.command = c
	return c
}

// send starts the next command of priority p, and counts it in inFlight until it is answered.
func (d *dispatcher) send(p priority, inFlight *int) {
	c := d.take(p)
	if c == nil {
		return
	}
	*inFlight++
	store := d.client.store
	d.start([]*command{c}, func() { *inFlight-- }, func(ctx context.Context) ([]result, error) {
		if c.size() == 0 {
			rec, err := store.read(ctx, c.name)
			return []result{{rec: rec}}, err
		}
		defer time.AfterFunc(c.blockFor, d.suspectBlock).Stop()
		if p == renewal {
			defer time.AfterFunc(c.timeout/4, func() { d.strain(2 * c.timeout) }).Stop()
		}
		res, err := store.write(ctx, c.batch, &c.queue.sequence)
		return []result{res}, err
	})
}

// start calls run on a goroutine, and passes its results to the commands' queues.
func (d *dispatcher) start(commands []*command, answered func(), run func(context.Context) ([]result, error)) {
	first := commands[0] // The others have the same timeout.
	ctx, cancel := context.WithTimeout(detach(first.values), first.timeout)
	a := &attempt{sent: time.Now(), cancel: cancel}
	a.end = a.sent.Add(first.timeout)
	for _, c := range commands {
		c.attempt = a
	}
	d.client.spawn(func() {
		results, err := run(ctx)
		if errors.Is(err, context.Canceled) || (err != nil && ctx.Err() != nil && !transient(err)) {
			err = fmt.Errorf("%w: %w", context.DeadlineExceeded, hidden{err}) // It was cut short, and no caller's context says so.
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		a.stop()
		answered()
		for i, c := range commands {
			var res result
			if err == nil {
				res = results[i]
			}
			c.queue.settle(res, err)
			c.queue.advance()
		}
		d.note(err)
		d.dispatch()
	})
}

// strain is called when a renewal is slow.
func (d *dispatcher) strain(lasts time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.strainedUntil = times.Latest(d.strainedUntil, time.Now().Add(lasts))
}

// note tells those who wait to send of an outage, in which their turn would come
// long after they should have given up.
func (d *dispatcher) note(err error) {
	now := time.Now()
	if err == nil {
		d.answered = now
	}
	if !transient(err) || now.Sub(d.answered) < commandTimeout || now.Sub(d.swept) < maxBackoff {
		return
	}
	d.swept = now
	for _, q := range slices.Concat(d.ready[:renewal]...) {
		q.giveUp(d.answered, err)
		q.answer(q.extensions, now, nil, err)
		q.extensions = nil
		q.advance()
	}
}

// An attempt is the time that a command has. It is guarded by the dispatcher's mutex.
type attempt struct {
	sent, end time.Time
	cancel    context.CancelFunc
	timer     *time.Timer // nil until the end is brought forward
}

func (a *attempt) endBy(t time.Time) {
	if t.Before(a.end) {
		if a.end = t; a.timer != nil {
			a.timer.Stop()
		}
		a.timer = time.AfterFunc(time.Until(t), a.cancel)
	}
}

func (a *attempt) stop() {
	if a.cancel(); a.timer != nil {
		a.timer.Stop()
	}
}

// readyQueues implements [heap.Interface].
type readyQueues []*localQueue

func (r *readyQueues) Len() int           { return len(*r) }
func (r *readyQueues) Less(i, j int) bool { return (*r)[i].queuedAs.at.Before((*r)[j].queuedAs.at) }

func (r *readyQueues) Swap(i, j int) {
	s := *r
	s[i], s[j] = s[j], s[i]
	s[i].readyIndex, s[j].readyIndex = i, j
}

func (r *readyQueues) Push(x any) {
	q := x.(*localQueue)
	q.readyIndex, *r = len(*r), append(*r, q)
}

func (r *readyQueues) Pop() any {
	last := len(*r) - 1
	(*r)[last], *r = nil, (*r)[:last]
	return nil
}
