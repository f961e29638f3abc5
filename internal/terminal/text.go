// Package terminal writes logs, tables and JSON in which text from commands and
// from the database stays text: it cannot move the cursor, change colours or
// forge a line.
package terminal

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

// Is reports whether w is a terminal.
func Is(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// Line spells out, as Go does in a string, whatever in s a terminal would act
// on rather than show.
func Line(s string) string { return escape(s, "") }

// Lines is [Line] for text that keeps its newlines and tabs.
func Lines(s string) string { return escape(s, "\n\t") }

// Safe returns w itself unless it is a terminal, and then a writer that applies [Lines].
func Safe(w io.Writer) io.Writer {
	if !Is(w) {
		return w
	}
	return &safeWriter{w: w}
}

// A safeWriter holds back the start of a character, or of a CRLF, until the rest has come.
type safeWriter struct {
	w    io.Writer
	held []byte
}

func (s *safeWriter) Write(p []byte) (int, error) {
	text := append(s.held, p...) //nolint:gocritic // What is held next is cut from text.
	end := len(text)
	for i := max(end-utf8.UTFMax+1, 0); i < end; i++ {
		if utf8.RuneStart(text[i]) && !utf8.FullRune(text[i:]) || text[i] == '\r' && i == end-1 {
			end = i
		}
	}
	s.held = bytes.Clone(text[end:])
	_, err := io.WriteString(s.w, Lines(strings.ReplaceAll(string(text[:end]), "\r\n", "\n")))
	return len(p), err
}

func acts(r rune) bool {
	return unicode.IsControl(r) || r >= '\u061c' && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

func escape(s, kept string) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, acts) {
		return s
	}
	var b strings.Builder
	for _, r := range s {
		if acts(r) && !strings.ContainsRune(kept, r) {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// A Table is rows of cells. The first row is the heading.
type Table [][]string

// Add appends a row.
func (t *Table) Add(cells ...string) { *t = append(*t, cells) }

// String aligns the columns, leaves out those in which only the heading has
// text, and shows any other empty cell as a dash.
func (t Table) String() string {
	used := map[int]bool{}
	for _, row := range t[1:] {
		for i, cell := range row {
			used[i] = used[i] || cell != ""
		}
	}
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	for _, row := range t {
		var cells []string
		for i, cell := range row {
			if cell == "" {
				cell = "-"
			}
			if used[i] {
				cells = append(cells, Line(cell))
			}
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	w.Flush()
	return b.String()
}

// WriteJSON writes v as indented JSON.
func WriteJSON[T any](w io.Writer, v T) error {
	encoder := json.NewEncoder(jsonWriter{w})
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(v)
}

// A jsonWriter escapes the controls that JSON allows in a string as they are.
// Each write must be whole characters.
type jsonWriter struct{ w io.Writer }

func (j jsonWriter) Write(p []byte) (int, error) {
	unescaped := func(r rune) bool { return r > ' ' && acts(r) }
	out := p
	if bytes.ContainsFunc(p, unescaped) {
		out = nil
		for _, r := range string(p) {
			if unescaped(r) {
				out = fmt.Appendf(out, `\u%04x`, r)
			} else {
				out = utf8.AppendRune(out, r)
			}
		}
	}
	if _, err := j.w.Write(out); err != nil {
		return 0, err
	}
	return len(p), nil
}
