package child

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"strings"
	"sync"
	"unicode/utf8"
)

const (
	// MaxTail is the greatest size of [Result.Tail], in bytes.
	MaxTail = 16 << 10
	// MaxLine is the most bytes of output that one [Line] stands for.
	MaxLine = 8 << 10
)

// Line is a line of a command's output.
type Line struct {
	// Text is valid UTF-8, with U+FFFD for bytes that were not, and without the
	// line's ending. It may hold control characters.
	Text string
	// Stderr tells the two streams apart.
	Stderr bool
	// Partial reports that the line was too long, and goes on in the next Line
	// of the same stream.
	Partial bool
}

// output merges a command's two streams, line by line.
type output struct {
	emit       func(Line)
	raw        func(data []byte, stderr bool)
	unfinished func(Line)

	mu    sync.Mutex
	last  []byte // at least the last MaxTail bytes
	total int64
}

func (o *output) read(r io.Reader, stderr bool) {
	lines := bufio.NewScanner(r)
	lines.Buffer(make([]byte, 4*MaxLine), 4*MaxLine)
	partial := false
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		var n int
		if n, partial = lineLength(data, atEOF); n == 0 {
			o.showUnfinished(data, stderr)
			return 0, nil, nil
		}
		return n, data[:n], nil
	})
	for lines.Scan() {
		o.add(lines.Bytes(), Line{Stderr: stderr, Partial: partial})
	}
}

// lineLength returns the length of the first line in data, with its ending, or
// 0 if more is needed. It cuts a long line between characters.
func lineLength(data []byte, atEOF bool) (n int, partial bool) {
	if i := bytes.IndexByte(data[:min(len(data), MaxLine+1)], '\n'); i >= 0 {
		return i + 1, false
	}
	if len(data) > MaxLine {
		n = MaxLine
		for n > MaxLine-utf8.UTFMax+1 && !utf8.RuneStart(data[n]) {
			n--
		}
		return n, true
	}
	if atEOF {
		return len(data), false
	}
	return 0, false
}

func (o *output) add(raw []byte, line Line) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.total += int64(len(raw))
	if len(o.last) > 4*MaxTail {
		o.last = append(o.last[:0], o.last[len(o.last)-MaxTail:]...)
	}
	o.last = append(o.last, raw...)
	if o.raw != nil {
		o.raw(raw, line.Stderr)
	}
	if o.emit != nil {
		if text, ok := bytes.CutSuffix(raw, []byte("\n")); ok {
			raw = bytes.TrimSuffix(text, []byte("\r"))
		}
		line.Text = validText(raw)
		o.emit(line)
	}
}

func (o *output) showUnfinished(data []byte, stderr bool) {
	if o.unfinished != nil && len(data) > 0 {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.unfinished(Line{Text: validText(data), Stderr: stderr, Partial: true})
	}
}

// tail is called once both streams have ended.
func (o *output) tail() string {
	text := validText(o.last)
	if o.total <= MaxTail && len(text) <= MaxTail {
		return text
	}
	mark := fmt.Sprintf("[truncated: the end of %d bytes of output]\n", o.total)
	from := max(len(text)-(MaxTail-len(mark)), 0)
	for from < len(text) && !utf8.RuneStart(text[from]) {
		from++
	}
	return mark + text[from:]
}

func validText(b []byte) string { return strings.ToValidUTF8(string(b), "\uFFFD") }
