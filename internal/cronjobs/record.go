package cronjobs

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/tenure/tenure/internal/child"
	"github.com/tenure/tenure/internal/connect"
	"github.com/tenure/tenure/internal/output"
	"github.com/tenure/tenure/runner"
)

const (
	// storeEvery is how often the end of a running command's output is stored in its run.
	storeEvery = 2 * time.Second
	// lastWrite is how long an attempt that must end waits for its output to be stored.
	lastWrite = 2 * time.Second
	// OutputDelay is how long after a command's end its output may still be on its way.
	OutputDelay = 30 * time.Second
)

// A record stores what one attempt prints: its end in the run, and all of it beside the run.
type record struct {
	live  liveTail
	whole *output.Writer // nil if this replica may not store it
	ended chan child.Result
	// These are closed when the last write of each kind is over.
	tailStored, wholeStored chan struct{}
}

func (x *Executor) startRecord(ctx context.Context, run string) *record {
	r := &record{ended: make(chan child.Result, 1), tailStored: make(chan struct{}), wholeStored: make(chan struct{})}
	if x.Output != nil {
		r.whole = x.Output.NewWriter(run, x.Retention)
	}
	writing, giveUp := context.WithCancel(x.lingering)
	x.background.Go(func() {
		defer close(r.wholeStored)
		if r.whole == nil {
			return
		}
		if err := r.whole.Run(writing); err != nil {
			x.Log.Warn("cannot store the whole output of a command", "run", run, "error", connect.Explain(err))
		}
	})
	x.background.Go(func() {
		defer giveUp()
		r.storeTail(ctx, x.Log)
		close(r.tailStored)
		select {
		case <-r.wholeStored:
		case <-time.After(OutputDelay):
		}
	})
	return r
}

func (r *record) write(data []byte, stderr bool) {
	r.live.add(lineOf(data, stderr))
	if r.whole != nil {
		r.whole.Write(data, stderr)
	}
}

// storeTail keeps the run's progress up to date until the command has ended.
func (r *record) storeTail(ctx context.Context, log *slog.Logger) {
	began := time.Now().UTC()
	put := func(stored storedProgress) {
		if r.whole != nil && stored.Output != "" {
			stored.OutputID = r.whole.ID()
		} else if stored.Output != "" {
			stored.Began = began
		}
		if err := runner.Heartbeat(ctx, stored); err != nil && !errors.Is(err, runner.ErrHalted) {
			log.Warn("cannot store a command's output", "error", err)
		}
	}
	ticker := time.NewTicker(storeEvery)
	defer ticker.Stop()
	for {
		select {
		case result := <-r.ended:
			put(r.live.final(result))
			return
		case <-ticker.C:
			if p, changed := r.live.progress(); changed {
				put(p)
			}
		}
	}
}

// finish waits a while for the last writes, which go on without it.
func (r *record) finish(ctx context.Context, result child.Result) {
	if r.ended <- result; r.whole != nil {
		r.whole.Close()
	}
	select {
	case <-r.wholeStored:
	case <-ctx.Done():
	case <-time.After(lastWrite):
	}
	// If MongoDB is away, the outcome matters more than the output: were this to
	// wait past the stop timeout, a command that succeeded would count as lost.
	select {
	case <-r.tailStored:
	case <-ctx.Done():
		select {
		case <-r.tailStored:
		case <-time.After(lastWrite):
		}
	}
}
