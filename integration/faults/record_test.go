//go:build unix

package faults

import (
	"bufio"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tenure/tenure/integration/faults/history"
)

// patience bounds every wait. It is long because the machine may be busy.
const patience = 90 * time.Second

// A record is the history of one test. If the test fails, it stays in a folder
// with the clients' logs.
type record struct {
	t   *testing.T
	dir string

	releasedClients sync.Map // by name

	mu     sync.Mutex
	file   *bufio.Writer
	events []history.Event
}

func newRecord(t *testing.T) *record {
	t.Helper()
	dir, err := os.MkdirTemp("", "tenure-faults-")
	must(t, err)
	file, err := os.Create(filepath.Join(dir, "history.jsonl"))
	must(t, err)
	buffered := bufio.NewWriter(file)
	t.Cleanup(func() {
		_ = buffered.Flush()
		_ = file.Close()
		if t.Failed() || *keep {
			t.Logf("the seed was %d; the history and the logs are in %s", *seed, dir)
		} else {
			_ = os.RemoveAll(dir)
		}
	})
	return &record{t: t, dir: dir, file: buffered}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (r *record) add(e history.Event) {
	if e.At == 0 {
		e.At = history.Now()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, e)
	if err := json.NewEncoder(r.file).Encode(e); err != nil {
		r.t.Error(err)
	}
}

// all returns the events so far, in the order of their arrival.
func (r *record) all() []history.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clip(r.events)
}

// mark returns the position of the next event.
func (r *record) mark() int { return len(r.all()) }

// scan returns the first event from a mark on that matches, unless the wait for it is too long.
func (r *record) scan(mark int, match func(history.Event) bool) (history.Event, bool) {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		for _, e := range r.all()[mark:] {
			if mark++; match(e) {
				return e, true
			}
		}
	}
	return history.Event{}, false
}

// verify fails the test if the history breaks a rule.
func (r *record) verify() {
	r.t.Helper()
	violations := history.Check(r.all())
	for _, v := range violations[:min(len(violations), 20)] {
		r.t.Error(v)
	}
	if len(violations) > 20 {
		r.t.Errorf("and %d more violations", len(violations)-20)
	}
}
