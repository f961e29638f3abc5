package runner

import (
	"fmt"
	"math"
	"testing"
	"time"
)

func TestRetryDelays(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		policy RetryPolicy
		want   string
	}{
		{RetryPolicy{}, "[1s 2s 4s 8s 16s 32s 1m0s 1m0s 1m0s]"},
		{RetryPolicy{MaxAttempts: 1}, "[]"},
		{RetryPolicy{MaxAttempts: 3, FirstDelay: time.Hour}, "[1h0m0s 1h0m0s]"},
		{RetryPolicy{MaxAttempts: 4, FirstDelay: time.Minute, Factor: 10, MaxDelay: time.Hour}, "[1m0s 10m0s 1h0m0s]"},
		{RetryPolicy{MaxAttempts: 3, Factor: math.Inf(1), MaxDelay: math.MaxInt64}, "[1s 876000h0m0s]"},
	} {
		exact := c.policy
		exact.Jitter = -1
		var delays []time.Duration
		for delay, retry := exact.after(1); retry; delay, retry = exact.after(len(delays) + 1) {
			delays = append(delays, delay)
			if jittered, _ := c.policy.after(len(delays)); jittered > delay || jittered < delay/10*8 {
				t.Errorf("%+v: %v with jitter is %v", c.policy, delay, jittered)
			}
		}
		if got := fmt.Sprint(delays); got != c.want {
			t.Errorf("%+v: got %s, want %s", c.policy, got, c.want)
		}
	}
}
