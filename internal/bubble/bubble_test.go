package bubble_test

import (
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/bubble"
)

// With -race, this crashes under synctest.Test.
func TestManyGoroutinesCanSetTimersThatAreDue(t *testing.T) {
	threads := runtime.GOMAXPROCS(0)
	t.Cleanup(func() {
		if got := runtime.GOMAXPROCS(0); got != threads {
			t.Errorf("GOMAXPROCS is %d after the bubbles, and was %d", got, threads)
		}
	})
	for range 4 {
		t.Run("beside others", func(t *testing.T) {
			t.Parallel()
			bubble.Test(t, func(*testing.T) {
				var wg sync.WaitGroup
				for range 500 {
					wg.Go(func() {
						for range 20 {
							<-time.After(time.Second)
							<-time.After(0)
						}
					})
				}
				wg.Wait()
			})
		})
	}
}
