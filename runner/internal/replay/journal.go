package replay

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/tenure/tenure/runner/internal/control"
	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/lease"
	"github.com/tenure/tenure/runner/internal/payload"
	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/wake"
)

// Env is what all journals of a runner share.
type Env struct {
	Runs      *control.Runs
	Namespace string
	// Home is the same for runners that share their runs.
	Home string
	Log  *slog.Logger
	// Codec may be nil.
	Codec payload.Codec
	// ShortWait is the longest wait that is spent in the process rather than parked.
	ShortWait time.Duration
	// Step is called in place of each try of a step, and Stored when a call has stored its outcome.
	// The call returns Stored's error in place of its own result.
	Step   func(ctx context.Context, name string, try func(context.Context) error) error
	Stored func(ctx context.Context, memo store.Step) error
}

// A Journal is an attempt's copy of its run. It writes through to the store.
type Journal struct {
	env    *Env
	lease  *lease.Lease
	posted chan struct{} // the run may have a new message
	beats  sync.Mutex    // orders the writes of progress
	// publishing orders the writes of queries. Holding it is enough to read them.
	publishing sync.Mutex

	// mu also guards the journal's passes and calls.
	mu      sync.Mutex
	run     *store.Run
	taken   map[string]bool // signals that have left the inbox, which a read may still show
	size    int             // of the memos
	saving  int             // memos that are being written
	changed chan struct{}   // see watch
	alive   func()          // see OnProgress
}

// NewJournal takes over a run that has just been claimed.
func NewJournal(env *Env, l *lease.Lease, run *store.Run) *Journal {
	j := &Journal{env: env, lease: l, run: run, posted: make(chan struct{}, 1), alive: func() {}}
	for _, memo := range run.Steps {
		j.size += memo.Size()
	}
	return j
}

// Lease returns the lease under which the journal writes.
func (j *Journal) Lease() *lease.Lease { return j.lease }

// View calls look with the run, which it must neither change nor keep.
func (j *Journal) View(look func(*store.Run)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	look(j.run)
}

// OnProgress sets what is called for each stored memo and each heartbeat.
func (j *Journal) OnProgress(alive func()) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.alive = alive
}

// Saving reports whether a memo is on its way. If the attempt were settled without it, the step would
// execute again, or a compensation would be forgotten.
func (j *Journal) Saving() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.saving > 0
}

// Posted is nudged when the run may have a message that the journal has not read.
func (j *Journal) Posted() chan struct{} { return j.posted }

// Notice nudges Posted if the run has had more messages than the journal has read.
func (j *Journal) Notice(version int64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if version > j.run.Version {
		wake.Nudge(j.posted)
	}
}

// Refresh reads the messages that the run has got since it was read last.
func (j *Journal) Refresh(ctx context.Context) error {
	j.mu.Lock()
	known := store.Known{Claims: j.lease.Hold.Claims + 1, Version: j.run.Version}
	j.mu.Unlock()
	rest, err := j.env.Runs.Store.GetRest(ctx, j.lease.Hold.ID, known)
	if errors.Is(err, store.ErrNotFound) || err == nil && j.lease.Superseded(rest.Claim, rest.Claims) {
		j.lease.Lose()
		return nil
	} else if err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if rest.Version > j.run.Version {
		j.receive(rest)
	}
	return nil
}

// receive takes in the messages of a newer read. The caller holds mu.
func (j *Journal) receive(rest *store.Run) {
	run := j.run
	for _, s := range rest.Inbox {
		had := s.Version != 0 && s.Version <= run.Version ||
			s.Version == 0 && slices.ContainsFunc(run.Inbox, func(have store.Signal) bool { return have.ID == s.ID })
		if !had && !j.taken[s.ID] {
			run.Inbox = append(run.Inbox, s)
		}
	}
	for key, memo := range rest.Steps {
		if memo.Kind == store.KindResult && !run.Steps[key].Ended() {
			j.remember(store.StepWrite{Key: key, Step: memo})
		}
	}
	if run.Version, run.Cancel = rest.Version, rest.Cancel; run.Cancel && !j.unwinding() {
		j.lease.Stop(failure.ErrCancelled)
	}
	j.notify()
}

