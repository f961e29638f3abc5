// Package bubble runs tests under testing/synctest in a way that the race detector survives.
//
// In Go 1.26, a timer that is already due fires on the thread that sets it, and all timers of a bubble
// share one context of the race detector. When two threads fire timers at once, the detector crashes.
// So with -race, a process runs Go code on one thread at a time while it has a bubble. The detector
// still finds races, since it goes by synchronisation and not by what overlaps in time.
package bubble

import (
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
)

var (
	mu      sync.Mutex
	open    int // bubbles
	threads int // GOMAXPROCS before the first of them
)

// Test is [synctest.Test].
func Test(t *testing.T, f func(*testing.T)) {
	t.Helper()
	if detectsRaces() {
		enter()
		defer leave()
	}
	synctest.Test(t, f) //nolint:forbidigo // the one call that all others go through
}

func detectsRaces() bool {
	build, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func enter() {
	mu.Lock()
	defer mu.Unlock()
	if open++; open == 1 {
		threads = runtime.GOMAXPROCS(1)
	}
}

func leave() {
	mu.Lock()
	defer mu.Unlock()
	if open--; open == 0 {
		runtime.GOMAXPROCS(threads)
	}
}
