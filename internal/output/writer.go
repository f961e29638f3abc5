package output

import (
	"context"
	"encoding/binary"
	"sync"
	"time"

	"github.com/google/uuid"
)

const (
	// HeadLimit is how much of the start of an output is stored.
	HeadLimit = 16 << 20
	// TailLimit is how much of its end is stored at least. What lies between is omitted.
	TailLimit = 1 << 20

	chunkSize  = 256 << 10
	flushEvery = time.Second
)

// A block is the frames of one chunk to be, and how many bytes of output they hold.
type block struct {
	frames []byte
	size   int
}

type blocks []block

func (b *blocks) add(data []byte, stderr bool) {
	if len(data) == 0 {
		return
	}
	if len(*b) == 0 || len((*b)[len(*b)-1].frames) >= chunkSize {
		*b = append(*b, block{})
	}
	header := 2 * uint64(len(data))
	if stderr {
		header++
	}
	last := &(*b)[len(*b)-1]
	last.frames, last.size = append(binary.AppendUvarint(last.frames, header), data...), last.size+len(data)
}

// A Writer takes one attempt's output. It never blocks: what MongoDB has not
// taken yet waits in memory, which the limits bound.
type Writer struct {
	store   *Store
	id, run string
	checkAt time.Time
	closed  chan struct{}
	stored  int // chunks

	mu                 sync.Mutex
	head, tail         blocks // the tail is stored only at the end
	headSize, tailSize int
	omitted            int64
}

// NewWriter begins an output of a run, which is kept for at least the retention.
func (s *Store) NewWriter(run string, retention time.Duration) *Writer {
	return &Writer{store: s, id: uuid.Must(uuid.NewV7()).String(), run: run, checkAt: time.Now().Add(retention), closed: make(chan struct{})}
}

// ID returns what [Store.NewReader] needs to find the output.
func (w *Writer) ID() string { return w.id }

// Write adds bytes of one stream.
func (w *Writer) Write(data []byte, stderr bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	n := min(len(data), HeadLimit-w.headSize)
	w.head.add(data[:n], stderr)
	w.tail.add(data[n:], stderr)
	w.headSize, w.tailSize = w.headSize+n, w.tailSize+len(data)-n
	for len(w.tail) > 0 && w.tailSize-w.tail[0].size >= TailLimit {
		w.tailSize, w.omitted = w.tailSize-w.tail[0].size, w.omitted+int64(w.tail[0].size)
		w.tail[0], w.tail = block{}, w.tail[1:]
	}
}

// Close says that no more output comes.
func (w *Writer) Close() { close(w.closed) }

// Run stores the output as it comes, and returns once it is closed and whole.
// An empty output leaves nothing in MongoDB.
func (w *Writer) Run(ctx context.Context) error {
	ticker := time.NewTicker(flushEvery)
	defer ticker.Stop()
	for last := false; !last; {
		select {
		case <-ticker.C:
		case <-w.closed:
			last = true
		}
		for _, c := range w.take(last) {
			c.ID, c.Format, c.Run = chunkID(w.id, w.stored), format, w.run
			if w.stored == 0 {
				c.CheckAt = w.checkAt
			}
			if err := w.store.insert(ctx, c); err != nil {
				return err
			}
			w.stored++
		}
	}
	return nil
}

// take returns the chunks that are ready.
func (w *Writer) take(last bool) (chunks []chunk) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, b := range w.head {
		chunks = append(chunks, chunk{Frames: b.frames})
	}
	if w.head = nil; !last || w.headSize == 0 {
		return chunks
	}
	for _, b := range w.tail {
		chunks, w.omitted = append(chunks, chunk{Frames: b.frames, Omitted: w.omitted}), 0
	}
	if len(chunks) == 0 {
		chunks = []chunk{{}}
	}
	chunks[len(chunks)-1].Last = true
	return chunks
}
