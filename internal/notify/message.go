package notify

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/tenure/tenure/internal/cronjobs"
	"github.com/tenure/tenure/internal/crontab"
	"github.com/tenure/tenure/internal/terminal"
	"github.com/tenure/tenure/runner"
)

// A message is the JSON that the receiver gets. Its fields are a promise.
type message struct {
	ID        string        `json:"id"`
	Event     crontab.Event `json:"event"`
	Time      time.Time     `json:"time"`
	Namespace string        `json:"namespace"`
	Job       string        `json:"job"`
	Count     int64         `json:"count,omitempty"`

	Run      string          `json:"run,omitempty"`
	Node     string          `json:"node,omitempty"`
	Attempt  int             `json:"attempt,omitempty"`
	ExitCode *int            `json:"exitCode,omitempty"`
	Failure  *runner.Failure `json:"failure,omitempty"`
	Output   string          `json:"output,omitempty"`

	Text string `json:"text"`
}

const outputBytes, textOutputBytes = 4 << 10, 600

func (n *Notifier) compose(ctx context.Context, job string, about notice) (message, error) {
	id := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q %q %d", n.DB.Name(), n.Namespace, job, about.Event, about.Run, about.At.UnixMilli()))
	m := message{
		ID: fmt.Sprintf("%x", id[:16]), Event: about.Event, Time: about.At.UTC().Truncate(time.Millisecond),
		Namespace: n.Namespace, Job: job, Count: about.Count, Run: about.Run,
	}
	if about.Run != "" {
		run, err := n.Runner.DescribeRun(ctx, about.Run)
		if err != nil && !errors.Is(err, runner.ErrNotFound) {
			return m, err
		}
		for _, at := range run.History {
			if at.StartedAt.After(about.At) { // The run has been retried since.
				break
			}
			p, _ := cronjobs.ParseProgress(at.Progress)
			m.Node, m.Attempt, m.Failure, m.ExitCode, m.Output = at.Node, at.Number, at.Failure, p.ExitCode, tail(p.Output, outputBytes)
		}
	}
	m.Text = m.text()
	return m, nil
}

func tail(text string, limit int) string {
	return strings.ToValidUTF8(text[max(len(text)-limit, 0):], "")
}

// text is for chat webhooks. They read markup in it, so whatever a command or
// the database supplied is escaped, and output stays inside its code block.
func (m message) text() string {
	var news string
	switch m.Event {
	case crontab.EventMissed:
		news = fmt.Sprintf("missed %d of its ticks, which came while no replica could fire them", m.Count)
	case crontab.EventSkipped:
		news = fmt.Sprintf("skipped %d of its ticks, because an earlier run was unfinished", m.Count)
	default:
		news = fmt.Sprintf("%s in run %s", m.Event, m.Run)
	}
	if m.Node != "" {
		news += " on " + m.Node
	}
	if m.Failure != nil {
		news += ": " + m.Failure.Message
	}
	if m.Event == crontab.EventFailed && m.Count > 1 || m.Event == crontab.EventRecovered && m.Count > 0 {
		news += fmt.Sprintf(" (failed runs since the last notification: %d)", m.Count)
	}
	escape := strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "`", "'").Replace
	text := escape(terminal.Line(fmt.Sprintf("[%s] %s %s", m.Namespace, m.Job, news)))
	if output := strings.TrimSpace(tail(m.Output, textOutputBytes)); output != "" && m.Event == crontab.EventFailed {
		text += "\n```\n" + escape(terminal.Lines(output)) + "\n```"
	}
	return text
}
