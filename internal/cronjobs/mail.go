package cronjobs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"mime"
	"mime/quotedprintable"
	"os/exec"
	"strings"
	"time"

	"github.com/tenure/tenure/internal/child"
)

const (
	// maxMail is how much of the start of the output a mail has. Its end follows.
	maxMail     = 1 << 20
	mailTimeout = time.Minute
)

// A mail gathers a command's output for its MAILTO. A nil one gathers nothing.
type mail struct {
	body []byte
	cut  bool
}

func (x *Executor) newMail(j Job) *mail {
	if x.Sendmail == "" || j.Getenv("MAILTO") == "" {
		return nil
	}
	return &mail{}
}

func (m *mail) add(data []byte) {
	if m != nil {
		n := min(len(data), maxMail-len(m.body))
		m.body, m.cut = append(m.body, data[:n]...), m.cut || n < len(data)
	}
}

// send mails the output if there was any, as cron does. It does not wait for that.
func (x *Executor) send(m *mail, j Job, node string, result child.Result) {
	if m == nil || len(m.body) == 0 {
		return
	}
	args := []string{x.Sendmail, "-i", "-t"}
	var text bytes.Buffer
	if from := j.Getenv("MAILFROM"); from != "" {
		args = append(args, "-f", from)
		fmt.Fprintf(&text, "From: %s\n", from)
	}
	// Cron has the command in the subject, where a password would travel too.
	subject := mime.QEncoding.Encode("utf-8", fmt.Sprintf("Cron <%s> %s", node, j.Name))
	fmt.Fprintf(&text, "To: %s\nSubject: %s\nAuto-Submitted: auto-generated\nX-Cron-Exit-Code: %d\n", j.Getenv("MAILTO"), subject, result.Code)
	text.WriteString("MIME-Version: 1.0\nContent-Type: text/plain; charset=UTF-8\nContent-Transfer-Encoding: quoted-printable\n\n")
	if m.cut {
		m.body = append(m.body, "\n"+result.Tail...)
	}
	body := quotedprintable.NewWriter(&text)
	_, _ = body.Write(m.body) // A buffer takes everything.
	_ = body.Close()
	stdin := string(bytes.ReplaceAll(text.Bytes(), []byte("\r\n"), []byte("\n"))) // Sendmail takes the system's line endings.

	x.background.Go(func() {
		ctx, cancel := context.WithTimeout(x.lingering, mailTimeout)
		defer cancel()
		// Not with package child, which would stop the process that sendmail leaves behind to deliver.
		cmd := exec.CommandContext(ctx, args[0], args[1:]...)
		cmd.Env, cmd.Stdin, cmd.WaitDelay = x.Env, strings.NewReader(stdin), time.Second
		if said, err := cmd.CombinedOutput(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
			x.Log.Warn("cannot mail a command's output", "job", j.Name, "error", err, "output", fmt.Sprintf("%.500s", said))
		}
	})
}
