package driver

import (
	"context"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/bubble"
)

func TestStreamThatOpensAndFailsAtOnceBacksOff(t *testing.T) {
	t.Parallel()
	for reason, most := range map[error]int{errInvalidated: 70, ErrNoStreams: 2} {
		bubble.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			opened := 0
			keepOpen(ctx, func(context.Context) (time.Duration, error) {
				opened++
				return time.Millisecond, reason
			}, func(error) {})
			if opened > most {
				t.Errorf("%d streams were opened in a minute, each ending with %q", opened, reason)
			}
		})
	}
}
