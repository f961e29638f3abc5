package runner

import (
	"context"
	"log/slog"

	"github.com/tenure/tenure/runner/internal/replay"
)

// Logger returns the logger of [WithLogger], with attributes for the job, run, attempt and step that
// ctx belongs to. It drops the records that an earlier attempt already logged while the job replays
// its stored steps, so a record appears again only where work is done again. Outside a run it returns
// [slog.Default].
func Logger(ctx context.Context) *slog.Logger {
	p, err := replay.From(ctx)
	if err != nil {
		return slog.Default()
	}
	at, _ := Current(ctx)
	logger := slog.New(replayHandler{p.Env().Log.Handler(), p}).With("job", at.Job, "run", at.RunID, "attempt", at.Number)
	if at.Generation > 0 {
		logger = logger.With("generation", at.Generation)
	}
	if try, inside := replay.Inside(ctx); inside {
		logger = logger.With("step", try.Step)
	}
	return logger
}

// A replayHandler drops the records that an earlier pass has logged.
type replayHandler struct {
	slog.Handler
	pass *replay.Pass
}

func (h replayHandler) Handle(ctx context.Context, record slog.Record) error {
	if h.pass.Repeats() {
		return nil
	}
	return h.Handler.Handle(ctx, record)
}

func (h replayHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return replayHandler{h.Handler.WithAttrs(attrs), h.pass}
}

func (h replayHandler) WithGroup(name string) slog.Handler {
	return replayHandler{h.Handler.WithGroup(name), h.pass}
}