// take keeps other calls from a signal whose memo is about to be stored. The caller holds mu.
func (j *Journal) take(id string) {
	if j.taken == nil {
		j.taken = map[string]bool{}
	}
	j.taken[id] = true
	j.run.Inbox = slices.DeleteFunc(j.run.Inbox, func(s store.Signal) bool { return s.ID == id })
}

// unwinding reports whether the run has failed for good, and is cancelling its children and running
// its compensations. It does not change during an attempt.
func (j *Journal) unwinding() bool { return j.run.Failure != nil }

// remember keeps memos that are stored. The caller holds mu.
func (j *Journal) remember(w store.StepWrite) {
	j.size = j.sizeAfter(w)
	w.Apply(j.run)
}

// sizeAfter is the size that the memos would have. The caller holds mu.
func (j *Journal) sizeAfter(w store.StepWrite) int {
	size := j.size + w.Step.Size() - j.run.Steps[w.Key].Size()
	for key, memo := range w.With {
		size += memo.Size() - j.run.Steps[key].Size()
	}
	for _, key := range w.Forget {
		size -= j.run.Steps[key].Size()
	}
	return size
}

// write stores a memo, and reports whether it did. If not, the lease is lost, unless w asks for a
// version and a message has come between.
func (j *Journal) write(w store.StepWrite) bool {
	w.Step.Claims = j.lease.Hold.Claims
	for key, memo := range w.With {
		memo.Claims = w.Step.Claims
		w.With[key] = memo
	}
	var relayed []string
	j.mu.Lock()
	j.saving++
	if format := j.run.FormatOf(w.Step); format > store.Format1 {
		if w.Format = format; format > j.run.Format {
			j.run.Format, relayed = format, j.run.UnreportedIDs()
		}
	}
	j.mu.Unlock()

	runs := j.env.Runs.Store
	saved := (len(relayed) == 0 || j.lease.Do(func(ctx context.Context) error { return runs.MarkRelay(ctx, relayed) })) &&
		j.lease.Write(func(ctx context.Context) (bool, error) { return runs.SaveStep(ctx, j.lease.Hold, w) })
	switch {
	case saved:
	case w.Version == nil:
		j.lease.Lose()
	default:
		j.lease.Do(j.Refresh)
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	if j.saving--; saved {
		j.remember(w)
		j.alive()
	}
	return saved
}

// latest reads the clock for a memo that is about to be written, and outlasts an outage as the write would.
func (j *Journal) latest() (now time.Time, ok bool) {
	j.View(func(*store.Run) { j.saving++ })
	defer j.View(func(*store.Run) { j.saving-- })
	ok = j.lease.Do(func(ctx context.Context) (err error) {
		now, err = j.env.Runs.Clock.Latest(ctx)
		return err
	})
	return now, ok
}

// Heartbeat stores progress, and reports whether it did.
func (j *Journal) Heartbeat(value string) bool {
	j.beats.Lock()
	defer j.beats.Unlock()
	next := store.Progress{Value: value, Seq: 1, Claims: j.lease.Hold.Claims}
	j.mu.Lock()
	j.alive()
	if j.run.Progress != nil {
		next.Seq += j.run.Progress.Seq
	}
	// The history gets it even if this write is still waiting for MongoDB when the attempt is settled.
	j.run.Progress = &next
	j.mu.Unlock()
	saved := j.lease.Write(func(ctx context.Context) (bool, error) { return j.env.Runs.Store.SaveProgress(ctx, j.lease.Hold, next) })
	if !saved {
		j.lease.Lose()
	}
	return saved
}

// watch returns a channel that the next notify closes. The caller of either holds mu.
func (j *Journal) watch() <-chan struct{} {
	if j.changed == nil {
		j.changed = make(chan struct{})
	}
	return j.changed
}

func (j *Journal) notify() {
	if j.changed != nil {
		close(j.changed)
		j.changed = nil
	}
}
