package node

import (
	"testing"
	"time"

	"github.com/tenure/tenure/internal/bubble"
	"github.com/tenure/tenure/runner/internal/store"
)

func TestARunThatIsAskedToStopDoesNotWaitForItsRate(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		nodes := newCluster(t)
		nodes.insert("job", 1)
		nodes.start(10, rated("job", time.Hour))
		time.Sleep(time.Second)
		nodes.insert("job", 2)
		if posted, err := nodes.store.Post(t.Context(), "job 1", store.Message{Cancel: true, At: bubbleClock{}.Now()}); !posted {
			t.Fatal(err)
		}
		time.Sleep(time.Minute)
		if run, err := nodes.store.Get(t.Context(), "job 1"); err != nil || run.State != store.Cancelled {
			t.Errorf("a minute later the run is %s: %v", run.State, err)
		}
	})
}
