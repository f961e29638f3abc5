package dashboard

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// commandProgress is what the scheduler stores for an attempt at a command.
type commandProgress struct {
	ExitCode *int      `json:"exitCode"`
	Signal   string    `json:"signal"`
	Output   *string   `json:"output"`
	OutputID string    `json:"outputId"`
	Began    time.Time `json:"began,omitzero"`
	// These are of an entry that runs on every replica.
	Input    json.RawMessage `json:"input,omitempty"`
	Replicas []string        `json:"replicas,omitempty"`
	Ended    bool            `json:"ended,omitempty"`
	// Stderr has a bit for each line, counted from the last, that came from standard error.
	Stderr []byte `json:"stderr"`
}

// progressOf shows a command's progress as a log, and any other as JSON.
func progressOf(raw json.RawMessage) value {
	// A Go job's progress may have a field "output" too, and its other fields must not be lost.
	var command commandProgress
	strict := json.NewDecoder(bytes.NewReader(raw))
	strict.DisallowUnknownFields()
	if strict.Decode(&command) != nil || command.Output == nil || (command.Input != nil || command.Ended) && command.Replicas == nil {
		return jsonOf(raw)
	}
	v := value{Log: true, Text: plain(*command.Output), stderr: string(command.Stderr), Spread: command.Replicas != nil}
	if command.Signal != "" {
		v.Exit = "signal " + command.Signal
	} else if command.ExitCode != nil {
		v.Exit = fmt.Sprint("exit code ", *command.ExitCode)
	}
	return v
}

// terminalCodes matches, within a line: control sequences, strings such as titles and links, other
// escapes, and control characters but for tab and carriage return.
var terminalCodes = regexp.MustCompile(`\x1b\[[0-?]*[ -/]*[@-~]|\x1b[\]PX^_][^\x07\x1b]*|\x1b[ -/]*[0-~]|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]`)

// plain keeps the number of lines. Of one that was redrawn with \r it keeps the last version.
func plain(output string) string {
	lines := strings.Split(output, "\n")
	for i, line := range lines {
		line = strings.TrimRight(terminalCodes.ReplaceAllString(line, ""), "\r")
		lines[i] = line[strings.LastIndexByte(line, '\r')+1:]
	}
	return strings.Join(lines, "\n")
}

// A passage is adjacent lines of one stream.
type passage struct {
	Text   string
	Stderr bool
}

// Passages splits the text by stream.
func (v value) Passages() (passages []passage) {
	lines, from := strings.SplitAfter(v.Text, "\n"), 0
	stderr := func(i int) bool {
		bit := len(lines) - 1 - i
		return bit/8 < len(v.stderr) && v.stderr[bit/8]>>(bit%8)&1 == 1
	}
	for i := range lines {
		if i+1 < len(lines) && stderr(i+1) == stderr(i) {
			continue
		}
		if text := strings.Join(lines[from:i+1], ""); text != "" {
			passages = append(passages, passage{text, stderr(i)})
		}
		from = i + 1
	}
	return passages
}
