package cronjobs

import (
	"bytes"
	"testing"

	"github.com/tenure/tenure/internal/child"
)

func TestProgressHasUnfinishedLinesAndTheirStreams(t *testing.T) {
	var tail liveTail
	want := func(p storedProgress, output string, stderr byte) {
		t.Helper()
		if p.Output != output || !bytes.Equal(p.Stderr, []byte{stderr}) {
			t.Errorf("got %q with %b, want %q with %b", p.Output, p.Stderr, output, stderr)
		}
	}
	tail.add(lineOf([]byte("bad\n"), true))
	tail.add(lineOf([]byte("good\r\n"), false))
	tail.setUnfinished(child.Line{Text: "1%\r2%", Stderr: true})
	p, _ := tail.progress()
	want(p, "bad\ngood\n1%\r2%", 0b101)
	if _, changed := tail.progress(); changed {
		t.Error("an unchanged tail would be stored again")
	}
	tail.add(lineOf([]byte("1%\r2%\r3%\n"), true))
	p, _ = tail.progress()
	want(p, "bad\ngood\n1%\r2%\r3%\n", 0b1010)
	want(tail.final(child.Result{Tail: "good\r\n1%\r2%\r3%\n"}), "good\r\n1%\r2%\r3%\n", 0b10)
}
