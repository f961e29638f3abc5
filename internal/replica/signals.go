package replica

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/internal/terminal"
)

var errLogClosed = errors.New("stopped because the program that read the log has gone")

// signals is what the process has been told to do.
type signals struct {
	// The first SIGTERM or SIGINT ends draining, and the second halting.
	draining, halting context.Context
	// interrupted says that the first was SIGINT, which is to say a person's Ctrl-C.
	interrupted atomic.Bool
	// stops counts them. A closed terminal or log drains too, but is not counted:
	// it often comes together with a first signal, which must not pass for a second.
	stops   atomic.Int32
	reloads chan struct{}
	// log starts the drain when nobody is left to read it.
	log *slog.Logger
	// disarm lifts the limit on the time to stop.
	disarm, close func()
}

// watchSignals ends the process, whatever it waits for, when the limit has passed since it began to drain.
func watchSignals(log *slog.Logger, limit time.Duration) *signals {
	halting, halt := context.WithCancel(context.Background())
	draining, drain := context.WithCancelCause(halting)
	s := &signals{draining: draining, halting: halting, reloads: make(chan struct{}, 1)}
	s.log = slog.New(pipeWatch{log.Handler(), func() { drain(errLogClosed) }})
	armed, disarm := context.WithCancel(context.Background())
	s.disarm = disarm
	var deadline sync.WaitGroup
	deadline.Go(func() {
		<-draining.Done()
		if driver.Sleep(armed, limit) {
			os.Exit(1)
		}
	})
	received := make(chan os.Signal, 8)
	signal.Notify(received, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// A write to a closed log must fail, not kill the process in the middle of its
	// jobs. Ignoring the signal would pass on to the commands.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	hadTerminal := terminal.Is(os.Stderr)
	var watching sync.WaitGroup
	watching.Go(func() {
		// This goroutine does not log, since a log that is not being read blocks.
		for sig := range received {
			switch {
			case sig == syscall.SIGHUP && hadTerminal && !terminal.Is(os.Stderr):
				drain(nil) // The terminal was closed: nobody asked for a reload.
			case sig == syscall.SIGHUP:
				s.askReload()
			case s.stops.Add(1) == 1:
				s.interrupted.Store(sig == os.Interrupt)
				drain(nil)
				watching.Go(func() { log.Info("stopping; signal again to stop at once", "signal", sig.String()) })
			case halting.Err() == nil:
				halt()
				// Every way out writes to the log, and so may block for ever.
				time.AfterFunc(2*haltPatience, func() { os.Exit(1) })
				watching.Go(func() { log.Warn("stopping at once", "signal", sig.String()) })
			}
		}
	})
	s.close = func() {
		signal.Stop(received)
		close(received)
		watching.Wait()
		disarm()
		drain(nil)
		halt()
		deadline.Wait()
	}
	return s
}

func (s *signals) askReload() {
	select {
	case s.reloads <- struct{}{}:
	default:
	}
}

// unasked returns why the replica stopped, if nobody told it to.
func (s *signals) unasked() error {
	if cause := context.Cause(s.draining); errors.Is(cause, errLogClosed) && s.stops.Load() == 0 {
		return cause
	}
	return nil
}

// A pipeWatch calls closed when the log is a pipe that has lost its reader.
// SIGPIPE does not tell that, since a broken socket raises it too.
type pipeWatch struct {
	slog.Handler
	closed func()
}

func (h pipeWatch) Handle(ctx context.Context, r slog.Record) error {
	err := h.Handler.Handle(ctx, r)
	if errors.Is(err, syscall.EPIPE) {
		h.closed()
	}
	return err
}

func (h pipeWatch) WithAttrs(attrs []slog.Attr) slog.Handler {
	return pipeWatch{h.Handler.WithAttrs(attrs), h.closed}
}

func (h pipeWatch) WithGroup(name string) slog.Handler {
	return pipeWatch{h.Handler.WithGroup(name), h.closed}
}
