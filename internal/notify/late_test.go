package notify

import (
	"fmt"
	"testing"
	"time"

	"github.com/tenure/tenure/runner"
)

func TestRunsThatEndOutOfOrderAreToldOnce(t *testing.T) {
	const failed, succeeded = runner.StateFailed, runner.StateSucceeded
	for _, c := range []struct {
		first, second runner.State
		earlier       time.Duration // than the first, the second has ended
		want          string
	}{
		{succeeded, failed, 0, "failed:1:1"},
		{succeeded, failed, 5 * time.Second, "failed:1:1"},
		{failed, succeeded, 5 * time.Second, "failed:0:1"},
	} {
		var s state
		runs := []runner.RunInfo{{ID: "0", State: c.first, EndedAt: start}, {ID: "1", State: c.second, EndedAt: start.Add(-c.earlier)}}
		s.observe(runs[:1], usual, start)
		s.observe(runs, usual, start)
		s.observe(runs, usual, start.Add(2*reminder))
		if got := told(s); got != c.want {
			t.Errorf("%v, then %v %v earlier: got %q, want %q", c.first, c.second, c.earlier, got, c.want)
		}
	}
}

func TestAStateStaysSmall(t *testing.T) {
	var s state
	for i := range 5000 {
		now := start.Add(time.Duration(i) * time.Millisecond)
		s.observe([]runner.RunInfo{{ID: fmt.Sprint(i), State: runner.StateSucceeded, EndedAt: now}}, usual, now)
	}
	if size := len(fmt.Sprint(s)); size > 10_000 {
		t.Errorf("the state has %d bytes", size)
	}
}
