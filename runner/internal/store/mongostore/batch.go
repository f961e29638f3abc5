package mongostore

import (
	"context"
	"sync"
	"time"
)

const (
	// maxFlushes is how many batches are on their way at once: one can be sent while another waits
	// for its majority, and the caller's connection pool stays the caller's.
	maxFlushes = 2
	maxBatch   = 1000
)

// A batcher sends the writes of concurrent callers in one command. A lone write leaves at once;
// others gather only while the server is busy with earlier ones.
type batcher[In, Out any] struct {
	flush   func(context.Context, []In) ([]Out, error)
	timeout time.Duration

	mu       sync.Mutex
	queue    []*request[In, Out]
	flushing int
}

type request[In, Out any] struct {
	ctx  context.Context
	in   In
	out  Out
	err  error
	done chan struct{}
}

// do returns the write's result. If ctx ends first, the write may or may not be applied.
func (b *batcher[In, Out]) do(ctx context.Context, in In) (Out, error) {
	req := &request[In, Out]{ctx: ctx, in: in, done: make(chan struct{})}
	b.mu.Lock()
	b.queue = append(b.queue, req)
	if b.flushing < maxFlushes {
		b.flushing++
		go b.drain()
	}
	b.mu.Unlock()
	select {
	case <-req.done:
		return req.out, req.err
	case <-ctx.Done():
		var none Out
		return none, context.Cause(ctx)
	}
}

func (b *batcher[In, Out]) drain() {
	for batch := b.take(); len(batch) > 0; batch = b.take() {
		ins := make([]In, len(batch))
		for i, req := range batch {
			ins[i] = req.in
		}
		ctx, cancel := context.WithTimeout(context.Background(), b.timeout)
		outs, err := b.flush(ctx, ins)
		cancel()
		for i, req := range batch {
			if req.err = err; err == nil {
				req.out = outs[i]
			}
			close(req.done)
		}
	}
}

// take returns the next requests whose callers still wait. With none, the flusher has retired.
func (b *batcher[In, Out]) take() []*request[In, Out] {
	b.mu.Lock()
	defer b.mu.Unlock()
	var batch []*request[In, Out]
	for len(b.queue) > 0 && len(batch) < maxBatch {
		if req := b.queue[0]; req.ctx.Err() == nil {
			batch = append(batch, req)
		}
		b.queue[0], b.queue = nil, b.queue[1:]
	}
	if len(batch) == 0 {
		b.flushing--
	}
	return batch
}
