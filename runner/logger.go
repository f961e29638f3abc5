package runner

import (
	"context"
	"log/slog"

	"github.com/tenure/tenure/runner/internal/replay"
)

// Logger returns the logger of [WithLogger], with the job, the run, the attempt and any step that ctx
// belongs to. It is quiet while the job replays what an earlier attempt got past, so a record is
// repeated only where work is, as after a failure. Outside a run it returns [slog.Default].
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
	if at.Step != "" {
		logger = logger.With("step", at.Step)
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
