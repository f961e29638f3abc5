package mongostore

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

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
	mu sync.Mutex
	// waiting has an entry for as long as the parent has a sender.
	waiting map[string][]*queuedReport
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
	for alone := false; ; alone = true {
		r := &queuedReport{Message: msg, ctx: ctx, alone: alone, done: make(chan struct{})}
		if m.reports.add(parent, r) {
			go m.sendReports(parent)
		}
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

// sendReports writes a parent's reports until none is left.
func (m *Store) sendReports(parent string) {
	for batch := m.reports.take(parent); len(batch) > 0; batch = m.reports.take(parent) {
		began := time.Now()
		ctx, cancel := context.WithTimeout(context.Background(), m.updates.timeout)
		posted, err := m.writeReports(ctx, parent, batch)
		cancel()
		for _, r := range batch {
			r.posted, r.shared, r.err = posted, len(batch) > 1, err
			close(r.done)
		}
		// A busy parent is left as long again for its own writes and those of other nodes. So the
		// slower its writes become, the more reports share each.
		if posted && len(batch) > 1 {
			time.Sleep(min(time.Since(began), maxReportDelay))
		}
	}
}

// add reports whether the caller must start the parent's sender.
func (q *reportQueues) add(parent string, r *queuedReport) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.waiting == nil {
		q.waiting = map[string][]*queuedReport{}
	}
	queue, sending := q.waiting[parent]
	q.waiting[parent] = append(queue, r)
	return !sending
}

// take returns the first reports that can share a write, which two of one child cannot. With none, the
// sender has retired.
func (q *reportQueues) take(parent string) []*queuedReport {
	q.mu.Lock()
	defer q.mu.Unlock()
	queue := slices.DeleteFunc(q.waiting[parent], func(r *queuedReport) bool { return r.ctx.Err() != nil })
	if len(queue) == 0 {
		delete(q.waiting, parent)
		return nil
	}
	n, bytes, keys := 0, 0, map[string]bool{}
	for _, r := range queue {
		key := r.Report.Child.Parent.Key
		if bytes += r.Report.Result.Size(); n > 0 && (bytes > maxReportBytes || keys[key] || r.alone || queue[0].alone) {
			break
		}
		n, keys[key] = n+1, true
	}
	q.waiting[parent] = queue[n:]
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
		takes, at = append(takes, awaits(r.Report.Child)), store.Earliest(at, r.At)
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
