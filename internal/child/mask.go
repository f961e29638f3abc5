package child

import (
	"bytes"
	"io"
	"slices"
)

// Masked stands in a command's output for each of [Command.Secrets].
const Masked = "***"

// A masker hides secrets in a stream, however reads split them. It holds back
// only an end that may be the start of one.
type masker struct {
	from    io.Reader
	secrets [][]byte // the longest first
	starts  [256]bool

	held, ready []byte
	err         error
}

func mask(r io.Reader, secrets []string) io.Reader {
	m := &masker{from: r}
	for _, secret := range secrets {
		if secret != "" {
			m.secrets, m.starts[secret[0]] = append(m.secrets, []byte(secret)), true
		}
	}
	if len(m.secrets) == 0 {
		return r
	}
	slices.SortFunc(m.secrets, func(a, b []byte) int { return len(b) - len(a) })
	return m
}

func (m *masker) Read(p []byte) (int, error) {
	for len(m.ready) == 0 && m.err == nil {
		var n int
		n, m.err = m.from.Read(p)
		m.held = append(m.held, p[:n]...)
		m.scan()
	}
	if len(m.ready) == 0 {
		return 0, m.err
	}
	n := copy(p, m.ready)
	m.ready = m.ready[n:]
	return n, nil
}

// scan moves what is decided from held to ready.
func (m *masker) scan() {
	rest := m.held
	for len(rest) > 0 {
		i := -1
		if m.starts[rest[0]] {
			i = slices.IndexFunc(m.secrets, func(secret []byte) bool {
				return bytes.HasPrefix(rest, secret) || m.err == nil && bytes.HasPrefix(secret, rest)
			})
		}
		if i < 0 {
			m.ready, rest = append(m.ready, rest[0]), rest[1:]
			continue
		}
		if len(m.secrets[i]) > len(rest) {
			break
		}
		m.ready, rest = append(m.ready, Masked...), rest[len(m.secrets[i]):]
	}
	m.held = append(m.held[:0], rest...)
}
