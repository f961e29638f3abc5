package crontab

import (
	"io"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/tenure/tenure/runner/cron"
)

// A fileParser holds what the lines of one file so far mean for the next.
type fileParser struct {
	*loader
	at Position

	env     []string
	zone    *time.Location
	pending *optionComments // for the next entry

	warnedSystem bool
	warnedTZ     bool
}

// decode returns the text of a file, or "" after an error.
func (l *loader) decode(name string, r io.Reader) string {
	at := Position{File: name}
	data, err := io.ReadAll(io.LimitReader(r, maxFileBytes+1))
	if len(data) > maxFileBytes {
		l.errorf(at, "the file is over the limit of %d MiB; split it up", maxFileBytes>>20)
		return ""
	}
	if err == nil {
		data, _, err = transform.Bytes(textunicode.BOMOverride(transform.Nop), data)
	}
	if err != nil {
		l.unreadable(name, err)
		return ""
	}
	if slices.Contains(data, 0) {
		l.errorf(at, "the file has NUL bytes, so it is binary, or UTF-16 with no byte-order mark; save it as UTF-8")
		return ""
	}
	return string(data)
}

// trimLine also drops a byte-order mark, which files joined with cat have further down.
func trimLine(line string) string { return strings.TrimSpace(strings.TrimPrefix(line, "\uFEFF")) }

func (l *loader) read(name string, r io.Reader) {
	text := l.decode(name, r)
	p := fileParser{loader: l, at: Position{File: name}, zone: l.config.Location}
	pass := func(takes func(line string) bool) {
		p.at.Line = 0
		for line := range strings.Lines(text) {
			p.at.Line++
			if line = trimLine(line); !l.stopped && takes(line) {
				p.line(line)
			}
		}
	}
	if l.config.Supercronic {
		pass(assignment.MatchString)
	}
	pass(func(line string) bool { return !l.config.Supercronic || !assignment.MatchString(line) })
	if p.pending != nil {
		p.errorf(p.pending.at, `no entry follows this "# scheduler:" comment; move it above its entry, or remove it`)
	}
}

var (
	assignment = regexp.MustCompile(`^([\pL_][\pL\d_.-]*|"[^"=]+"|'[^'=]+')[\s\p{Zs}]*=(.*)$`)
	// A comment in exactly the documented form holds options. One that is
	// nearly so does if it goes on with a setting, and otherwise is prose.
	optionComment = regexp.MustCompile(`^#[\s\p{Zs}]*(?:scheduler:(.*)|(?i:scheduler)[\s\p{Zs}:]+([\w-]+=.*))$`)
)

func cutAssignment(line string) (name, value string, ok bool) {
	m := assignment.FindStringSubmatch(line)
	if m == nil {
		return "", "", false
	}
	return strings.Trim(m[1], `"'`), strings.TrimSpace(m[2]), true
}

// line takes one line, with no blanks around it.
func (p *fileParser) line(text string) {
	switch {
	case len(text) > maxLineBytes:
		p.errorf(p.at, "the line is over the limit of %d KiB; move the command to a script", maxLineBytes>>10)
		p.pending = nil
	case strings.Contains(text, "\r"):
		p.errorf(p.at, "a carriage return is in the middle of the line; save the file with LF or CRLF line endings")
		p.pending = nil
	case text == "":
		if p.pending != nil {
			p.pending.apart = true
		}
	case text[0] == '#':
		p.comment(text)
	default:
		if !utf8.ValidString(text) {
			p.warnf(p.at, "the line is not UTF-8, and its bytes are passed on as they are; save the file as UTF-8")
		}
		if name, value, ok := cutAssignment(text); ok {
			p.assign(name, value)
		} else {
			p.entry(text)
		}
	}
}

func (p *fileParser) comment(text string) {
	if m := optionComment.FindStringSubmatch(text); m != nil {
		if isProse(m[1] + m[2]) {
			p.warnOfProse(m[1] + m[2])
		} else {
			p.options(m[1] + m[2])
		}
		return
	}
	p.warnOfWrongPrefix(text)
	// Options must not slide from an entry that was switched off to the next
	// one, which would take over its name and its history.
	if p.pending != nil && startsWithSchedule(strings.TrimLeft(text, "#")) {
		p.errorf(p.pending.at, `the entry below this "# scheduler:" comment is commented out; put a second # before the comment too, or move it below line %d`, p.at.Line)
		p.pending = nil
	}
}

var expansion = regexp.MustCompile(`\$[A-Za-z_{(]|(^|:)~/`)

func (p *fileParser) unquote(name, value string) (string, bool) {
	if value == "" || value[0] != '"' && value[0] != '\'' {
		if strings.Contains(value, " #") || strings.Contains(value, "\t#") {
			p.warnf(p.at, "the # and what follows it are part of the value of %.64q; give a comment a line of its own, or quote the value", name)
		}
		return value, true
	}
	inner, rest, closed := strings.Cut(value[1:], value[:1])
	if !closed || rest != "" {
		p.errorf(p.at, "the value of %.64q starts with a quote, so it must end at the matching one; a comment needs a line of its own", name)
		return "", false
	}
	return inner, true
}

func (p *fileParser) assign(name, value string) {
	value, ok := p.unquote(name, value)
	if !ok {
		return
	}
	if expansion.MatchString(value) {
		p.warnf(p.at, "the value of %.64q is taken as it is: cron expands neither $ nor ~ in an assignment", name)
	}

	switch name {
	case "CRON_TZ":
		p.setZone(value)
	case "TZ":
		p.warnedTZ = false
	case "MAILTO", "MAILFROM":
		if p.config.Mail && (strings.HasPrefix(value, "-") || strings.ContainsFunc(value, unicode.IsControl)) {
			p.errorf(p.at, "%s begins with - or has a control character; write addresses, with commas between them", name)
		} else if !p.config.Mail && name == "MAILTO" && value != "" {
			p.warnf(p.at, "MAILTO sends no mail without --sendmail; a job's output goes to the log, and is stored")
		}
	case "RANDOM_DELAY":
		p.warnf(p.at, `RANDOM_DELAY delays nothing; put "# scheduler: jitter=10m" above an entry`)
	}
	p.setenv(name, value)
}

func (p *fileParser) setenv(name, value string) {
	// Earlier entries keep the slice that they were given.
	env := slices.DeleteFunc(slices.Clone(p.env), func(pair string) bool { return strings.HasPrefix(pair, name+"=") })
	if len(env) == maxVariables {
		p.errorf(p.at, "the file is over the limit of %d variables; split it up", maxVariables)
		p.stopped = true
		return
	}
	p.env = slices.Clip(append(env, name+"="+value))
}

func (p *fileParser) setZone(name string) {
	if name == "" {
		p.zone = p.config.Location
		return
	}
	first, rest := cutWord(name)
	if rest != "" {
		p.errorf(p.at, "CRON_TZ has more after %.64q; write an IANA name such as Europe/Berlin, alone on the line", first)
		return
	}
	zone, err := cron.LoadLocation(first)
	if err != nil {
		p.errorf(p.at, "CRON_TZ: %v", err)
		return
	}
	p.zone = zone
}

// getenv returns the value in effect, or "".
func (p *fileParser) getenv(name string) string { return lookup(p.env, name) }

// cutWord returns the first word of text, and the rest from the second on.
func cutWord(text string) (word, rest string) {
	text = strings.TrimLeftFunc(text, unicode.IsSpace)
	end := strings.IndexFunc(text, unicode.IsSpace)
	if end < 0 {
		return text, ""
	}
	return text[:end], strings.TrimLeftFunc(text[end:], unicode.IsSpace)
}
