package mongostore

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/internal/times"
	"github.com/tenure/tenure/runner/internal/store"
)

const (
	// maxReportBytes bounds the reports that share a write.
	maxReportBytes = 256 << 10
	// maxReportDelay bounds the pause between two writes to a parent.
	maxReportDelay = 100 * time.Millisecond
)

// reportQueues has the reports that wait to be written, by parent. A process keeps one write in flight
// for a parent, with all that has gathered: concurrent writes to one document conflict, and the server
// then does each of them again, at a cost that grows with the document. The zero value is ready to use.
type reportQueues struct {
	mu       sync.Mutex
	byParent map[string]*reportQueue
}

// A reportQueue and its sender live for as long as any caller has a report for the parent.
type reportQueue struct {
	callers int // guarded by the mutex of reportQueues
	stop    func()
	added   chan struct{}

	mu      sync.Mutex
	waiting []*queuedReport
}

type queuedReport struct {
	store.Message
	ctx context.Context
	// alone keeps the report from sharing a write.
	alone bool

	// The rest is set when done is closed.
	posted, shared bool
	err            error
	done           chan struct{}
}

// report is Post for a child's outcome. If ctx ends first, the report may or may not be written.
func (m *Store) report(ctx context.Context, parent string, msg store.Message) (bool, error) {
	queue, leave := m.reports.join(parent, m.sendReports)
	defer leave()
	for alone := false; ; alone = true {
		r := &queuedReport{Message: msg, ctx: ctx, alone: alone, done: make(chan struct{})}
		queue.add(r)
		select {
		case <-ctx.Done():
			return false, context.Cause(ctx)
		case <-r.done:
		}
		// A parent that has no room for a whole batch may have room for one.
		if r.posted || r.err != nil || !r.shared {
			return r.posted, r.err
		}
	}
}

// sendReports writes a parent's reports until ctx ends.
func (m *Store) sendReports(ctx context.Context, parent string, queue *reportQueue) {
	for batch := queue.await(ctx); len(batch) > 0; batch = queue.await(ctx) {
		began := time.Now()
		write, cancel := context.WithTimeout(ctx, m.updates.timeout)
		posted, err := m.writeReports(write, parent, batch)
		cancel()
		for _, r := range batch {
			r.posted, r.shared, r.err = posted, len(batch) > 1, err
			close(r.done)
		}
		// A busy parent is left as long again for its own writes and those of other nodes. So the
		// slower its writes become, the more reports share each.
		if posted && len(batch) > 1 {
			driver.Sleep(ctx, min(time.Since(began), maxReportDelay))
		}
	}
}

// join returns the parent's queue. The first to join starts its sender, and the last to leave stops it
// and waits for it.
func (qs *reportQueues) join(parent string, send func(context.Context, string, *reportQueue)) (_ *reportQueue, leave func()) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q := qs.byParent[parent]
	if q == nil {
		ctx, cancel := context.WithCancel(context.Background())
		var sending sync.WaitGroup
		q = &reportQueue{added: make(chan struct{}, 1), stop: func() { cancel(); sending.Wait() }}
		sending.Go(func() { send(ctx, parent, q) })
		if qs.byParent == nil {
			qs.byParent = map[string]*reportQueue{}
		}
		qs.byParent[parent] = q
	}
	q.callers++
	return q, func() {
		qs.mu.Lock()
		if q.callers--; q.callers == 0 {
			delete(qs.byParent, parent)
			defer q.stop()
		}
		qs.mu.Unlock()
	}
}

func (q *reportQueue) add(r *queuedReport) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, r)
	select {
	case q.added <- struct{}{}:
	default:
	}
}

// await is take that waits for a report. It returns none when ctx has ended.
func (q *reportQueue) await(ctx context.Context) []*queuedReport {
	for {
		if batch := q.take(); len(batch) > 0 {
			return batch
		}
		select {
		case <-q.added:
		case <-ctx.Done():
			return nil
		}
	}
}

// take returns the first reports that can share a write, which two of one child cannot.
func (q *reportQueue) take() []*queuedReport {
	q.mu.Lock()
	defer q.mu.Unlock()
	queue := slices.DeleteFunc(q.waiting, func(r *queuedReport) bool { return r.ctx.Err() != nil })
	n, bytes, keys := 0, 0, map[string]bool{}
	for _, r := range queue {
		key := r.Report.Child.Parent.Key
		if bytes += r.Report.Result.Size(); n > 0 && (bytes > maxReportBytes || keys[key] || r.alone || queue[0].alone) {
			break
		}
		n, keys[key] = n+1, true
	}
	q.waiting = queue[n:]
	return queue[:n]
}

// writeReports stores those of the reports that the parent takes, in order. It reports false if that is
// none, or if the parent lacks the room for all.
func (m *Store) writeReports(ctx context.Context, parent string, batch []*queuedReport) (bool, error) {
	var takes bson.A
	set, at := bson.M{"version": versionAfter(len(batch))}, batch[0].At
	room, hasOutput := store.MaxStepBytes, false
	for i, r := range batch {
		result, field := r.Report.Result, "steps."+r.Report.Child.Parent.Key
		takes, at = append(takes, awaits(r.Report.Child)), times.Earliest(at, r.At)
		set[field] = bson.M{"$cond": bson.A{takes[i], versioned(result, i+1), "$" + field}}
		if hasOutput = hasOutput || result.Output != ""; i < len(batch)-1 {
			room -= result.Size()
		}
	}
	conditions := bson.A{bson.M{"$or": takes}}
	if hasOutput {
		conditions = append(conditions, smaller("$steps", room))
	}
	set["due"] = woken(at, store.Waiting)
	defer m.transactions.unblock(ctx)()
	return m.post(ctx, parent, bson.D{{Key: "$expr", Value: bson.M{"$and": conditions}}}, set)
}

// awaits says whether a run takes a child's report, by the rules of store.Report.
func awaits(child *store.Run) bson.M {
	result, start := "$steps."+child.Parent.Key, "$steps."+store.StartKey(child.Parent.Key)
	from, through := child.ParentBorn()
	return bson.M{"$and": bson.A{
		bson.M{"$gte": bson.A{"$createdAt", from}},
		bson.M{"$lte": bson.A{"$createdAt", through}},
		bson.M{"$eq": bson.A{start + ".child", bson.M{"$literal": child.ID}}},
		bson.M{"$lte": bson.A{start + ".childRetries", child.Retries}}, // A missing field is below any number.
		bson.M{"$not": result},
	}}
}
