package replay

import (
	"maps"
	"math"
	"runtime"
	"time"
)

// idleTime is how long a job that has several goroutines must make no call before it parks.
const idleTime = 250 * time.Millisecond

// goroutines is what a pass knows of the job's goroutines. Go does not say whether one is at work
// outside a call, so that is all there is to go by:
//
//   - A job that has made all its calls on its own goroutine parks at once.
//   - One that has used others parks when all its calls have been waiting for idleTime.
//   - A call that comes after the pass has parked shows that it parked too soon. The job is called
//     again, and this time the pass waits for that call.
type goroutines struct {
	began time.Time
	// entry is where the goroutine that called the job began. It is set before the job is called.
	entry   uintptr
	several bool
	// parker is the goroutine whose call parked the pass, and lastCall when the last one came or went.
	parker   uint64
	lastCall time.Time
	// expected has the calls that earlier passes refused, with how long this one waits for each, and 0
	// once it has come. refused has those that this one refused, and that no earlier one had.
	expected, refused map[string]time.Duration
}

func (g *goroutines) learn(before *goroutines) {
	g.several, g.expected = true, maps.Clone(before.refused)
	for key := range before.expected {
		g.expected[key] = 0
	}
}

// enter notes a call that has come in time.
func (g *goroutines) enter(key string, goroutine uint64) {
	g.several = g.several || goroutine != ownGoroutine
	if _, ok := g.expected[key]; ok {
		g.expected[key] = 0
	}
}

// refuse notes a call that has come after the pass parked. The goroutine that parked it knows, and is
// only cleaning up.
func (g *goroutines) refuse(key string, goroutine uint64) {
	if _, known := g.expected[key]; known || goroutine == g.parker {
		return
	}
	if g.refused == nil {
		g.refused = map[string]time.Duration{}
	}
	g.refused[key] = 2*time.Since(g.began) + idleTime
}

func (g *goroutines) surprised() bool { return len(g.refused) > 0 }

// holdOff is how long the pass must still not park. With others, it knows that there is more to the
// job than has shown itself.
func (g *goroutines) holdOff(others bool) time.Duration {
	if !g.several && !others {
		return 0
	}
	left := idleTime - time.Since(g.lastCall)
	for _, within := range g.expected {
		left = max(left, within-time.Since(g.began))
	}
	return left
}

// ownGoroutine stands for the one that called the job.
const ownGoroutine = math.MaxUint64

// current tells a job's goroutines apart. The id of one is at the head of its stack trace, "goroutine
// 18 [running]:". That is slow to make, so the job's own is known by where it began.
func (g *goroutines) current() (id uint64) {
	if entryOfGoroutine() == g.entry {
		return ownGoroutine
	}
	var head [32]byte
	for _, digit := range head[len("goroutine "):runtime.Stack(head[:], false)] {
		if digit < '0' || digit > '9' {
			break
		}
		id = 10*id + uint64(digit-'0')
	}
	return id
}

// entryOfGoroutine returns the caller's outermost frame but for the runtime's.
func entryOfGoroutine() uintptr {
	var frames [32]uintptr
	for skip := 0; ; skip += len(frames) - 2 {
		if n := runtime.Callers(skip, frames[:]); n < len(frames) {
			return frames[n-2]
		}
	}
}
