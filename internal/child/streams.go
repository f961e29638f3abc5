package child

import (
	"errors"
	"io"
	"os"
	"sync"
	"time"
)

// stdio is a command's stdin, stdout and stderr.
type stdio [3]*os.File

// streams feeds a command's input and collects its output.
type streams struct {
	files   stdio // the command's ends
	ours    stdio // empty for an attached command
	stdin   string
	secrets []string
	out     output
	wg      sync.WaitGroup
}

func openStreams(c Command) (*streams, error) {
	if c.Attach {
		return &streams{files: stdio{os.Stdin, os.Stdout, os.Stderr}}, nil
	}
	s := &streams{stdin: c.Stdin, secrets: c.Secrets, out: output{emit: c.Output, raw: c.Raw, unfinished: c.Unfinished}}
	for i := range s.files {
		r, w, err := os.Pipe()
		if err != nil {
			closeAll(s.files[:i]...)
			closeAll(s.ours[:i]...)
			return nil, err
		}
		if c.User != nil && c.User.identity != nil {
			// Only a pipe's owner may open it again, as "> /dev/stderr" does.
			_ = r.Chown(int(c.User.identity.UID), int(c.User.identity.GID))
		}
		s.files[i], s.ours[i] = w, r
	}
	s.files[0], s.ours[0] = s.ours[0], s.files[0]
	return s, nil
}

func (s *streams) start() {
	if s.ours[0] == nil {
		return
	}
	s.wg.Go(func() {
		_, _ = io.WriteString(s.ours[0], s.stdin) // a command need not read its input
		closeAll(s.ours[0])
	})
	s.wg.Go(func() { s.out.read(mask(&pipeReader{pipe: s.ours[1]}, s.secrets), false) })
	s.wg.Go(func() { s.out.read(mask(&pipeReader{pipe: s.ours[2]}, s.secrets), true) })
}

// finish collects what is left once the command is gone, and returns the tail.
func (s *streams) finish() string {
	if s.ours[0] == nil {
		return ""
	}
	for _, f := range s.ours {
		_ = f.SetDeadline(time.Now()) // Windows has none, but there no process escapes
	}
	closeAll(s.files[:]...)
	s.wg.Wait()
	closeAll(s.ours[1:]...)
	return s.out.tail()
}

// pipeReader reads a pipe to its end. A process that escaped may hold that off
// for ever, so once a deadline has said that the command is gone, it reads no
// more than a pipe can hold and waits no more than a second in all. Time spent
// between reads does not count: a slow consumer loses nothing.
type pipeReader struct {
	pipe   *os.File
	ending bool
	read   int
	waited time.Duration
}

func (p *pipeReader) Read(b []byte) (int, error) {
	const maxPipeSize, patience = 1 << 20, time.Second
	if !p.ending {
		n, err := p.pipe.Read(b)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return n, err
		}
		p.ending = true
	}
	if p.read >= maxPipeSize {
		return 0, io.EOF
	}
	began := time.Now()
	_ = p.pipe.SetDeadline(began.Add(patience - p.waited))
	n, err := p.pipe.Read(b)
	p.read += n
	p.waited += time.Since(began)
	return n, err
}

// closeAll closes files that hold no unwritten data.
func closeAll(files ...*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}
