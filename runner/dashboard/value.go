package dashboard

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
)

const (
	maxValue = 16 << 10
	// maxNesting keeps indentation, which grows with the square of the depth, in bounds.
	maxNesting = 200
)

// A value is something that a job stored, as text to show. It is empty if there is nothing.
type value struct {
	Text string
	// Log marks a command's output. Exit then says how the command ended, if it has.
	Log  bool
	Exit string
	// Spread marks the summary of a command that has a run on each replica.
	Spread bool
	// stderr is the bits of commandProgress.Stderr.
	stderr string
}

func jsonOf(raw json.RawMessage) value {
	var indented bytes.Buffer
	switch text := string(raw); {
	case text == "null", text == "{}":
		return value{}
	case len(text) > maxValue:
		return value{Text: fmt.Sprintf("%s… (%d bytes in all)", strings.ToValidUTF8(text[:maxValue], ""), len(text))}
	case strings.Count(text, "[")+strings.Count(text, "{") > maxNesting, json.Indent(&indented, raw, "", "  ") != nil:
		return value{Text: text}
	}
	return value{Text: indented.String()}
}

// Preview is the beginning of the text, on one line.
func (v value) Preview() string {
	return fmt.Sprintf("%.80s", strings.Join(strings.Fields(v.Text), " "))
}
