package cronjobs

import (
	"bytes"
	"slices"
	"strings"

	"github.com/tenure/tenure/internal/child"
)

// lineOf is a piece of output as the tail has it. One without a newline goes on in the next.
func lineOf(data []byte, stderr bool) child.Line {
	text, whole := bytes.CutSuffix(data, []byte("\n"))
	if whole {
		text = bytes.TrimSuffix(text, []byte("\r"))
	}
	return child.Line{Text: strings.ToValidUTF8(string(text), "\uFFFD"), Stderr: stderr, Partial: !whole}
}

// streamMarks remembers which of the last lines came from standard error.
type streamMarks struct {
	whole []bool
	// open is for what has come since the last newline.
	open bool
}

func (m *streamMarks) add(line child.Line) {
	if m.open = m.open || line.Stderr; line.Partial {
		return
	}
	m.whole, m.open = append(m.whole, m.open), false
	m.whole = m.whole[max(len(m.whole)-child.MaxTail, 0):]
}

// bits has one for each line of a tail, counted from the last, and leaves out the zeros at its end.
func (m streamMarks) bits(tail string) []byte {
	lines := append(slices.Clone(m.whole[max(len(m.whole)-strings.Count(tail, "\n"), 0):]), m.open)
	slices.Reverse(lines)
	bits := make([]byte, len(lines)/8+1)
	for i, stderr := range lines {
		if stderr {
			bits[i/8] |= 1 << (i % 8)
		}
	}
	return bytes.TrimRight(bits, "\x00")
}

// setUnfinished shows a line whose newline has not come, such as a progress bar.
func (t *liveTail) setUnfinished(line child.Line) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if old := t.unfinishedOf(line.Stderr); *old != line.Text {
		*old, t.changed = line.Text, true
	}
}

func (t *liveTail) unfinishedOf(stderr bool) *string {
	if stderr {
		return &t.unfinishedErr
	}
	return &t.unfinishedOut
}

// progress returns the tail with the streams of its lines, if it has changed since the last call.
func (t *liveTail) progress() (p storedProgress, changed bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	text, changed := t.take()
	marks := t.marks
	marks.open = marks.open || t.unfinishedErr != ""
	p.Output = fit(text + t.unfinishedOut + t.unfinishedErr)
	p.Stderr = marks.bits(p.Output)
	return p, changed
}

func (t *liveTail) final(result child.Result) storedProgress {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := finalProgress(result)
	return storedProgress{Progress: p, Stderr: t.marks.bits(p.Output)}
}
