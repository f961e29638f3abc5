package crontab

import (
	"cmp"
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/tenure/tenure/runner/cron"
)

var userName = regexp.MustCompile(`^[\pL\d_][\pL\d_.@\\-]*\$?$`)

// entry takes a line that is neither blank, a comment nor an assignment.
func (p *fileParser) entry(text string) {
	comments := cmp.Or(p.pending, &optionComments{})
	p.pending = nil
	if !p.checkStart(text) {
		return
	}
	if len(text) > 1 && text[0] == '-' && strings.ContainsAny(text[1:2], "*@~0123456789") {
		p.warnf(p.at, "the leading - keeps a job out of cronie's log; here it is logged like any other")
		text = text[1:]
	}

	schedule, rest := cutSchedule(text)
	e := Entry{
		Position: p.at,
		Name:     comments.name,
		Reboot:   strings.EqualFold(schedule[0], "@reboot"),
		Location: cmp.Or(comments.zone, p.zone),
		Shell:    p.getenv("SHELL"),
		Env:      p.env,
		Options:  comments.Options,
	}
	setSchedule := e.setSchedule
	if p.config.Supercronic && len(schedule) == 5 {
		schedule, rest = cutSupercronic(schedule, rest)
		setSchedule = e.setSupercronicSchedule
	}
	sixth := len(schedule) == 5 && startsWithField(rest)
	more := len(schedule) == 5 && hasMoreFields(rest)
	if p.config.System {
		e.User, rest = cutWord(rest)
		more = (sixth || more) && !userName.MatchString(e.User)
	}
	rest = p.dropFlags(rest)
	if e.Command = rest; !p.config.Supercronic {
		e.Command, e.Stdin = splitStdin(rest)
	}
	if e.Name == "" {
		e.Name = derivedName(schedule, e)
	}

	err := setSchedule(schedule)
	if errors.Is(err, cron.ErrNeverFires) && !sixth {
		p.warnf(p.at, "the schedule never fires, so the entry runs only on trigger; write %s to say so", Manual)
		e.Expr, err = Manual, nil
	}
	switch {
	case p.config.Supercronic && (more || sixth && err != nil):
		p.errorf(p.at, "to supercronic a sixth field is a year from %d to %d; for seconds write seven fields, with * as the last", firstYear, lastYear)
	case more || sixth && err != nil:
		p.errorf(p.at, "there are more than five time fields, but %s", supercronicCure)
	case err != nil:
		p.errorf(p.at, "%v", err)
	case e.User != "" && !userName.MatchString(e.User):
		p.errorf(p.at, "%.64q is not a user name; with --system, a user stands between the schedule and the command", beforeValue(e.User))
	case e.Command == "" && p.config.System:
		p.errorf(p.at, "the command is missing; with --system, write the schedule, a user and then the command")
	case e.Command == "":
		p.errorf(p.at, "the command is missing; write it after the schedule, on the same line")
	default:
		if sixth {
			p.warnf(p.at, "what follows the fifth field looks like a sixth, but is not read as one: %s", supercronicCure)
		}
		p.applyOptions(&e, comments)
		p.lint(e, rest)
		p.add(e, comments.name != "")
	}
}

// checkStart refuses a line that does not even start like an entry.
func (p *fileParser) checkStart(text string) bool {
	switch word, _ := cutWord(text); {
	case strings.ContainsAny(word[:1], "*@~?-0123456789") && !strings.Contains(word, "="):
		return true
	case word == "export":
		p.errorf(p.at, `a crontab is not a shell script; remove "export" and write NAME=value`)
	default:
		p.errorf(p.at, "%.64q starts no entry, assignment or comment; start with a minute or a descriptor such as @daily, with NAME=, or with #", beforeValue(word))
	}
	return false
}

// beforeValue keeps the value of what may be an assignment out of a message.
func beforeValue(word string) string {
	name, _, _ := strings.Cut(word, "=")
	return name
}

