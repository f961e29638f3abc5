package mongolock

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestTheStreamRestsOnlyWhileEveryWaiterIsFarBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHub(nil, func(context.Context, bool, *hub) {})
		h.running = true // The test plays the stream.
		listen := func(name string, spare int) *subscription {
			s := h.subscribe(name, false)
			s.canSpare(spare)
			s.listen()
			return s
		}
		expect := func(when string, least, most time.Duration) {
			t.Helper()
			began := time.Now()
			if h.lull(t.Context()); time.Since(began) < least || time.Since(began) > most {
				t.Errorf("%s it rests for %v, want %v to %v", when, time.Since(began), least, most)
			}
		}
		far := listen("busy", 500)
		expect("before the queue has moved", 0, 0)
		for range 100 {
			time.Sleep(2 * time.Millisecond)
			h.publish("busy", change{removed: []string{"id"}})
		}
		far.take()
		expect("400 places back", maxLull, maxLull)
		far.canSpare(10)
		expect("10 places back", 10*time.Millisecond, 20*time.Millisecond)

		next := make(chan *subscription, 1)
		time.AfterFunc(time.Millisecond, func() { next <- listen("other", 0) })
		expect("when a waiter is next in line", time.Millisecond, time.Millisecond)
		expect("while it is", 0, 0)
		(<-next).close()
		h.publish("busy", change{unknown: true})
		expect("when anything may have happened", 0, 0)
	})
}

func TestHowManyClaimsMustLeave(t *testing.T) {
	t.Parallel()
	one, reader := share{1, 1}, share{1, 0}
	for want, shares := range map[int][]share{
		3: {one, reader, reader, one},
		1: {{1, 3}, {1, 3}, {2, 3}},
		0: {one, reader, reader, reader}, // One removal can free every reader.
	} {
		var q queue
		for _, s := range shares {
			q = append(q, &claim{share: s})
		}
		if got := q.mustLeave(); got != want {
			t.Errorf("%v: got %d, want %d", shares, got, want)
		}
	}
}
