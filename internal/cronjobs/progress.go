package cronjobs

import (
	"encoding/json"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/tenure/tenure/internal/child"
)

// Progress is what an attempt at a command stores with [runner.Heartbeat].
type Progress struct {
	// ExitCode is as a shell reports it. It is absent while the command runs,
	// and if its end was not seen.
	ExitCode *int `json:"exitCode,omitempty"`
	// Signal describes the signal that ended the command.
	Signal string `json:"signal,omitempty"`
	// Output is the end of stdout and stderr together.
	Output string `json:"output"`
}

// storedProgress also leads to the whole output, if that is being stored.
type storedProgress struct {
	Progress
	OutputID string `json:"outputId,omitempty"`
	// Began stands in for a missing OutputID, to tell this attempt's progress from an earlier one's with the same text.
	Began time.Time `json:"began,omitzero"`
	// Stderr has a bit for each line of Output, counted from the last, that came from standard error.
	Stderr []byte `json:"stderr,omitempty"`
}

// OutputID returns the id of the whole output that stored progress leads to, or "".
func OutputID(stored json.RawMessage) string {
	var p storedProgress
	_ = json.Unmarshal(stored, &p) // A Go job's progress may be anything.
	return p.OutputID
}

// ParseProgress reads stored progress, and reports false if it is not a command's.
func ParseProgress(stored json.RawMessage) (Progress, bool) {
	var p struct {
		Progress
		Output *string `json:"output"`
	}
	if json.Unmarshal(stored, &p) != nil || p.Output == nil {
		return Progress{}, false
	}
	p.Progress.Output = *p.Output
	return p.Progress, true
}

func finalProgress(result child.Result) Progress {
	p := Progress{Output: fit(result.Tail)}
	if result.Code >= 0 {
		p.ExitCode = &result.Code
	}
	if result.Signal != 0 {
		p.Signal = result.Signal.String()
	}
	return p
}

const truncated = "[truncated: the end of the output]\n"

// fit keeps as much of the end of text as a heartbeat has room for, given that
// JSON takes six bytes for a control character.
func fit(text string) string {
	room := 60 << 10
	for end := len(text); end > 0; {
		r, size := utf8.DecodeLastRuneInString(text[:end])
		if r < ' ' && r != '\n' {
			room -= 6
		} else {
			room -= 2 * size
		}
		if room < 0 {
			return truncated + text[end:]
		}
		end -= size
	}
	return text
}

// A liveTail is the end of the output of a command that is still running.
type liveTail struct {
	mu      sync.Mutex
	text    []byte
	cut     bool
	changed bool
	marks   streamMarks
	// These follow text, and have no newline yet.
	unfinishedOut, unfinishedErr string
}

func (t *liveTail) add(line child.Line) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text, t.changed = append(t.text, line.Text...), true
	*t.unfinishedOf(line.Stderr) = ""
	t.marks.add(line)
	if !line.Partial {
		t.text = append(t.text, '\n')
	}
	if excess := len(t.text) - (child.MaxTail - len(truncated)); excess > 0 {
		t.text, t.cut = t.text[excess:], true
	}
}

// take returns the tail, if it has changed since the last call. The caller holds mu.
func (t *liveTail) take() (text string, changed bool) {
	if !t.changed {
		return "", false
	}
	t.changed = false
	if t.cut {
		return truncated + strings.ToValidUTF8(string(t.text), ""), true
	}
	return string(t.text), true
}