// dropFlags takes off the flags that cronie and the BSDs allow before a
// command. They ask for less mail, less logging or no overlap.
func (p *fileParser) dropFlags(text string) string {
	for {
		word, rest := cutWord(text)
		if len(word) < 2 || word[0] != '-' || strings.Trim(word[1:], "nqs") != "" {
			return text
		}
		p.warnf(p.at, "the flag %.64q is ignored: MAILTO alone governs mail, every run is logged, and the overlap option governs overlaps", word)
		text = rest
	}
}

// cutSchedule returns the words of the schedule that starts a non-empty line.
func cutSchedule(text string) (schedule []string, rest string) {
	first, rest := cutWord(text)
	want := 5
	if strings.EqualFold(first, "@every") {
		want = 2
	} else if strings.HasPrefix(first, "@") {
		want = 1
	}
	schedule = []string{first}
	for len(schedule) < want && rest != "" {
		var word string
		word, rest = cutWord(rest)
		// No field has an =, so fields are missing and this word is the
		// command's. An error is going to quote it.
		if strings.Contains(word, "=") {
			word = beforeValue(word) + "="
		}
		schedule = append(schedule, word)
	}
	return schedule, rest
}

// setSchedule fills in Expr and Schedule, once the entry has a name and a zone.
func (e *Entry) setSchedule(words []string) error {
	if e.Reboot {
		return nil
	}
	if strings.EqualFold(words[0], Manual) {
		e.Expr = Manual
		return nil
	}
	if !strings.HasPrefix(words[0], "@") {
		if len(words) < 5 {
			return errors.New("the line ends early; write five time fields (minute hour day-of-month month day-of-week), then the command")
		}
		var err error
		if words, err = resolveTildes(words, e.Name); err != nil {
			return err
		}
	}
	return e.setExpr(words)
}

// setExpr parses a schedule's words, in which no ~ is left.
func (e *Entry) setExpr(words []string) (err error) {
	e.Expr = strings.Join(words, " ")
	e.Schedule, err = cron.Parse(e.Expr, cron.In(e.Location))
	// The outer error quotes all the words, and where fields are missing, some
	// of those are the command's.
	if inner := errors.Unwrap(err); inner != nil {
		return inner
	}
	return err
}

// startsWithSchedule reports whether text would be an entry with a good schedule.
func startsWithSchedule(text string) bool {
	words, rest := cutSchedule(text)
	e := Entry{Reboot: strings.EqualFold(words[0], "@reboot"), Location: time.UTC}
	err := e.setSchedule(words)
	return rest != "" && (err == nil || errors.Is(err, cron.ErrNeverFires))
}

// startsWithField reports whether text starts with what could be a day of the
// week, as the last of six time fields is.
func startsWithField(text string) bool {
	word, _ := cutWord(text)
	_, err := cron.Parse("* * * * " + word)
	return err == nil
}

// splitStdin applies cron's rule: the first unescaped % ends the command and
// starts its input, later ones are newlines, and \% is a percent sign. Any
// other backslash stays, and keeps the character after it from escaping.
func splitStdin(text string) (command, stdin string) {
	var parts []string
	var part []byte
	for i := 0; i < len(text); i++ {
		switch {
		case strings.HasPrefix(text[i:], `\%`):
			part = append(part, '%')
			i++
		case strings.HasPrefix(text[i:], `\\`):
			part = append(part, `\\`...)
			i++
		case text[i] == '%':
			parts, part = append(parts, string(part)), part[:0]
		default:
			part = append(part, text[i])
		}
	}
	parts = append(parts, string(part))
	stdin = strings.Join(parts[1:], "\n")
	if stdin != "" && !strings.HasSuffix(stdin, "\n") {
		stdin += "\n"
	}
	return parts[0], stdin
}

func (p *fileParser) add(e Entry, named bool) {
	if len(p.table.Entries) == maxEntries {
		p.errorf(p.at, "the files are over the limit of %d entries; split them between namespaces", maxEntries)
		p.stopped = true
		return
	}
	if named {
		if other, taken := p.names[e.Name]; taken {
			p.errorf(p.at, "the name %q is taken by the entry at %s; rename one of them", e.Name, other)
			return
		}
		p.names[e.Name] = p.at
	}
	p.table.Entries = append(p.table.Entries, e)
}
