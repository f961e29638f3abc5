package output

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/internal/mongotest"
)

func TestMain(m *testing.M) { mongotest.Main(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func store(t *testing.T, s *Store, run string, data []byte) *Writer {
	w := s.NewWriter(run, time.Hour)
	for piece := range slices.Chunk(data, 5000) {
		w.Write(piece, false)
	}
	w.Close()
	check(t, w.Run(t.Context()))
	return w
}

func TestTheHeadAndTheTailAreKeptAndTheRestIsCounted(t *testing.T) {
	t.Parallel()
	s := NewStore(mongotest.DB(t), "default")
	data := make([]byte, HeadLimit+3*TailLimit)
	_, _ = rand.Read(data)
	for size, omits := range map[int]bool{1: false, HeadLimit + TailLimit: false, len(data): true} {
		r := s.NewReader("run", store(t, s, "run", data[:size]).ID())
		at, gap := 0, 0
		check(t, r.Read(t.Context(), func(p Piece) error {
			if p.Omitted > 0 && at != HeadLimit || !bytes.HasPrefix(data[at:], p.Data) {
				return fmt.Errorf("the output of %d bytes differs at %d", size, at)
			}
			at, gap = at+len(p.Data)+int(p.Omitted), gap+int(p.Omitted)
			return nil
		}))
		if at != size || !r.Whole() || gap > 0 != omits || omits && size-HeadLimit-gap < TailLimit {
			t.Errorf("of %d bytes, %d are accounted for and %d omitted; whole: %v", size, at, gap, r.Whole())
		}
	}
}

func TestAReaderFollowsAWriterThroughFailures(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	s := NewStore(db, "default")
	w := s.NewWriter("run", time.Hour)
	ran := make(chan error, 1)
	go func() { ran <- w.Run(t.Context()) }()
	r, got := s.NewReader("run", w.ID()), ""
	read := func() {
		check(t, r.Read(t.Context(), func(p Piece) error { got += fmt.Sprint(string(p.Data), ":", p.Stderr, " "); return nil }))
	}
	w.Write([]byte("one"), false)
	mongotest.Eventually(t, "the first piece", func() bool { read(); return r.Begun() })
	if r.Whole() {
		t.Error("an open output is whole")
	}
	// Each is applied, but not confirmed.
	mongotest.FailCommand(t, db, mongotest.Failure{Commands: []string{"insert"}, Times: 2, WriteConcern: 91})
	w.Write([]byte("two"), true)
	w.Write([]byte("three"), false)
	w.Close()
	check(t, mongotest.Receive(t, "the writer", ran))
	if read(); got != "one:false two:true three:false " || !r.Whole() {
		t.Errorf("got %q; whole: %v", got, r.Whole())
	}
}

func TestAnOutputGoesWithItsRun(t *testing.T) {
	t.Parallel()
	s := NewStore(mongotest.DB(t), "default")
	data := make([]byte, 3*chunkSize)
	store(t, s, "gone", data)
	store(t, s, "kept", data)
	store(t, s, "silent", nil)
	live := "kept"
	sweep := func(after time.Duration) string {
		check(t, s.Sweep(t.Context(), time.Now().Add(after), time.Hour, func(_ context.Context, run string) (bool, error) { return run == live, nil }))
		var runs []string
		check(t, s.coll.Distinct(t.Context(), "run", bson.M{}).Decode(&runs))
		return fmt.Sprint(runs)
	}
	got := sweep(0) + sweep(2*time.Hour)
	live = ""
	if got += sweep(150*time.Minute) + sweep(4*time.Hour); got != "[gone kept][kept][kept][]" {
		t.Errorf("the runs with output after each sweep are %s", got)
	}
}
